"""Loading, slicing and saving safetensors files."""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from contest import OURS, Contest, Contestant, Timed
from samples import Ranges, checksums, scaled

Shapes = list[tuple[int, ...]]

LAYERS: Shapes = [(2048,), (2048, 2048), (2048, 8192)] * scaled(12)
TINY: Shapes = [(4, 8)] * scaled(20_000)


def extents(path: Path) -> Ranges:
    """Each tensor's offset and size."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    ranges = ((name, *entry["data_offsets"]) for name, entry in header.items())
    return {name: (8 + length + start, end - start) for name, start, end in ranges}


def existing(path: Path, _: Path) -> tuple[Path, dict[str, int]]:
    return path, checksums(path, extents(path))


def made_up(shapes: Shapes, folder: Path) -> tuple[Path, dict[str, int]]:
    """Saved by safetensors, so that the data lies as in a published checkpoint."""
    from safetensors.torch import save_file

    path = folder / "model.safetensors"
    save_file({f"layers.{n}.weight": torch.rand(shape) for n, shape in enumerate(shapes)}, path)
    return existing(path, folder)


def owned(tensor: Any) -> Any:
    """safetensors only maps the bytes of a CPU tensor, and each contestant has to hold them."""
    on_host = isinstance(tensor, torch.Tensor) and tensor.is_cpu
    return tensor.clone(memory_format=torch.contiguous_format) if on_host else tensor


def load_file(module: str, path: Path, device: str, backend: str = "pread") -> Timed:
    place = {"device": device} if module.endswith("torch") else {}
    load = partial(import_module(module).load_file, path, backend=backend, **place)
    return lambda: {name: owned(it) for name, it in load().items()} if backend == "mmap" else load()


def one_by_one(get: Callable[[Any, str], Any], module: str, path: Path, device: str) -> Timed:
    library, framework = module.split(".")
    import_module(module)
    safe_open = import_module(library).safe_open

    def load() -> Any:
        with safe_open(path, framework, device) as file:
            names = file.keys()
            if module == "safetensors.torch":
                return {name: owned(get(file, name)) for name in names}
            return {name: get(file, name) for name in names}

    return load


def whole(file: Any, name: str) -> Any:
    return file.get_tensor(name)


def columns(file: Any, name: str) -> Any:
    """The fourth of eight ranks' share of the last dimension."""
    stored = file.get_slice(name)
    share = stored.get_shape()[-1] // 8
    return stored[..., 3 * share : 4 * share]


def made_up_columns(folder: Path) -> tuple[Path, dict[str, int]]:
    path, _ = made_up(LAYERS, folder)
    tensors = one_by_one(columns, "safetensors.torch", path, "cpu")()
    return path, {name: zlib.crc32(tensor.numpy()) for name, tensor in tensors.items()}


def save_file(module: str, path: Path, device: str, sync: bool = False) -> Timed:
    framework = module.split(".")[1]
    tensors = load_file(f"gpu_lease.{framework}", path, device)()
    save, copy = import_module(module).save_file, path.with_name("copy.safetensors")

    def read_back() -> Any:
        tensors = load_file("safetensors.numpy", copy, "cpu")()
        copy.unlink()
        os.sync()  # The next contestant must not pay for the deletion.
        return tensors

    def run() -> Any:
        save(tensors, copy)
        for name in (copy, copy.parent) if sync else ():
            os.fsync(os.open(name, os.O_RDONLY))
        return read_back

    return run


def load_fastsafetensors(path: Path, device: str, **settings: Any) -> Timed:
    from fastsafetensors import SafeTensorsFileLoader

    alive = []

    def load() -> Any:
        loader = SafeTensorsFileLoader(None, device, **settings)
        loader.add_filenames({0: [str(path)]})
        buffers = loader.copy_files_to_device()
        alive.append((loader, buffers))
        return {name: buffers.get_tensor(name) for name in loader.get_keys()}

    return load


def load_runai(path: Path, device: str) -> Timed:
    from runai_model_streamer import SafetensorsStreamer

    def load() -> Any:
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(str(path))
            return {name: tensor.to(device) for name, tensor in streamer.get_tensors()}

    return load


def load_instanttensor(path: Path, device: str, **settings: Any) -> Timed:
    from instanttensor import safe_open

    def load() -> Any:
        with safe_open(str(path), framework="pt", device=torch.device(device), **settings) as file:
            return dict(file.tensors())

    return load


def load_kvikio(path: Path, device: str) -> Timed:
    import kvikio

    def load() -> Any:
        tensors, reads = {}, []
        with kvikio.CuFile(path, "r") as file:
            for name, (offset, size) in extents(path).items():
                tensors[name] = torch.empty(size, dtype=torch.uint8, device=device)
                reads.append(file.pread(tensors[name], size, offset))
            for read in reads:
                read.get()
        return tensors

    return load


KVIKIO_THREADS = {"KVIKIO_NTHREADS": str(max(16, os.cpu_count() or 1))}
KVIKIO_DIRECT = KVIKIO_THREADS | {"KVIKIO_AUTO_DIRECT_IO_READ": "1"}


def namesakes(framework: str, prepare: Callable[..., Timed], **rivals: Any) -> list[Contestant]:
    """Ours, and safetensors with each of these settings, or else with its defaults."""
    entry = partial(Contestant, on_gpu=framework == "torch")
    ours, theirs = (partial(prepare, f"{it}.{framework}") for it in ("gpu_lease", "safetensors"))
    peers = {f"safetensors, {name}": partial(theirs, **it) for name, it in rivals.items()}
    return [
        entry(OURS, "gpu_lease", ours),
        *(
            entry(name, "safetensors", it)
            for name, it in (peers or {"safetensors": theirs}).items()
        ),
    ]


def at_once(framework: str) -> list[Contestant]:
    return namesakes(framework, load_file, mmap={"backend": "mmap"}, pread={"backend": "pread"})


def loaders() -> list[Contestant]:
    fast, instant = partial(load_fastsafetensors, nogds=True), load_instanttensor
    buffered = {"RUNAI_STREAMER_FS_STRATEGY": "sync_buffered"}
    anywhere = [
        *at_once("torch"),
        Contestant("fastsafetensors", "fastsafetensors", fast),
        Contestant("Run:ai", "runai_model_streamer", load_runai),
        Contestant("Run:ai, buffered", "runai_model_streamer", load_runai, buffered),
    ]
    tuned = partial(fast, max_threads=32, bbuf_size_kb=160 << 10)
    small_buffers = partial(instant, chunk_size=2 << 20, io_depth=32)
    gpu_only = [
        Contestant("fastsafetensors, GDS", "fastsafetensors", load_fastsafetensors),
        Contestant("fastsafetensors, tuned", "fastsafetensors", tuned),
        Contestant("InstantTensor", "instanttensor", instant),
        Contestant("InstantTensor, small buffers", "instanttensor", small_buffers),
        Contestant("KvikIO", "kvikio", load_kvikio),
        Contestant("KvikIO, threads", "kvikio", load_kvikio, KVIKIO_THREADS),
        Contestant("KvikIO, threads, direct", "kvikio", load_kvikio, KVIKIO_DIRECT),
    ]

    def on_huge_pages(peer: Contestant) -> Contestant:
        environment = peer.environment | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        return replace(peer, name=f"{peer.name} + hugetlb", environment=environment, on_gpu=False)

    return [
        *anywhere,
        *(replace(peer, on_host=False) for peer in gpu_only),
        *map(on_huge_pages, anywhere[1:]),
    ]


def labels(paths: list[Path]) -> list[str]:
    """Each file's model in a Hugging Face cache, or its name, or its path where those repeat."""
    names = [
        next((it.split("--")[-1] for it in path.parts if it.startswith("models--")), path.name)
        for path in paths
    ]
    return [
        it if names.count(it) == 1 else str(path) for it, path in zip(names, paths, strict=True)
    ]


def contests(models: list[Path]) -> Iterator[Contest]:
    contest = partial(Contest, fresh=True)
    layers, tiny = partial(made_up, LAYERS), partial(made_up, TINY)
    named = [
        (name, partial(existing, path)) for name, path in zip(labels(models), models, strict=True)
    ]
    for name, make in named or [("1 GB of made-up layers", layers)]:
        for state in "uncached", "cached":
            yield contest(f"load/{name}, {state}", loaders(), make, state)
    for state in "uncached", "cached":
        entrants = namesakes("torch", partial(one_by_one, whole))
        yield contest(f"get_tensor/1 GB of layers, {state}", entrants, layers, state)
        entrants = namesakes("torch", partial(one_by_one, columns))
        title = f"get_slice/an eighth of the columns of 1 GB, {state}"
        yield contest(title, entrants, made_up_columns, state)
    # Ours always syncs, so its equal is a save whose file and folder are synced too.
    savers = partial(namesakes, prepare=save_file, synced={"sync": True}, unsynced={})
    yield contest("save_file/1 GB of layers", savers("torch"), layers)
    for framework in "torch", "numpy":
        what = f"20,000 tensors of 128 B, {framework}"
        yield contest(f"load_file/{what}", at_once(framework), tiny)
        yield contest(f"get_tensor/{what}", namesakes(framework, partial(one_by_one, whole)), tiny)
        yield contest(f"save_file/{what}", savers(framework), tiny)

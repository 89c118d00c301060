"""What compare.py times. Each function does its imports and set-up, and returns the timed part."""

import json
import os
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

Timed = Callable[[], Any]

READS = 4096
LEASES = 100_000
LEASE_SIZE = 1 << 20


@dataclass(frozen=True)
class Contestant:
    name: str
    module: str
    prepare: Callable[..., Timed]
    settings: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    needs_gpu: bool = False


def extents(path: str) -> dict[str, tuple[int, int]]:
    """Each tensor's offset and size in a safetensors file."""
    with open(path, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    ranges = ((name, *entry["data_offsets"]) for name, entry in header.items())
    return {name: (8 + length + start, end - start) for name, start, end in ranges}


def scattered(path: str) -> list[tuple[int, int]]:
    """Offsets and sizes of reads of 4 to 64 KiB, the same in every process."""
    choice, pages = random.Random(0), os.path.getsize(path) // 4096
    return [
        (choice.randrange(pages - 16) * 4096, choice.randint(1, 16) * 4096) for _ in range(READS)
    ]


def load_ours(path: str, device: str) -> Timed:
    from gpu_lease.torch import load_file

    return lambda: load_file(path, device)


def load_safetensors(path: str, device: str, backend: str) -> Timed:
    from safetensors.torch import load_file

    def load() -> Any:
        tensors = load_file(path, device, backend=backend)
        mapped = device == "cpu" and backend == "mmap"
        return {name: tensor.clone() for name, tensor in tensors.items()} if mapped else tensors

    return load


def load_one_by_one(path: str, device: str, module: str) -> Timed:
    safe_open = __import__(f"{module}.torch").safe_open
    mapped = device == "cpu" and module == "safetensors"

    def load() -> Any:
        with safe_open(path, "pt", device) as file:
            get, names = file.get_tensor, file.keys()
            return {name: get(name).clone() if mapped else get(name) for name in names}

    return load


def load_fastsafetensors(path: str, device: str, **settings: Any) -> Timed:
    from fastsafetensors import SafeTensorsFileLoader

    alive = []

    def load() -> Any:
        loader = SafeTensorsFileLoader(None, device, **settings)
        loader.add_filenames({0: [path]})
        buffers = loader.copy_files_to_device()
        alive.append((loader, buffers))
        return {name: buffers.get_tensor(name) for name in loader.get_keys()}

    return load


def load_runai(path: str, device: str) -> Timed:
    from runai_model_streamer import SafetensorsStreamer

    def load() -> Any:
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(path)
            return {name: tensor.to(device) for name, tensor in streamer.get_tensors()}

    return load


def load_instanttensor(path: str, device: str, **settings: Any) -> Timed:
    from instanttensor import safe_open

    def load() -> Any:
        with safe_open(path, framework="pt", device=torch.device(device), **settings) as file:
            return dict(file.tensors())

    return load


def load_kvikio(path: str, device: str) -> Timed:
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


def read_scattered(path: str, device: str, library: str) -> Timed:
    """The file is open, the memory is there and one read has warmed the library up."""
    ranges = scattered(path)
    offsets, sizes = (list(column) for column in zip(*ranges, strict=True))
    memory = torch.zeros(sum(sizes), dtype=torch.uint8, device=device)
    parts = memory.split(sizes)

    if library == "gpu_lease":
        import gpu_lease

        ours = gpu_lease.File(path)

        def read(count: int) -> None:
            batch = gpu_lease.Batch()
            batch.extend(ours, offsets[:count], sizes[:count])
            batch.read(memory)

    elif library == "kvikio":
        import kvikio

        theirs = kvikio.CuFile(path, "r")

        def read(count: int) -> None:
            items = zip(parts[:count], sizes, offsets, strict=False)
            for future in [theirs.pread(*item) for item in items]:
                future.get()

    else:
        descriptor = os.open(path, os.O_RDONLY)
        host = memory if device == "cpu" else memory.cpu().pin_memory()
        views = [part.numpy() for part in host.split(sizes)]

        def read(count: int) -> None:
            for view, offset in zip(views[:count], offsets, strict=False):
                os.preadv(descriptor, [view], offset)
            memory.copy_(host)

    def read_all() -> Any:
        read(READS)
        return {str(index): part for index, part in enumerate(parts)}

    read(1)
    return read_all


def lease_and_release(path: str, device: str, library: str, memory: Any) -> Timed:
    """Each library does what it takes to make reuse safe after work on a side stream.

    torch's and CuPy's pinned pools have no such call short of a copy, so they only allocate.
    """
    on_gpu = device != "cpu"
    side = torch.cuda.Stream() if on_gpu else None
    if library == "gpu_lease":
        import gpu_lease

        lease, stream = gpu_lease.Pool(device, memory=memory).lease, gpu_lease.Stream(device, side)

        def cycle() -> Any:
            return lease(LEASE_SIZE).use_on(stream)

    elif library == "torch":
        place = {"pin_memory": True} if memory == "pinned" else {"device": torch.device(device)}

        def cycle() -> Any:
            tensor = torch.empty(LEASE_SIZE, dtype=torch.uint8, **place)
            return tensor.is_cuda and tensor.record_stream(side)

    else:
        import cupy

        pool = cupy.cuda.PinnedMemoryPool() if memory == "pinned" else cupy.cuda.MemoryPool()
        cupy.cuda.Stream(non_blocking=True).use()

        def cycle() -> Any:
            return pool.malloc(LEASE_SIZE)

    def run() -> Any:
        for _ in range(LEASES):
            cycle()
        return {}

    run()
    return run


_KVIKIO = {"KVIKIO_NTHREADS": str(max(16, os.cpu_count() or 1))}
_KVIKIO_DIRECT = _KVIKIO | {"KVIKIO_AUTO_DIRECT_IO_READ": "1"}
_HUGETLB = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_BUFFERED = {"RUNAI_STREAMER_FS_STRATEGY": "sync_buffered"}
_MORE_THREADS = {"nogds": True, "max_threads": 32, "bbuf_size_kb": 160 << 10}

_OURS = Contestant("gpu-lease", "gpu_lease", load_ours)
_SAFETENSORS = [
    Contestant("safetensors, mmap", "safetensors", load_safetensors, {"backend": "mmap"}),
    Contestant("safetensors, pread", "safetensors", load_safetensors, {"backend": "pread"}),
]
_HOST_PEERS = [
    *_SAFETENSORS,
    Contestant("fastsafetensors", "fastsafetensors", load_fastsafetensors, {"nogds": True}),
    Contestant("Run:ai", "runai_model_streamer", load_runai),
    Contestant("Run:ai, buffered", "runai_model_streamer", load_runai, {}, _BUFFERED),
]
HUGETLB = " + hugetlb"

LOADERS = [
    _OURS,
    *_HOST_PEERS,
    Contestant("fastsafetensors, GDS", "fastsafetensors", load_fastsafetensors, needs_gpu=True),
    Contestant(
        "fastsafetensors, tuned", "fastsafetensors", load_fastsafetensors, _MORE_THREADS, {}, True
    ),
    Contestant("InstantTensor", "instanttensor", load_instanttensor, needs_gpu=True),
    Contestant(
        "InstantTensor, small buffers",
        "instanttensor",
        load_instanttensor,
        {"chunk_size": 2 << 20, "io_depth": 32},
        needs_gpu=True,
    ),
    Contestant("KvikIO", "kvikio", load_kvikio, needs_gpu=True),
    Contestant("KvikIO, threads", "kvikio", load_kvikio, {}, _KVIKIO, True),
    Contestant("KvikIO, threads, direct", "kvikio", load_kvikio, {}, _KVIKIO_DIRECT, True),
    *(
        Contestant(it.name + HUGETLB, it.module, it.prepare, it.settings, it.environment | _HUGETLB)
        for it in _HOST_PEERS
    ),
]
TINY_AT_ONCE = [_OURS, *_SAFETENSORS]
TINY_ONE_BY_ONE = [
    Contestant(module.replace("_", "-"), module, load_one_by_one, {"module": module})
    for module in ("gpu_lease", "safetensors")
]
READERS = [
    Contestant("gpu-lease", "gpu_lease", read_scattered, {"library": "gpu_lease"}),
    Contestant("os.preadv", "os", read_scattered, {"library": "os"}),
    *(
        Contestant(name, "kvikio", read_scattered, {"library": "kvikio"}, environment, True)
        for name, environment in [
            ("KvikIO, threads", _KVIKIO | {"KVIKIO_GDS_THRESHOLD": "0"}),
            ("KvikIO, threads, direct", _KVIKIO_DIRECT | {"KVIKIO_GDS_THRESHOLD": "0"}),
            ("KvikIO", {}),
        ]
    ),
]
POOLS = {
    memory: [
        Contestant(
            library.replace("_", "-"),
            library,
            lease_and_release,
            {"library": library, "memory": memory},
            needs_gpu=library == "cupy" or memory == "pinned",
        )
        for library in ("gpu_lease", "torch", "cupy")
    ]
    for memory in ("device", "pinned")
}

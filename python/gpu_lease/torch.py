"""Stands in for `safetensors.torch`."""

from collections.abc import Callable, Collection
from os import PathLike
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from gpu_lease import _saving
from gpu_lease._native import Checkpoint, Lease, SafetensorError, StoredTensor
from gpu_lease._safe_open import safe_open

__all__ = ["load", "load_file", "load_model", "save", "save_file", "save_model"]

Tensors = dict[str, torch.Tensor]


def _dtype(name: str) -> torch.dtype:
    if not hasattr(torch, name):
        raise SafetensorError(f"torch {torch.__version__} has no dtype {name}")
    return getattr(torch, name)


def _wrap(lease: Lease) -> torch.Tensor:
    dtype = lease.dtype
    if dtype.startswith(("float8", "float4")):
        # torch had these types for several releases before its DLPack did.
        return from_dlpack(lease.cast("uint8", lease.shape).__dlpack__()).view(_dtype(dtype))
    return from_dlpack(lease.__dlpack__())


def _loader(device: Any) -> Callable[[list[StoredTensor]], list[torch.Tensor]]:
    try:
        # To safetensors, a bare "cuda" is the first GPU rather than the current one.
        target = torch.device("cpu" if device is None else "cuda:0" if device == "cuda" else device)
    except (RuntimeError, TypeError) as error:
        if type(device) is int and device >= 0:
            raise  # A valid number, on a machine with no accelerator.
        raise SafetensorError(f"device {device} is invalid") from error

    def on_host(tensors: list[StoredTensor]) -> list[torch.Tensor]:
        return list(map(_wrap, Checkpoint.load(tensors)))

    def on_gpu(tensors: list[StoredTensor]) -> list[torch.Tensor]:
        layouts = map(StoredTensor.layout, tensors)
        empty = [torch.empty(shape, dtype=_dtype(dtype), device=target) for dtype, shape in layouts]
        Checkpoint.load_into(tensors, empty)
        return empty

    def elsewhere(tensors: list[StoredTensor]) -> list[torch.Tensor]:
        return [on_host([tensor])[0].to(target) for tensor in tensors]

    return {"cpu": on_host, "cuda": on_gpu}.get(target.type, elsewhere)


def load_file(
    filename: str | PathLike[str],
    device: str | int | torch.device = "cpu",
    *,
    backend: str = "mmap",
) -> Tensors:
    """Loads a safetensors file, an index or a sharded folder. On a GPU, torch allocates."""
    with safe_open(filename, "pt", device, backend=backend) as file:
        return file.get_tensors()


def load(data: bytes) -> Tensors:
    """Loads the contents of a safetensors file."""
    return _saving.from_bytes(data, load_file)


def _overlapping(tensors: Tensors) -> list[list[str]]:
    """The groups of two or more names whose tensors share memory."""
    extents = []
    for name, tensor in tensors.items():
        if start := tensor.data_ptr() if tensor.numel() else 0:
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            elements = 1 + sum((size - 1) * stride for size, stride in steps)
            extents.append((tensor.get_device(), start, start + elements * tensor.itemsize, name))
    groups: list[list[str]] = []
    reach = (-2, 0)
    for device, start, end, name in sorted(extents):
        if (device, start) >= reach:
            groups.append([])
        groups[-1].append(name)
        reach = max(reach, (device, end))
    return [sorted(group) for group in groups if len(group) > 1]


def save_file(
    tensors: Tensors, filename: str | PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    """Saves contiguous tensors from any mix of devices. The file appears whole or not at all."""
    if not isinstance(tensors, dict):
        raise ValueError(f"expected a dict of tensors, not {type(tensors)}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"{name!r} is not a torch.Tensor but {type(tensor)}")
        if tensor.layout != torch.strided:
            raise ValueError(f"{name!r} is sparse: save its to_dense()")
    if shared := _overlapping(tensors):
        raise RuntimeError(
            f"Some tensors share memory, which a file cannot express: {shared}. "
            "Use save_model, or clone them."
        )
    plain = {}
    for name, tensor in tensors.items():
        if not tensor.is_contiguous():
            raise ValueError(f"{name!r} is a non contiguous tensor: save its contiguous()")
        reachable = tensor if tensor.is_cuda or tensor.is_cpu else tensor.cpu()
        plain[name] = reachable.resolve_conj().resolve_neg()
    _saving.write(filename, plain, lambda dtype: str(dtype).removeprefix("torch."), metadata)


def save(tensors: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    """The contents of the file that `save_file` would write."""
    return _saving.to_bytes(lambda path: save_file(tensors, path, metadata))


def _aliases(state: Tensors, preferred: Collection[str] = ()) -> dict[str, str]:
    """For each tied weight that a file leaves out, the name that stands for it."""
    aliases: dict[str, str] = {}
    for group in _overlapping(state):
        whole = [
            name for name in group if state[name].nbytes == state[name].untyped_storage().nbytes()
        ]
        if not whole:
            raise RuntimeError(f"{group} share memory, and none of them covers all of it")
        kept = min(whole, key=lambda name: (name not in preferred, name))
        aliases |= {name: kept for name in group if name != kept}
    return aliases


def save_model(
    model: torch.nn.Module,
    filename: str | PathLike[str],
    metadata: dict[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Saves a model's state, with tied weights once. The metadata names those left out."""
    state = model.state_dict()
    aliases = _aliases(state)
    tensors = {
        name: tensor.contiguous() if force_contiguous else tensor
        for name, tensor in state.items()
        if name not in aliases
    }
    save_file(tensors, filename, aliases | (metadata or {}) if aliases else metadata)


def load_model(
    model: torch.nn.Module,
    filename: str | PathLike[str],
    strict: bool = True,
    device: str | int | torch.device = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Loads a file into a model whose weights may be tied. Gives missing and unexpected names."""
    tensors = load_file(filename, device, backend=backend)
    aliases = _aliases(model.state_dict(), preferred=tensors)
    result = model.load_state_dict(tensors, strict=False)
    absent = set(result.missing_keys)
    missing = absent - aliases.keys()
    unexpected = [*result.unexpected_keys, *(name for name in aliases if name not in absent)]
    if strict and (missing or unexpected):
        raise RuntimeError(
            f"Error(s) in loading state_dict for {type(model).__name__}: "
            f"missing {sorted(missing)}, unexpected {sorted(unexpected)}"
        )
    return missing, unexpected

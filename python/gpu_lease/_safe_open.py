"""`safe_open`, with the arguments and results of its namesake in safetensors."""

from __future__ import annotations

from gpu_lease._native import Checkpoint, SafetensorError, StoredTensor

# Importing `typing` would take longer than all the rest of the package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from os import PathLike
    from typing import Any, Self

    Loader = Callable[[list[StoredTensor]], list[Any]]

# The function that makes each other framework's array from NumPy's.
_FROM_NUMPY = {
    "tf": ("tensorflow", "convert_to_tensor"),
    "tensorflow": ("tensorflow", "convert_to_tensor"),
    "jax": ("jax.numpy", "asarray"),
    "flax": ("jax.numpy", "asarray"),
    "mlx": ("mlx.core", "array"),
    "paddle": ("paddle", "to_tensor"),
}


class SliceError(SafetensorError, IndexError):
    """safetensors raises one or the other for a bad index, depending on the framework."""


def _loader(framework: str, device: Any) -> Loader:
    if framework in ("pt", "torch", "pytorch"):
        from gpu_lease.torch import _loader

        return _loader(device)
    if framework not in ("np", "numpy", *_FROM_NUMPY):
        raise SafetensorError(f"framework {framework} is invalid")
    if device not in (None, "cpu"):
        raise SafetensorError(f"device {device} is not supported for framework {framework}")
    from gpu_lease.numpy import _load

    if framework not in _FROM_NUMPY:
        return _load
    module, function = _FROM_NUMPY[framework]

    def load(tensors: list[StoredTensor]) -> list[Any]:
        from importlib import import_module

        return list(map(getattr(import_module(module), function), _load(tensors)))

    return load


class safe_open:
    """Opens a safetensors file, an index or a sharded folder, and reads tensors when asked.

    `backend` is checked and has no effect: files are never mapped.
    """

    def __init__(
        self,
        filename: str | PathLike[str],
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        if backend not in ("mmap", "pread"):
            raise SafetensorError(f"backend {backend!r} is invalid: use 'mmap' or 'pread'")
        self._load = _loader(framework, device)
        self._checkpoint: Checkpoint | None = Checkpoint(filename)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._checkpoint = None

    def _open(self) -> Checkpoint:
        if self._checkpoint is None:
            raise SafetensorError("File is closed")
        return self._checkpoint

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._open().keys())

    def offset_keys(self) -> list[str]:
        """The tensors' names, in the order of their bytes."""
        return self._open().keys()

    def metadata(self) -> dict[str, str] | None:
        """The header's free-form text."""
        return self._open().metadata()

    def get_tensor(self, name: str) -> Any:
        """Reads one tensor."""
        return self._load([self._open().tensor(name)])[0]

    def get_tensors(self) -> dict[str, Any]:
        """Reads all the tensors at once, which is faster than one by one."""
        checkpoint = self._open()
        return dict(zip(checkpoint.keys(), self._load(checkpoint.tensors()), strict=True))

    def get_slice(self, name: str) -> TensorSlice:
        """An object that reads only the part of the tensor that it is indexed with."""
        return TensorSlice(self._open().tensor(name), self._load)


def _is_integer(index: Any) -> bool:
    """Booleans and arrays can have `__index__` too, but mean something else."""
    return type(index) is int or (
        hasattr(index, "__index__")
        and not isinstance(index, bool)
        and not hasattr(index, "__len__")
    )


class TensorSlice:
    """A tensor that has not been read yet."""

    def __init__(self, tensor: StoredTensor, load: Loader) -> None:
        self._tensor = tensor
        self._load = load

    def get_shape(self) -> list[int]:
        """The shape, in the file's elements."""
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        """The file's name for the element type, such as `"F32"`."""
        return self._tensor.dtype

    def __getitem__(self, key: Any) -> Any:
        indexes = list(key) if isinstance(key, tuple) else [key]
        tensor, shape = self._tensor, self._tensor.shape
        ellipses = [place for place, index in enumerate(indexes) if index is ...]
        if len(ellipses) > 1 or not all(
            index is ... or _is_integer(index) or (type(index) is slice and (index.step or 1) > 0)
            for index in indexes
        ):
            # Lists, masks, new axes and reversals are left to the framework.
            return self._load([tensor])[0][key]
        spare = len(shape) - len(indexes) + len(ellipses)
        if spare < 0:
            raise SliceError(f"too many indices for a tensor of shape {list(shape)}")
        for place in ellipses:
            indexes[place : place + 1] = [slice(None)] * spare

        dropped = []
        for dim, (index, size) in enumerate(zip(indexes, shape, strict=False)):
            if type(index) is slice:
                start, stop, step = index.indices(size)
                tensor = tensor.slice(dim, start, max(start, stop), step)
            elif -size <= int(index) < size:
                tensor = tensor.slice(dim, int(index) % size, int(index) % size + 1)
                dropped.append(dim)
            else:
                raise SliceError(f"index {index} is out of bounds for dimension {dim} of {size}")
        array = self._load([tensor])[0]
        if not dropped:
            return array
        return array[(*(0 if dim in dropped else slice(None) for dim in range(len(shape))), ...)]

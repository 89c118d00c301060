"""Stands in for `safetensors.numpy`."""

from functools import cache
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_lease import _interop, _saving
from gpu_lease._native import Checkpoint, StoredTensor
from gpu_lease._safe_open import safe_open

__all__ = ["load", "load_file", "save", "save_file"]

_dtype = cache(_interop.numpy_dtype)
_dtype_name = cache(lambda dtype: dtype.name)
_little_endian = cache(lambda dtype: dtype.newbyteorder("<"))


def _load(tensors: list[StoredTensor]) -> list[NDArray[Any]]:
    # NumPy's annotations know the buffer protocol only from Python 3.12 on.
    leases: list[Any] = Checkpoint.load(tensors)
    return [np.ndarray(lease.shape, _dtype(lease.dtype), lease) for lease in leases]


def load_file(filename: str | PathLike[str], *, backend: str = "mmap") -> dict[str, NDArray[Any]]:
    """Loads a safetensors file, an index or a sharded folder."""
    with safe_open(filename, "numpy", backend=backend) as file:
        return file.get_tensors()


def load(data: bytes) -> dict[str, NDArray[Any]]:
    """Loads the contents of a safetensors file."""
    return _saving.from_bytes(data, load_file)


def save_file(
    tensor_dict: dict[str, NDArray[Any]],
    filename: str | PathLike[str],
    metadata: dict[str, str] | None = None,
) -> None:
    """Saves arrays of any layout and byte order. The file appears whole or not at all."""
    arrays = {
        name: np.asarray(array, _little_endian(array.dtype), order="C")
        for name, array in tensor_dict.items()
    }
    _saving.write(filename, arrays, _dtype_name, metadata)


def save(tensor_dict: dict[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> bytes:
    """The contents of the file that `save_file` would write."""
    return _saving.to_bytes(lambda path: save_file(tensor_dict, path, metadata))

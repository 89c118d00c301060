"""What the frameworks' modules share: saving, and checkpoints that are bytes rather than files."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gpu_lease import _native

T = TypeVar("T")


class SaveError(_native.SafetensorError, OSError):
    """safetensors raises its own error where the system refuses a save."""


def write(
    filename: str | os.PathLike[str],
    arrays: dict[str, Any],
    dtype_name: Callable[[Any], str],
    metadata: dict[str, str] | None,
) -> None:
    entries = [(name, dtype_name(array.dtype), array.shape) for name, array in arrays.items()]
    try:
        _native.save(filename, entries, list(arrays.values()), metadata)
    except OSError as error:
        if error.filename is None:
            raise  # From a signal handler.
        raise SaveError(error.errno, error.strerror, error.filename) from None


def to_bytes(save_file: Callable[[Path], None]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        save_file(path)
        return path.read_bytes()


def from_bytes(data: bytes, load_file: Callable[[str], T]) -> T:
    with open(_native.memory_file(), "wb") as file:
        file.write(data)
        file.flush()
        return load_file(f"/proc/self/fd/{file.fileno()}")

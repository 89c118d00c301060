"""What the frameworks' modules share: saving, and checkpoints that are bytes rather than files."""

import os
from collections.abc import Callable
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


def to_bytes(save_file: Callable[[str], None]) -> bytes:
    import tempfile  # Slow to import, and seldom needed.

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.safetensors"
        save_file(path)
        with open(path, "rb") as file:
            return file.read()


def from_bytes(data: bytes, load_file: Callable[[str], T]) -> T:
    with open(_native.memory_file(), "wb") as file:
        file.write(data)
        file.flush()
        return load_file(f"/proc/self/fd/{file.fileno()}")

"""Files to measure with, and control over where their bytes are."""

import os
import sys
import zlib
from pathlib import Path

import gpu_lease
import numpy
from numpy.typing import NDArray

Ranges = dict[str, tuple[int, int]]

# The share of a file that the page cache holds in each state.
CACHED_SHARE = {"uncached": 0.0, "half cached": 0.5, "cached": 1.0}
_PART = 16 << 20
# Whole folios of the page cache, since a part of one cannot be evicted.
_FOLIO = 2 << 20


def scaled(full: int) -> int:
    """A size or count, divided by GPU_LEASE_BENCH_SHRINK for a quick check that everything runs."""
    return -(-full // int(os.environ.get("GPU_LEASE_BENCH_SHRINK", "1")))


def pattern(offset: int, size: int) -> NDArray[numpy.uint8]:
    """The bytes that every sample has from `offset` on. No two words are the same."""
    words = numpy.arange(offset // 8 + 1, (offset + size) // 8 + 2, dtype=numpy.uint64)
    words *= numpy.uint64(0x9E37_79B9_7F4A_7C15)
    return words.view(numpy.uint8)[offset % 8 :][:size]


def make_file(folder: Path, size: int) -> Path:
    path = folder / "sample"
    with path.open("wb") as file:
        for offset in range(0, size, _PART):
            file.write(pattern(offset, min(_PART, size - offset)).data)
    return path


def checksums(path: Path, ranges: Ranges) -> dict[str, int]:
    """The CRC-32 of each named offset and size."""
    sums = dict.fromkeys(ranges, 0)
    with path.open("rb") as file:
        for name, (offset, size) in ranges.items():
            file.seek(offset)
            for done in range(0, size, _PART):
                sums[name] = zlib.crc32(file.read(min(_PART, size - done)), sums[name])
    return sums


def files_of(path: Path) -> list[Path]:
    return list(path.iterdir()) if path.is_dir() else [path]


def set_cache(path: Path, state: str) -> None:
    """Brings a file into a state of CACHED_SHARE, and checks that where the kernel will say."""
    with gpu_lease.File(path) as file, path.open("rb", buffering=0) as plain:
        for _ in range(5):
            if state != "uncached":
                while plain.read(1 << 20):
                    pass
            else:
                file.evict()
            if state == "half cached":
                for offset in range(0, file.size(), 2 * (stripe := scaled(8) * _FOLIO)):
                    os.posix_fadvise(plain.fileno(), offset, stripe, os.POSIX_FADV_DONTNEED)
            try:
                share = file.cached_bytes() / file.size()
            except OSError:
                print("warning: this kernel does not say what is cached", file=sys.stderr)
                return
            if abs(share - CACHED_SHARE[state]) < (0.05 if state == "half cached" else 0.01):
                return
            plain.seek(0)
    raise RuntimeError(f"{share:.0%} of {path} is in the page cache")

"""Plain reads, batches and writes. All but the scattered reads use host memory, on any device."""

import os
import random
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gpu_lease
import numpy
import torch
from checkpoints import KVIKIO_DIRECT, KVIKIO_THREADS
from contest import OURS, Contest, Contestant, Timed
from samples import Ranges, checksums, make_file, pattern, scaled

GB = scaled(1_000_000_000)
SMALL_FILES, SMALL_FILE = scaled(10_000), 9000


def sample(size: int, ranges: Ranges, folder: Path) -> tuple[Path, dict[str, int]]:
    path = make_file(folder, size)
    return path, checksums(path, ranges)


def pair(ours: Any, rival: str, theirs: Any) -> list[Contestant]:
    return [
        Contestant(OURS, "gpu_lease", ours, on_gpu=False),
        Contestant(rival, "os", theirs, on_gpu=False),
    ]


# Each opens the file, and gives a reused buffer with a function that fills it from each offset.
Reader = tuple[Any, Callable[[list[int]], None]]


def into(buffer: Any, path: Path) -> Reader:
    read_into = gpu_lease.File(path).read_into

    def read(offsets: list[int]) -> None:
        for offset in offsets:
            read_into(buffer, offset)

    return buffer, read


def into_lease(path: Path, size: int) -> Reader:
    return into(gpu_lease.Pool("cpu").lease(size, zeroed=True), path)


def into_array(path: Path, size: int) -> Reader:
    return into(numpy.ones(size, numpy.uint8), path)


def into_tensor(path: Path, size: int) -> Reader:
    return into(torch.ones(size, dtype=torch.uint8), path)


def in_background(path: Path, size: int) -> Reader:
    """Keeps eight reads going, and waits for the oldest. The last one fills the buffer."""
    file, pool = gpu_lease.File(path), gpu_lease.Pool("cpu")
    leases = [pool.lease(size, zeroed=True) for _ in range(8)]

    def read(offsets: list[int]) -> None:
        going: deque[gpu_lease.Transfer] = deque()
        for index, offset in enumerate(offsets, 1 - len(offsets)):
            if len(going) == len(leases):
                going.popleft().wait()
            going.append(file.read_async(leases[index % len(leases)], offset))
        for transfer in going:
            transfer.wait()

    return leases[0], read


def preadv(path: Path, size: int) -> Reader:
    descriptor, array = os.open(path, os.O_RDONLY), numpy.ones(size, numpy.uint8)
    # Linux moves less than 2 GiB in one call.
    parts = [(at, [array[at : at + (1 << 30)].data]) for at in range(0, size, 1 << 30)]

    def read(offsets: list[int]) -> None:
        for at, buffers in parts:
            for offset in offsets:
                os.preadv(descriptor, buffers, offset + at)

    return array, read


def calls(
    reader: Callable[[Path, int], Reader], size: int, shares: list[list[int]], path: Path, _: str
) -> Timed:
    """Each share of the offsets has a thread and a buffer."""
    buffers, reads = zip(*(reader(path, size) for _ in shares), strict=True)

    def run() -> Any:
        with ThreadPoolExecutor(len(shares)) as threads:
            list(threads.map(lambda read, offsets: read(offsets), reads, shares))
        return {str(index): buffer for index, buffer in enumerate(buffers)}

    return run


def reads(
    title: str,
    size: int,
    state: str,
    offsets: list[int],
    *,
    threads: int = 1,
    reader: Callable[[Path, int], Reader] = into_lease,
    parent: str | None = None,
) -> Contest:
    shares = [offsets[first::threads] for first in range(threads)]
    last = {str(index): (share[-1], size) for index, share in enumerate(shares)}
    ours, theirs = (partial(calls, it, size, shares) for it in (reader, preadv))
    make = partial(sample, max(offsets) + size, last)
    entrants = pair(ours, "os.preadv", theirs)
    return Contest(f"read/{title}", entrants, make, state, operations=len(offsets), parent=parent)


def all_over(size: int) -> list[int]:
    """Offsets in no order, for reads that cover a file of at most 512 MB."""
    count = max(16, scaled(min(512_000_000 // size, 60_000)))
    return random.Random(0).sample(range(0, count * size, size), count)


def first_read(path: Path, _: str) -> Timed:
    def run() -> Any:
        with gpu_lease.File(path) as file:
            file.read_into(lease := gpu_lease.Pool("cpu").lease(file.size()))
        return {"all": lease}

    return run


def first_plain_read(path: Path, _: str) -> Timed:
    return lambda: {"all": path.read_bytes()}


def scattered() -> tuple[list[int], list[int]]:
    """Offsets and sizes of reads of 4 to 64 KiB, the same in every process."""
    choice, count = random.Random(0), scaled(4096)
    offsets = [choice.randrange(GB // 4096 - 16) * 4096 for _ in range(count)]
    return offsets, [choice.randint(1, 16) * 4096 for _ in range(count)]


def read_scattered(library: str, path: Path, device: str) -> Timed:
    """The file is open, the memory is there and one read has warmed the library up."""
    offsets, sizes = scattered()
    memory = torch.zeros(sum(sizes), dtype=torch.uint8, device=device)
    parts = memory.split(sizes)

    if library == "gpu_lease":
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
        read(len(offsets))
        return lambda: {str(index): part for index, part in enumerate(parts)}

    read(1)
    return read_all


def scattered_reads(state: str) -> Contest:
    ranges = {str(index): item for index, item in enumerate(zip(*scattered(), strict=True))}
    kvikio = partial(Contestant, module="kvikio", prepare=partial(read_scattered, "kvikio"))
    no_threshold = {"KVIKIO_GDS_THRESHOLD": "0"}
    entrants = [
        Contestant(OURS, "gpu_lease", partial(read_scattered, "gpu_lease")),
        Contestant("os.preadv", "os", partial(read_scattered, "os")),
        kvikio("KvikIO", on_host=False),
        kvikio("KvikIO, threads", environment=KVIKIO_THREADS | no_threshold, on_host=False),
        kvikio("KvikIO, threads, direct", environment=KVIKIO_DIRECT | no_threshold, on_host=False),
    ]
    title = f"batch/4,096 scattered reads of 4 to 64 KiB, {state}"
    return Contest(title, entrants, partial(sample, GB, ranges), state)


def small_files(folder: Path) -> tuple[Path, dict[str, int]]:
    for index in range(SMALL_FILES):
        (folder / str(index)).write_bytes(pattern(index * SMALL_FILE, SMALL_FILE).data)
    return folder, {"all": zlib.crc32(pattern(0, SMALL_FILES * SMALL_FILE).data)}


def read_small_files(ours: bool, folder: Path, _: str) -> Timed:
    """Opening and closing is timed too. A batch has 500 files, within the usual limit on them."""
    paths = [f"{folder}/{index}" for index in range(SMALL_FILES)]
    memory = numpy.ones((SMALL_FILES, SMALL_FILE), numpy.uint8)
    rows = [row.data for row in memory]

    def in_batches() -> Any:
        for first in range(0, SMALL_FILES, 500):
            batch = gpu_lease.Batch()
            for index, path in enumerate(paths[first : first + 500], first):
                batch.add(gpu_lease.File(path), 0, SMALL_FILE, at=index * SMALL_FILE)
            batch.read(memory)
        return {"all": memory}

    def plainly() -> Any:
        for path, row in zip(paths, rows, strict=True):
            with open(path, "rb", buffering=0) as file:
                file.readinto(row)
        return {"all": memory}

    return in_batches if ours else plainly


def write(ours: bool, path: Path, _: str) -> Timed:
    source, copy = numpy.fromfile(path, numpy.uint8), path.with_name("copy")

    def read_back() -> Any:
        array = numpy.fromfile(copy, numpy.uint8)
        copy.unlink()
        os.sync()  # The next contestant must not pay for the deletion.
        return {"all": array}

    def run() -> Any:
        if ours:
            with gpu_lease.File(copy, "w") as file:
                file.write_from(source)
                file.sync()
        else:
            with copy.open("wb") as plain:
                plain.write(source.data)
                plain.flush()
                os.fsync(plain)
        return read_back

    return run


def contests() -> Iterator[Contest]:
    for state in "cached", "half cached", "uncached":
        yield reads(f"1 GB at an odd offset, {state}", GB, state, [4099])
    yield reads("1 GB, tmpfs", GB, "cached", [0], parent="/dev/shm")
    yield reads("8 GB, uncached", 8 * GB, "uncached", [0])
    for name, size in ("100 B", 100), ("70 kB", 70_000), ("1 MB", 10**6), ("12 MB", 12 * 10**6):
        yield reads(f"{name} a call, cached", size, "cached", all_over(size))
    for name, reader in ("a NumPy array", into_array), ("a tensor", into_tensor):
        yield reads(
            f"100 B a call into {name}, cached", 100, "cached", all_over(100), reader=reader
        )
    for state, threads in ("cached", 2), ("cached", 16), ("uncached", 1), ("uncached", 16):
        title = f"3 MB a call, {state}, {threads} caller{'s' * (threads > 1)}"
        yield reads(title, 3_000_000, state, all_over(3_000_000), threads=threads)
    for name, size in ("100 B", 100), ("64 MB", scaled(64_000_000)):
        entrants = pair(first_read, "Path.read_bytes", first_plain_read)
        make = partial(sample, size, {"all": (0, size)})
        yield Contest(f"read/first call in a process, {name}", entrants, make, fresh=True)
    for state in "cached", "uncached":
        title = f"1 MB a call, eight in the background, {state}"
        yield reads(title, 10**6, state, all_over(10**6), reader=in_background)
        yield scattered_reads(state)
        ours, theirs = (partial(read_small_files, it) for it in (True, False))
        entrants = pair(ours, "open, readinto", theirs)
        title = f"batch/10,000 files of 9 kB, {state}"
        yield Contest(title, entrants, small_files, state, operations=SMALL_FILES)
    entrants = pair(partial(write, True), "write, os.fsync", partial(write, False))
    yield Contest(
        "write/1 GB, durable", entrants, partial(sample, GB, {"all": (0, GB)}), fresh=True
    )

"""Leasing and releasing."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from contest import OURS, Contest, Contestant, Timed
from samples import scaled

LEASES = scaled(100_000)
SIZE = 1 << 20

# Each makes one cycle, which does what its library needs to make reuse safe after work on a side
# stream. torch's and CuPy's pinned pools have no such call short of a copy, so they only allocate.
Cycle = Callable[[], Any]


def ours(device: str, memory: Any, side: Any) -> Cycle:
    import gpu_lease

    lease, stream = gpu_lease.Pool(device, memory=memory).lease, gpu_lease.Stream(device, side)
    return lambda: lease(SIZE).use_on(stream)


def torchs(device: str, memory: str, side: Any) -> Cycle:
    place = {"pin_memory": True} if memory == "pinned" else {"device": torch.device(device)}

    def cycle() -> Any:
        tensor = torch.empty(SIZE, dtype=torch.uint8, **place)
        return tensor.is_cuda and tensor.record_stream(side)

    return cycle


def cupys(device: str, memory: str, side: Any) -> Cycle:
    import cupy

    pool = cupy.cuda.PinnedMemoryPool() if memory == "pinned" else cupy.cuda.MemoryPool()
    cupy.cuda.Stream(non_blocking=True).use()
    return lambda: pool.malloc(SIZE)


def repeat(make: Callable[[str, str, Any], Cycle], memory: str, _: Path, device: str) -> Timed:
    cycle = make(device, memory, None if device == "cpu" else torch.cuda.Stream())

    def run() -> Any:
        for _ in range(LEASES):
            cycle()
        return {}

    run()
    return run


def contests() -> Iterator[Contest]:
    for memory in "device", "pinned":
        on_host = memory == "device"
        entrants = [
            Contestant(OURS, "gpu_lease", partial(repeat, ours, memory), on_host=on_host),
            Contestant("torch", "torch", partial(repeat, torchs, memory)),
            Contestant("CuPy", "cupy", partial(repeat, cupys, memory), on_host=False),
        ]
        title = f"pool/lease 1 MiB of {memory} memory, use on a stream, release"
        yield Contest(title, entrants, lambda folder: (folder, {}), operations=LEASES)

"""A pool as CuPy's allocator of pinned memory."""

from typing import Any

import cupy

from gpu_lease._native import Lease, Pool

__all__ = ["PinnedMemoryPool"]

# cudaErrorMemoryAllocation and hipErrorOutOfMemory.
_OUT_OF_MEMORY = 2


class _Memory:
    """What CuPy's pointers keep alive. CuPy holds them until its own copies have ended."""

    __slots__ = ("_lease", "ptr", "size")

    def __init__(self, lease: Lease) -> None:
        self._lease, self.ptr, self.size = lease, lease.ptr, lease.nbytes

    def __int__(self) -> int:
        return self.ptr


class PinnedMemoryPool:
    """Stands in for `cupy.cuda.PinnedMemoryPool`.

    >>> cupy.cuda.set_pinned_memory_allocator(gpu_lease.cupy.PinnedMemoryPool().malloc)
    """

    def __init__(self, pool: Pool | None = None) -> None:
        self.pool = Pool(cupy.cuda.Device(), memory="pinned") if pool is None else pool
        if self.pool.memory != "pinned":
            raise ValueError(
                f"CuPy needs pinned memory, and this pool has {self.pool.memory} memory"
            )

    def malloc(self, size: int) -> Any:
        """A `cupy.cuda.PinnedMemoryPointer` to `size` bytes."""
        try:
            lease = self.pool.lease(size)
        except MemoryError as error:
            # On this error alone, CuPy goes on with a blocking copy from ordinary memory.
            raise cupy.cuda.runtime.CUDARuntimeError(_OUT_OF_MEMORY) from error
        return cupy.cuda.PinnedMemoryPointer(_Memory(lease), 0)

    def free_all_blocks(self) -> None:
        """Frees the idle memory."""
        self.pool.trim()

    def n_free_blocks(self) -> int:
        """The number of blocks that wait to be reused."""
        return self.pool.stats().free_blocks

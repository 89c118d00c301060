"""Plays the user's GPU program against the simulator's shared library."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import byref, c_size_t, c_void_p

import gpu_lease
import pytest

LIBRARY = os.environ.get("GPU_LEASE_TEST_SIMULATOR")
VARIABLES = [f"GPU_LEASE_{name}_LIBRARY" for name in ("CUDA", "CUFILE", "HIP", "HIPFILE")]

libc = ctypes.CDLL(None)
# Kept for good, since a stream may still be leaving `sem_wait` when its test ends.
semaphores = []


class Gpu:
    """The first simulated GPU of a vendor."""

    def __init__(self, vendor):
        if not LIBRARY:
            pytest.skip("needs the simulator")
        self.vendor, self.name = vendor, f"{vendor}:0"
        self.library = ctypes.CDLL(LIBRARY)
        self.stream = gpu_lease.Stream(self.name)
        self.held, self.pools = [], []
        self.threads = ThreadPoolExecutor()
        if vendor == "cuda":
            context = c_void_p()
            self.call("DevicePrimaryCtxRetain", byref(context), 0)
            self.call("CtxSetCurrent", context)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.resume()
        self.threads.shutdown()
        self.pools.clear()

    def call(self, function, *arguments):
        prefix = "cu" if self.vendor == "cuda" else "hip"
        assert self.library[prefix + function](*arguments) == 0

    def pool(self, **settings):
        """With room for one lease of 4 KiB, unless told otherwise."""
        pool = gpu_lease.Pool(self.name, **{"budget": 4096, **settings})
        # Freeing its memory would wait for the paused streams.
        self.pools.append(pool)
        return pool

    def pause(self, stream=None):
        """Holds a stream back, with a host function that needs no GIL. Gives the stream."""
        stream, semaphore = stream or self.stream, (ctypes.c_long * 8)()
        libc.sem_init(semaphore, 0, 0)
        semaphores.append(semaphore)
        self.call("LaunchHostFunc", c_void_p(stream.handle), libc.sem_wait, semaphore)
        self.held.append((stream, semaphore))
        return stream

    def resume(self):
        held, self.held = self.held, []
        for _, semaphore in held:
            libc.sem_post(semaphore)
        for stream, _ in held:
            stream.synchronize()

    def legacy(self):
        return gpu_lease.Stream(self.name, 0)

    def kernel(self, address, size, byte, stream=None):
        """Queues a fill that the library is not told about."""
        handle = c_void_p((stream or self.stream).handle)
        self.call("MemsetD8Async", c_void_p(address), byte, c_size_t(size), handle)

    def blocked(self, call, *arguments, **keywords):
        """Starts a call on another thread, and checks that it waits, with the GIL released."""
        future = self.threads.submit(call, *arguments, **keywords)
        assert not wait([future], timeout=0.1).done, future.exception()
        return future

    def waits(self, call, *arguments, **keywords):
        """The result of a call that cannot end until the paused streams resume."""
        future = self.blocked(call, *arguments, **keywords)
        self.resume()
        return future.result()

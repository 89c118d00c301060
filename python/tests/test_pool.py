import math
import time
from concurrent.futures import ThreadPoolExecutor

import gpu_lease
import numpy as np
import pytest
from gpu_lease import Pool


def test_with_gives_a_lease_back(pool):
    with pool.lease(5000) as lease:
        assert (len(lease), lease.nbytes, lease.ptr % 4096) == (5000, 5000, 0)
        assert (lease.device, lease.memory) == (pool.device, pool.memory)
        assert pool.stats().leased == 8192
    stats = pool.stats()
    assert (stats.leased, stats.free, stats.free_blocks) == (0, stats.reserved, 1)
    pool.trim()
    assert pool.stats().reserved == 0


@pytest.mark.parametrize(
    "use", [len, bytes, memoryview, np.asarray, np.from_dlpack, lambda it: it[:1].ptr]
)
def test_a_released_lease_refuses_use(host, use):
    lease = host.lease(8)
    lease.release()
    lease.release()
    assert lease.released and "released" in repr(lease)
    with pytest.raises(ValueError, match="released"):
        use(lease)


def test_a_full_pool_raises_with_its_figures(host):
    with host.lease(1):
        assert host.try_lease(1) is None
        with pytest.raises(MemoryError, match="budget of 4096, with 4096 leased"):
            host.lease(1)
        with pytest.raises(TimeoutError, match="budget of 4096, with 4096 leased"):
            host.lease(1, timeout=0.01)
        with pytest.raises(TimeoutError):
            host.lease_many([1], timeout=0)
    with pytest.raises(MemoryError):
        host.lease(4097, timeout=math.inf)
    assert [len(it) for it in host.lease_many([7, 0], timeout=0)] == [7, 0]


def test_a_waiter_keeps_its_place_while_it_looks_for_signals():
    pool = Pool("cpu", budget=8192)
    first, second = pool.lease(1), pool.lease(1)
    with ThreadPoolExecutor() as threads:
        large = threads.submit(pool.lease, 8192, timeout=60)
        time.sleep(0.3)
        small = threads.submit(pool.lease_many, [1], timeout=60)
        first.release()
        time.sleep(0.2)
        assert not small.done()
        second.release()
        large.result().release()
        assert len(small.result()) == 1


def test_a_lease_waits_for_memory_that_is_only_behind_gpu_work(gpu):
    pool = gpu.pool()
    with pool.lease(1) as lease:
        assert lease.use_on(gpu.pause()) == lease.ptr
    assert pool.stats().pending == 4096
    assert len(gpu.waits(pool.lease, 2)) == 2


def test_leases_outlive_their_pool(pool):
    with pool:
        lease = pool.lease(4, zeroed=True)
    with pytest.raises(ValueError, match="closed"):
        pool.lease(1)
    assert bytes(lease) == bytes(4)


def test_freeing_gpu_memory_releases_the_gil(gpu):
    kept = [Pool(gpu.name).lease(1)]
    gpu.pause()
    gpu.waits(kept.clear)


def test_settings_reach_the_pool():
    pool = Pool("cpu", memory="pinned", classes=[100 * 4096], segment_size=1 << 20, route="staged")
    pool.reserve(100 * 4096, 3)
    assert (pool.memory, pool.stats().free_blocks) == ("host", 3)
    unpooled = Pool("cpu", pooling=False)
    unpooled.lease(1).release()
    assert unpooled.stats().reserved == 0


@pytest.mark.parametrize(
    "settings", [{"device": "tpu"}, {"memory": "gpu"}, {"route": "fast"}, {"pinned_flags": 2}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError):
        Pool(**{"device": "cpu", **settings})


@pytest.mark.parametrize("timeout", [-1, math.nan])
def test_bad_timeouts_are_refused(host, timeout):
    with pytest.raises(ValueError):
        host.lease(1, timeout=timeout)


def test_devices_are_named_or_numbered(gpu):
    assert gpu.pool(memory="pinned", pinned_flags=2).lease(1).memory == "pinned"
    assert Pool(1).device == Pool().device.replace("0", "1")
    with pytest.raises(gpu_lease.Error, match="no GPU"):
        Pool(f"{gpu.vendor}:9")


def test_slices_share_memory_and_keep_it(pool):
    with pool.lease(8) as lease:
        lease.copy_from(b"abcdefgh")
        part = lease[2:-2]
        part[1:3].fill(ord("-"))
        assert (bytes(lease), part.offset, len(lease[5:2]), len(lease[99:])) == (
            b"abc--fgh",
            2,
            0,
            0,
        )
        with pytest.raises(ValueError, match="step"):
            lease[::2]
    assert (bytes(part), pool.stats().leased) == (b"c--f", 4096)
    del part
    assert pool.stats().leased == 0


def test_split_and_freeze(pool):
    head = pool.lease(8)
    head.copy_from(b"headtail")
    with pytest.raises(ValueError):
        head.split_off(9)
    tail = head.split_off(4)
    view = tail.freeze()
    assert tail.released and isinstance(view[1:], gpu_lease.View)
    assert (bytes(head), bytes(view[1:]), view.offset) == (b"head", b"ail", 4)
    with pytest.raises(TypeError, match="read-only"):
        head.copy_to(view)


def test_a_slice_that_is_left_alone_splits_within_its_own_range(host):
    lease = host.lease(8)
    lease.copy_from(b"abcdefgh")
    head = lease[2:6]
    del lease
    tail = head.split_off(1)
    assert (bytes(head), bytes(tail)) == (b"c", b"def")


@pytest.mark.parametrize("share", [memoryview, np.from_dlpack, lambda it: it[:1]])
def test_a_shared_lease_cannot_be_split_or_frozen(host, share):
    lease = host.lease(8)
    other = share(lease)
    for change in lease.freeze, lambda: lease.split_off(4):
        with pytest.raises(BufferError):
            change()
    del other
    assert len(lease.freeze()) == 8


def test_a_cast_is_sliced_and_split_by_rows(host):
    matrix = host.lease(48).cast(np.float32, (-1, 3))
    matrix.copy_from(np.arange(12, dtype=np.float32))
    assert (matrix.dtype, matrix.shape, len(matrix), matrix.nbytes) == ("float32", (4, 3), 4, 48)
    assert np.asarray(matrix[1:2]).tolist() == [[3, 4, 5]]
    assert np.asarray(matrix.split_off(3)).tolist() == [[9, 10, 11]]
    assert matrix.shape == (3, 3)


@pytest.mark.parametrize("shape", [(3,), (-1, -1), (-2, -1), (0,), (-1, 3), (2**62, 2**62, 0)])
def test_a_cast_covers_the_memory_exactly(host, shape):
    with pytest.raises(ValueError):
        host.lease(8).cast("int32", shape)


def test_a_cast_needs_alignment_and_a_native_dtype(host):
    lease = host.lease(8)
    with pytest.raises(ValueError, match="multiple of 4"):
        lease[1:5].cast("int32")
    with pytest.raises(TypeError, match="unknown dtype"):
        lease.cast(np.dtype(">f4"))


def test_copies_refuse_overlap_and_other_lengths(host):
    lease = host.lease(8)
    with pytest.raises(BufferError):
        lease[:6].copy_from(lease[2:])
    with pytest.raises(ValueError, match="overlap"):
        lease[:6].copy_from(memoryview(lease)[2:])
    with pytest.raises(ValueError):
        lease.copy_from(b"short")


def test_a_queued_upload_holds_its_source(gpu):
    pinned, target = gpu.pool(memory="pinned"), gpu.pool().lease(4)
    with pinned.lease(4) as source:
        source.fill(0xAA)
        target.copy_from(source, stream=gpu.pause())
    assert pinned.try_lease(4) is None
    assert gpu.waits(target.tobytes) == b"\xaa" * 4


def test_a_stream_of_another_gpu_is_refused(gpu):
    with pytest.raises(ValueError, match="cannot be used on"):
        gpu.pool().lease(1).use_on(gpu_lease.Stream(f"{gpu.vendor}:1"))
    with pytest.raises(TypeError, match="stream"):
        gpu.pool().lease(1).use_on("default")

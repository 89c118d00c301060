import ctypes
import pickle
import time

import gpu_lease
import numpy as np
import pytest
from capsules import Legacy, Versioned, consume, delete

CPU, CUDA, ROCM = 1, 2, 10
READ_ONLY, COPIED = 1, 2


@pytest.mark.parametrize(
    "export",
    [
        memoryview,
        np.asarray,
        np.from_dlpack,
        lambda lease: np.frombuffer(lease, np.uint8),
        lambda lease: np.ndarray(4, np.uint8, lease),
        lambda lease: np.ndarray(4, np.uint8, memoryview(lease)),
        lambda lease: (ctypes.c_ubyte * 4).from_buffer(lease),
        lambda lease: memoryview(pickle.PickleBuffer(lease)),
    ],
)
def test_an_export_shares_memory_and_outlives_with(host, export):
    with host.lease(4, zeroed=True) as lease:
        exported = export(lease)
        exported[1] = 7
        assert bytes(lease) == b"\0\7\0\0"
    del lease
    assert host.try_lease(1) is None
    del exported
    assert host.try_lease(1) is not None


@pytest.mark.parametrize("export", [memoryview, np.asarray, lambda it: it.__dlpack__()])
def test_an_export_that_has_ended_holds_nothing(host, export):
    with host.lease(4) as lease:
        export(lease)
    assert host.try_lease(1) is not None


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", "?BbHhIiQqefdFD")
def test_numpy_sees_the_cast(host, export, dtype, shape):
    expected = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    lease = host.lease(expected.nbytes).cast(expected.dtype, shape)
    lease.copy_from(expected)
    np.testing.assert_array_equal(export(lease), expected, strict=True)


def test_a_view_is_exported_as_read_only(host):
    view = host.lease(4).freeze()
    assert memoryview(view).readonly and not np.from_dlpack(view).flags.writeable
    managed = consume(view.__dlpack__(max_version=(1, 0)), Versioned)
    assert managed.flags == READ_ONLY
    delete(managed)
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()


@pytest.mark.parametrize(
    ("version", "kind"), [(None, Legacy), ((0, 8), Legacy), ((1, 0), Versioned)]
)
def test_both_capsules_have_strides_and_no_byte_offset(pool, version, kind):
    lease = pool.lease(256)[16:64].cast("bfloat16", (2, 3, 4))
    managed = consume(lease.__dlpack__(max_version=version), kind)
    tensor = managed.tensor
    assert (tensor.data, tensor.byte_offset, tensor.ndim) == (lease.ptr, 0, 3)
    assert (tensor.shape[:3], tensor.strides[:3]) == ([2, 3, 4], [12, 4, 1])
    assert (tensor.code, tensor.bits, tensor.lanes) == (4, 16, 1)
    device = (
        {"cuda:0": (CUDA, 0), "hip:1": (ROCM, 1)}[pool.device]
        if pool.memory == "device"
        else (CPU, 0)
    )
    assert tuple(tensor.device) == lease.__dlpack_device__() == device
    delete(managed)


def test_fp4_has_two_lanes(host):
    managed = consume(host.lease(8).cast("float4_e2m1fn_x2", (2, 4)).__dlpack__())
    tensor = managed.tensor
    assert (tensor.code, tensor.bits, tensor.lanes, tensor.shape[:2]) == (17, 4, 2, [2, 4])
    delete(managed)


def test_a_copy_is_made_only_when_asked_for(pool):
    lease = pool.lease(4)
    lease.copy_from(b"abcd")
    managed = consume(lease.__dlpack__(max_version=(1, 0), copy=True), Versioned)
    assert managed.flags == COPIED and managed.tensor.data != lease.ptr
    assert tuple(managed.tensor.device) == lease.__dlpack_device__()
    delete(managed)
    assert bytes(np.from_dlpack(lease, device="cpu")) == b"abcd"
    with pytest.raises(BufferError):
        lease.__dlpack__(dl_device=(CUDA, 1), copy=False)


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_only_device_memory_has_the_cuda_interface_and_only_the_rest_a_buffer(gpu, memory):
    lease = gpu.pool(memory=memory).lease(4)
    assert hasattr(lease, "__cuda_array_interface__") == (memory == "device")
    if memory == "device":
        with pytest.raises(BufferError):
            np.asarray(lease)
    else:
        assert np.asarray(lease).ctypes.data == lease.ptr


@pytest.mark.parametrize("export", [memoryview, np.from_dlpack])
def test_the_cpu_gets_pinned_memory_only_after_its_download(gpu, export):
    source, pinned = gpu.pool().lease(2), gpu.pool(memory="pinned").lease(2, zeroed=True)
    source.fill(9)
    source.copy_to(pinned, stream=gpu.pause())
    assert bytes(gpu.waits(export, pinned)) == b"\t\t"


def test_memory_is_not_reused_until_the_consumers_stream_has_passed(gpu):
    pool = gpu.pool()
    with pool.lease(4) as lease:
        managed = consume(lease.__dlpack__(stream=gpu.stream.handle))
    gpu.pause()
    gpu.kernel(managed.tensor.data, 4, 1)
    gpu.threads.submit(delete, managed).result()
    assert pool.try_lease(4) is None
    gpu.resume()
    assert pool.lease(4).tobytes() == b"\1" * 4


def test_a_dropped_pools_memory_is_freed_only_after_the_consumers_stream(gpu):
    """The simulator aborts on a kernel that meets freed memory, and on a second free."""

    def free_bytes():
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        name = "MemGetInfo_v2" if gpu.vendor == "cuda" else "MemGetInfo"
        gpu.call(name, ctypes.byref(free), ctypes.byref(total))
        return free.value

    size = 64 << 20
    with gpu_lease.Pool(gpu.name, budget=size) as pool:
        managed = consume(pool.lease(size).__dlpack__(stream=gpu.stream.handle))
    gpu.pause()
    gpu.kernel(managed.tensor.data, size, 1)
    held = free_bytes()
    gpu.threads.submit(delete, managed).result()
    assert free_bytes() < held + size
    gpu.resume()
    for _ in range(6000):
        if free_bytes() >= held + size:
            break
        time.sleep(0.01)
    assert free_bytes() >= held + size


def test_the_consumers_stream_waits_for_earlier_work_on_the_gpu(gpu):
    lease, consumer = gpu.pool().lease(4), gpu_lease.Stream(gpu.name)
    lease.use_on(gpu.pause())
    lease.__dlpack__(stream=-1)
    consumer.synchronize()
    lease.__dlpack__(stream=consumer.handle)
    gpu.waits(consumer.synchronize)


def test_a_stream_that_is_known_only_by_its_handle_stays_valid(gpu):
    pool = gpu.pool()
    with pool.lease(4) as lease:
        lease.__dlpack__(stream=gpu_lease.Stream(gpu.name).handle)
    assert (len(pool.lease(4)), pool.stats().withheld) == (4, 0)


@pytest.mark.parametrize("stream", [None, -2, -1, 0, 1, 2])
def test_each_vendor_has_its_own_stream_numbers(gpu, stream):
    pool, defaults = gpu.pool(), {"cuda": (None, 1, 2), "hip": (None, 0)}[gpu.vendor]
    gpu.pause(gpu.legacy())
    with pool.lease(4) as lease:
        if stream in (*defaults, -1):
            lease.__dlpack__(stream=stream)
        else:
            with pytest.raises(ValueError, match="stream"):
                lease.__dlpack__(stream=stream)
    assert pool.stats().pending == (4096 if stream in defaults else 0)


def test_host_memory_takes_no_stream(host):
    with pytest.raises(ValueError, match="stream"):
        host.lease(4).__dlpack__(stream=1)


def test_the_cuda_interface_is_ready_and_lasts_as_long_as_its_object(gpu):
    pool = gpu.pool()
    with pool.lease(24).cast("float32", (2, 3)) as lease:
        lease.fill(0, stream=gpu.pause())
        assert gpu.waits(getattr, lease, "__cuda_array_interface__") == {
            "version": 3,
            "shape": (2, 3),
            "typestr": "<f4",
            "data": (lease.ptr, False),
            "strides": None,
            "stream": None,
        }
    assert pool.stats().leased == 4096
    gpu.pause(gpu.legacy())
    del lease
    assert pool.try_lease(1) is None
    gpu.resume()
    assert pool.lease(1).freeze().__cuda_array_interface__["data"][1]
    assert pool.lease(0).__cuda_array_interface__["data"][0] == 0

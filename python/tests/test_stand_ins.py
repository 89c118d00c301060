"""The GPU sides of torch and CuPy, with stand-ins for them that run on the simulator."""

import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace as Namespace

import gpu_lease
import numpy as np
import pytest


class Tensor:
    is_cuda, is_cpu, is_nested, layout = True, False, False, "strided"

    def __init__(self, lease):
        self.nbytes, self.data_ptr = lease.nbytes, lambda: lease.ptr
        self.untyped_storage = lambda: Namespace(data_ptr=self.data_ptr, nbytes=lambda: len(lease))
        self.is_contiguous = self.is_inference = self.is_pinned = lambda: True
        self.is_conj = self.is_neg = lambda: False
        self.get_device = lambda: 0


class TorchDevice(Namespace):
    pass


@pytest.fixture
def torch(gpu, monkeypatch):
    cuda = Namespace(
        is_initialized=lambda: True,
        current_device=lambda: 0,
        current_stream=lambda index: Namespace(cuda_stream=gpu.stream.handle, device_index=index),
    )
    version = Namespace(hip="7.0" if gpu.vendor == "hip" else None)
    module = Namespace(
        Tensor=Tensor, device=TorchDevice, strided="strided", cuda=cuda, version=version
    )
    monkeypatch.setitem(sys.modules, "torch", module)
    return module


def test_a_rocm_build_of_torch_calls_its_gpus_cuda(gpu, torch):
    assert gpu_lease.Pool("cuda:1").device == f"{gpu.vendor}:1"
    assert gpu_lease.Pool(torch.device(type="cuda", index=1)).device == f"{gpu.vendor}:1"
    assert gpu_lease.Pool(torch.device(type="cuda", index=None)).device == gpu.name


def test_a_read_into_a_gpu_tensor_follows_the_current_stream(gpu, torch, file, data):
    lease = gpu.pool().lease(4)
    gpu.kernel(lease.ptr, 4, 0x11, gpu.pause())
    assert gpu.waits(file.read_into, Tensor(lease)).host == 0
    assert bytes(lease) == data[:4]


def test_a_read_into_a_pinned_tensor_follows_the_current_stream(gpu, torch, file):
    tensor = Tensor(gpu.pool(memory="pinned").lease(4))
    tensor.is_cuda, tensor.is_cpu = False, True
    gpu.pause()
    assert gpu.waits(file.read_into, tensor).host == 4


@pytest.mark.parametrize("export", [memoryview, np.from_dlpack])
def test_exported_pinned_memory_outlasts_a_non_blocking_upload(gpu, torch, export):
    pool = gpu.pool(memory="pinned")
    exported = export(pool.lease(4))
    gpu.pause()
    del exported
    assert pool.try_lease(4) is None


class CupyStream:
    def __init__(self, stream):
        self.ptr, self.device_id = stream.handle, 0


class CupyArray:
    """As in CuPy 13, whose DLPack has no versions."""

    device = nullcontext()

    def __init__(self, lease):
        self.__dlpack__ = lambda: lease.__dlpack__()


class CupyDevice:
    id = 0


@pytest.fixture
def cupy(gpu, monkeypatch):
    cuda = Namespace(
        Device=CupyDevice,
        PinnedMemoryPointer=lambda mem, offset: Namespace(mem=mem, ptr=mem.ptr + offset),
        runtime=Namespace(is_hip=gpu.vendor == "hip", CUDARuntimeError=ArithmeticError),
        get_current_stream=lambda index: cuda.current,
        current=CupyStream(gpu.stream),
    )
    module = Namespace(ndarray=CupyArray, cuda=cuda)
    monkeypatch.setitem(sys.modules, "cupy", module)
    yield module
    sys.modules.pop("gpu_lease.cupy", None)


def test_a_cupy_array_is_filled(gpu, cupy, file, data):
    lease = gpu.pool().lease(4)
    file.read_into(CupyArray(lease))
    assert bytes(lease) == data[:4]
    with pytest.raises(TypeError, match="read-only"):
        file.read_into(Namespace(__dlpack__=CupyArray(lease).__dlpack__))


def test_cupys_stream_is_kept_for_as_long_as_the_lease_needs_it(gpu, cupy):
    pool, stream = gpu.pool(), weakref.ref(cupy.cuda.current)
    capsule = pool.lease(4).__dlpack__(stream=gpu.stream.handle)
    cupy.cuda.current = None
    assert stream() is not None
    del capsule
    pool.lease(4).release()
    assert stream() is None


def test_a_pool_is_cupys_pinned_allocator(gpu, cupy):
    from gpu_lease.cupy import PinnedMemoryPool

    assert PinnedMemoryPool().pool.device == gpu.name
    with pytest.raises(ValueError, match="pinned"):
        PinnedMemoryPool(gpu.pool())
    allocator = PinnedMemoryPool(gpu.pool(memory="pinned"))
    pointer = allocator.malloc(100)
    assert (pointer.mem.size, int(pointer.mem)) == (100, pointer.ptr)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="2"):
        allocator.malloc(1)
    del pointer
    assert allocator.n_free_blocks() == 1
    allocator.free_all_blocks()
    assert allocator.pool.stats().reserved == 0

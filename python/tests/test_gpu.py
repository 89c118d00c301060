"""torch and CuPy on a real GPU."""

import gpu_lease
import numpy as np
import pytest
from simulator import LIBRARY

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(LIBRARY), reason="the simulator is in use")]

SIZE = 1 << 20
# About half a second of GPU clock cycles.
STALL = 10**9


@pytest.fixture
def torch(torch):
    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    return torch


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("CuPy has no GPU")
    return cupy


@pytest.mark.parametrize("device", [0, "cuda", "cuda:0"])
def test_a_checkpoint_goes_to_torchs_memory_and_back(torch, path, device):
    from gpu_lease.torch import load_file, save_file

    tensors = {
        "large": torch.rand(3001, 1001, device="cuda").bfloat16(),
        "scalar": torch.tensor(3, device="cuda"),
        "empty": torch.zeros(0, 2, device="cuda"),
        "host": torch.rand(7),
    }
    save_file(tensors, path)
    before = torch.cuda.memory_allocated()
    loaded = load_file(path, device)
    assert torch.cuda.memory_allocated() - before >= tensors["large"].nbytes
    assert all(torch.equal(loaded[name], tensor.cuda()) for name, tensor in tensors.items())
    part = gpu_lease.safe_open(path, "pt", device).get_slice("large")[5:, 100:300]
    assert torch.equal(part, tensors["large"][5:, 100:300])
    del loaded, part
    assert torch.cuda.memory_allocated() == before


def test_io_on_a_tensor_follows_the_current_stream(torch, file, data, tmp_path):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(STALL)
        gpu_lease.File(tmp_path / "out", "w").write_from(tensor.fill_(0x11))
        torch.cuda._sleep(STALL)
        file.read_into(tensor.fill_(0x22))
    torch.cuda.synchronize()
    assert (tmp_path / "out").read_bytes() == b"\x11" * SIZE
    assert tensor.cpu().numpy().tobytes() == data[:SIZE]


@pytest.mark.parametrize("protocol", ["dlpack", "interface", "pinned"])
def test_a_lease_is_not_reused_under_torchs_kernel(torch, protocol):
    memory = "pinned" if protocol == "pinned" else "device"
    pool = gpu_lease.Pool(torch.device("cuda"), memory=memory, budget=SIZE)
    with torch.cuda.stream(torch.cuda.Stream()):
        result = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
        with pool.lease(SIZE) as lease:
            lease.fill(1)
            wrap = torch.as_tensor if protocol == "interface" else torch.from_dlpack
            tensor = wrap(lease, device="cuda") if protocol == "interface" else wrap(lease)
            assert tensor.data_ptr() == lease.ptr
            assert tensor.is_pinned() == (protocol == "pinned")
        torch.cuda._sleep(STALL)
        result.copy_(tensor, non_blocking=True)
        del lease, tensor
        pool.lease(SIZE).fill(2)
    torch.cuda.synchronize()
    assert bool((result == 1).all())


@pytest.mark.parametrize("protocol", ["from_dlpack", "asarray"])
def test_cupy_shares_a_lease(cupy, protocol):
    if protocol == "asarray" and cupy.cuda.runtime.is_hip:
        pytest.skip("CuPy has no array interface on ROCm")
    lease = gpu_lease.Pool(cupy.cuda.Device()).lease(SIZE, zeroed=True).cast("int32")
    with cupy.cuda.Stream(non_blocking=True):
        array = getattr(cupy, protocol)(lease)
        array += 3
    assert array.data.ptr == lease.ptr
    assert (np.frombuffer(bytes(lease), np.int32) == 3).all()


def test_io_on_a_cupy_array_follows_the_current_stream(cupy, file, data, tmp_path):
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.full(SIZE, 0x11, cupy.uint8)
        gpu_lease.File(tmp_path / "out", "w").write_from(array)
        array += 1
        file.read_into(array)
        assert array.get().tobytes() == data[:SIZE]
    assert (tmp_path / "out").read_bytes() == b"\x11" * SIZE


def test_cupy_uploads_through_a_pool(cupy):
    from gpu_lease.cupy import PinnedMemoryPool

    allocator, array = PinnedMemoryPool(), np.arange(SIZE)
    cupy.cuda.set_pinned_memory_allocator(allocator.malloc)
    try:
        assert (cupy.array(array).get() == array).all()
        assert allocator.pool.stats().reserved >= array.nbytes
    finally:
        cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)

import os
import subprocess
import sys
from pathlib import Path

import gpu_lease
import pytest
from gpu_lease import SafetensorError, safe_open

torch = pytest.importorskip("torch")
ours = pytest.importorskip("gpu_lease.torch")

NAMES = """
    bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    float4_e2m1fn_x2
"""
DTYPES = [getattr(torch, name) for name in NAMES.split() if hasattr(torch, name)]


@pytest.fixture
def theirs():
    return pytest.importorskip("safetensors.torch")


@pytest.fixture
def tensors():
    bits = torch.randint(2, (3, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return {str(dtype): bits.clone().view(dtype) for dtype in DTYPES} | {
        "scalar": torch.tensor(2.5),
        "fp8 scalar": torch.tensor(2.5).to(torch.float8_e5m2),
        "empty": torch.zeros(0, 3),
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(*(it.reshape(-1).view(torch.uint8) for it in (found[name], tensor))), (
            name
        )


def test_files_go_both_ways(theirs, tensors, path):
    theirs.save_file(tensors, path)
    assert_same(ours.load_file(path), tensors)
    assert list(ours.load_file(path)) == list(theirs.load_file(path))
    ours.save_file(tensors, path)
    assert_same(theirs.load_file(path), tensors)
    assert_same(ours.load(ours.save(tensors)), tensors)


def test_loaded_tensors_are_ordinary_ones(theirs, tensors, path):
    ours.save_file({"a": torch.ones(2), "b": torch.ones(2)}, path)
    loaded = ours.load_file(path)
    loaded["a"].requires_grad_().square().sum().backward()
    loaded["b"] += 1
    theirs.save_file(loaded, path)
    torch.save(loaded, path.with_suffix(".pt"))
    assert_same(
        torch.load(path.with_suffix(".pt")), {"a": torch.ones(2), "b": torch.full((2,), 2.0)}
    )


@pytest.mark.parametrize("device", ["cpu", "cpu:0", torch.device("cpu"), None, "meta"])
def test_devices_are_named_as_in_torch(path, device):
    ours.save_file({"a": torch.ones(2)}, path)
    assert ours.load_file(path, device)["a"].is_meta == (device == "meta")
    for invalid in "nowhere", -1:
        with pytest.raises(SafetensorError, match="invalid"):
            ours.load_file(path, invalid)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", torch.device("cuda", 1)])
def test_on_a_gpu_torch_allocates_and_its_memory_is_filled(
    cuda, tensors, path, monkeypatch, device
):
    def empty(shape, dtype, device):
        size = torch.Size(shape).numel() * dtype.itemsize
        return gpu_lease.Pool(device, budget=4096).lease(size).cast(dtype, shape)

    ours.save_file(tensors, path)
    monkeypatch.setattr(torch, "empty", empty)
    for name, lease in ours.load_file(path, device).items():
        assert lease.device == ("cuda:0" if device == "cuda" else "cuda:1")
        assert (f"torch.{lease.dtype}", lease.shape) == (
            str(tensors[name].dtype),
            tensors[name].shape,
        )
        assert bytes(lease) == bytes(tensors[name].reshape(-1).view(torch.uint8).tolist())


def test_slices_equal_theirs(theirs, path):
    theirs.save_file({"x": torch.rand(4, 5, 6).bfloat16()}, path)
    part, reference = (it(path, "pt").get_slice("x") for it in (safe_open, theirs.safe_open))
    for key in 1, (0, 1, 2), (..., slice(1, 99, 2)), (None, -1), [0, 2], torch.tensor(1):
        torch.testing.assert_close(part[key], reference[key], rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch has no fp4")
def test_fp4_is_sliced_by_elements_and_seen_as_pairs(path):
    pairs = torch.arange(8, dtype=torch.uint8).reshape(2, 4)
    ours.save_file({"x": pairs.view(torch.float4_e2m1fn_x2)}, path)
    part = safe_open(path, "pt").get_slice("x")
    assert (part.get_shape(), part[...].shape) == ([2, 8], (2, 4))
    assert torch.equal(part[:, 4:8].view(torch.uint8), pairs[:, 2:])
    with pytest.raises(SafetensorError, match="split a byte"):
        part[:, 1:4]


def test_a_save_has_the_values_of_lazy_views_and_parameters(path):
    number = torch.tensor([1 + 2j])
    tensors = {
        "conj": number.conj(),
        "neg": number.clone().conj().imag,
        "parameter": torch.nn.Parameter(torch.ones(2)),
    }
    ours.save_file(tensors, path)
    found = {name: it.tolist() for name, it in ours.load_file(path).items()}
    assert found == {"conj": [1 - 2j], "neg": [-2], "parameter": [1, 1]}


def test_a_save_refuses_what_safetensors_refuses(theirs, path):
    whole = torch.zeros(4, 4)
    for module in ours, theirs:
        module.save_file({"top": whole[:2], "bottom": whole[2:]}, path)
        for tensors, error in [
            ({"a": whole, "b": whole[1]}, RuntimeError),
            ({"a": whole.T}, ValueError),
            ({"a": whole.to_sparse()}, ValueError),
            ({"a": [1]}, ValueError),
            ([whole], ValueError),
        ]:
            with pytest.raises(error):
                module.save_file(tensors, path)


def tied_model():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    return model


def test_tied_weights_are_saved_once_and_loaded_back(theirs, path):
    for saver, loader in (ours, theirs), (theirs, ours):
        saved, loaded = tied_model(), tied_model()
        saver.save_model(saved, str(path))
        assert safe_open(path, "pt").metadata() == {"1.weight": "0.weight"}
        assert loader.load_model(loaded, path) == (set(), [])
        assert_same(loaded.state_dict(), saved.state_dict())
    ours.save_file({"1.weight": torch.ones(2, 2), "extra": torch.ones(1)}, path)
    assert ours.load_model(loaded, path, strict=False) == theirs.load_model(loaded, path, False)
    with pytest.raises(RuntimeError, match="extra"):
        ours.load_model(loaded, path)


@pytest.mark.parametrize(
    "export", [torch.from_dlpack, lambda it: torch.frombuffer(it, dtype=torch.uint8)]
)
def test_a_tensor_shares_a_lease_and_outlives_with(host, export):
    with host.lease(4) as lease:
        tensor = export(lease)
        assert tensor.data_ptr() == lease.ptr
    assert host.try_lease(1) is None
    del tensor
    assert host.try_lease(1) is not None


@pytest.mark.skipif(
    torch.__version__ < "2.9", reason="this torch's DLPack lacks fp8, fp4 and flags"
)
def test_torch_takes_every_dtype_and_ignores_the_read_only_flag(host):
    for dtype in DTYPES:
        tensor = torch.from_dlpack(host.lease(48).cast(dtype, (3, -1)))
        assert (tensor.dtype, tensor.shape) == (dtype, (3, 16 // dtype.itemsize))
        del tensor
    view = host.lease(1).freeze()
    assert torch.from_dlpack(view).data_ptr() == view.ptr


def test_torch_takes_pinned_memory_as_the_cpus(cuda):
    assert torch.from_dlpack(cuda.pool(memory="pinned").lease(4)).is_cpu


def test_tensors_are_filled_and_written(tensors, file, data, tmp_path):
    for tensor in [*tensors.values(), torch.zeros(4, 4)[1:3], torch.nn.Parameter(torch.ones(2))]:
        file.read_into(tensor, 3)
        gpu_lease.File(tmp_path / "out", "w").write_from(tensor)
        found = bytes(tensor.detach().reshape(-1).view(torch.uint8).tolist())
        assert found == (tmp_path / "out").read_bytes() == data[3 : 3 + tensor.nbytes]


def test_autograd_notices_a_read(file):
    weight = torch.ones(2, requires_grad=True)
    loss = weight.square().sum()
    file.read_into(weight)
    with pytest.raises(RuntimeError, match="modified"):
        loss.backward()


def test_tensors_whose_bytes_are_not_their_values_are_refused(file):
    number, freed = torch.tensor([1 + 2j]), torch.zeros(8)[4:]
    freed.untyped_storage().resize_(0)
    matrix = torch.zeros(2, 3)
    for tensor in [
        *(number.conj(), number.conj().imag, matrix.T, torch.zeros(1).expand(4)),
        *(matrix.to_sparse(), matrix.to("meta"), freed),
    ]:
        with pytest.raises(ValueError):
            file.read_into(tensor)


class Rows(torch.utils.data.Dataset):
    """Reads through what the parent opened, and through a pool of the worker's own."""

    def __init__(self, path, file):
        self.checkpoint, self.path, self.file = safe_open(path, "pt"), path, file

    def __len__(self):
        return 6

    def __getitem__(self, row):
        lease = gpu_lease.Pool("cpu").lease(2 << 20)
        self.file.read_into(lease, row)
        whole = ours.load_file(self.path)["rows"]
        return self.checkpoint.get_slice("rows")[row], whole[row], torch.from_dlpack(lease)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers_read_after_the_parent_has(path, file, data):
    rows = torch.rand(6, 200_000)
    ours.save_file({"rows": rows, "other": rows + 1}, path)
    dataset = Rows(path, file)
    assert torch.equal(dataset[0][0], rows[0])
    settings = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    items = list(torch.utils.data.DataLoader(dataset, batch_size=None, **settings))
    assert len(items) == 6
    for row, (part, whole, raw) in enumerate(items):
        assert torch.equal(part, rows[row]) and torch.equal(whole, rows[row])
        assert raw.numpy().tobytes() == data[row : row + (2 << 20)]


def test_two_ranks_each_load_their_slice(path):
    ours.save_file({"weight": torch.rand(8, 5), "bias": torch.rand(8)}, path)
    example = Path(__file__).parents[1] / "examples" / "tensor_parallel.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [*launcher, *loopback, example, path]
    output = subprocess.check_output(command, env=environment, text=True, timeout=240)
    for line in "rank 0 holds 96 bytes", "rank 1 holds 128 bytes", "2 ranks agree":
        assert line in output

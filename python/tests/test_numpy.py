import inspect
import json
import pickle
import struct
import sys
from types import SimpleNamespace

import gpu_lease
import gpu_lease.numpy as ours
import numpy as np
import pytest
from gpu_lease import Checkpoint, SafetensorError, safe_open

CUBE = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


@pytest.fixture
def theirs():
    return pytest.importorskip("safetensors.numpy")


@pytest.fixture
def arrays():
    dtypes = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
    return {dtype: np.arange(21).reshape(3, 7).astype(dtype) for dtype in dtypes} | {
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), np.int32),
        "größe": np.arange(600_000, dtype=np.int32),
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def write_by_hand(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_their_files_load_as_they_do_there(theirs, arrays, path):
    theirs.save_file(arrays, path, {"format": "np"})
    found, expected = ours.load_file(path), theirs.load_file(path)
    assert_same(found, expected)
    assert list(found) == list(expected)
    assert all(it.flags.writeable and it.flags.aligned for it in found.values())
    with safe_open(path, "np") as file, theirs.safe_open(path, "np") as reference:
        for method in "keys", "offset_keys", "metadata":
            assert getattr(file, method)() == getattr(reference, method)()
        assert_same({name: file.get_tensor(name) for name in arrays}, expected)
        for name in arrays:
            part, same = file.get_slice(name), reference.get_slice(name)
            assert (part.get_shape(), part.get_dtype()) == (same.get_shape(), same.get_dtype())


def test_our_files_load_there(theirs, arrays, path):
    ours.save_file(arrays, path, metadata={"a": "b"})
    assert_same(theirs.load_file(path), arrays)
    assert theirs.safe_open(path, "np").metadata() == {"a": "b"}
    assert_same(theirs.load(ours.save(arrays)), arrays)
    assert_same(ours.load(theirs.save(arrays)), arrays)
    assert theirs.load(ours.save({})) == ours.load(theirs.save({})) == {}


@pytest.mark.parametrize("module", ["numpy", "torch"])
def test_functions_take_the_same_arguments(module):
    ours, theirs = (pytest.importorskip(f"{it}.{module}") for it in ("gpu_lease", "safetensors"))

    def parameters(function):
        return [
            (it.name, it.kind, it.default) for it in inspect.signature(function).parameters.values()
        ]

    for name in ours.__all__:
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name))


def test_values_are_saved_whatever_their_layout_and_byte_order(path):
    arrays = {"t": CUBE.T, "step": CUBE[::2, ::-1], "big": CUBE.astype(">f4"), "0": np.float32(1)}
    ours.save_file(arrays, path)
    assert_same(ours.load_file(path), {name: np.asarray(it, "<f4") for name, it in arrays.items()})


def test_bfloat16_and_fp8_come_from_ml_dtypes(path, monkeypatch):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    arrays = {"b": CUBE.astype(ml_dtypes.bfloat16), "f": CUBE.astype(ml_dtypes.float8_e4m3fn)}
    ours.save_file(arrays, path)
    assert_same(ours.load_file(path), arrays)
    (lease,) = Checkpoint.load([Checkpoint(path).tensor("b")])
    assert np.asarray(lease).dtype == ml_dtypes.bfloat16
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(TypeError, match="install ml_dtypes"):
        np.asarray(lease)


S = np.s_


@pytest.mark.parametrize(
    "key",
    [
        *(0, -1, np.int64(2), (), ..., S[1, 2, 3], S[..., 1], S[1, ..., ::4], S[:, 1:99], S[-3:-1]),
        *(S[::3, 1::2, 2:5], S[2:1], S[9:], S[0, 4:4], S[::-1], S[None, 1], [0, 2], True),
        *(S[[0, 1], :, [2, 3]], np.array([1])),
    ],
    ids=repr,
)
def test_a_slice_is_what_indexing_the_tensor_gives(path, key):
    ours.save_file({"cube": CUBE}, path)
    with safe_open(path, "np") as file:
        part = file.get_slice("cube")
    assert isinstance(part[key], np.ndarray)
    np.testing.assert_array_equal(part[key], CUBE[key], strict=True)


def test_a_slice_reads_only_its_own_bytes(path):
    ours.save_file({"cube": CUBE}, path)
    part = safe_open(path, "np").get_slice("cube")
    gpu_lease.File(path, "r+").truncate(path.stat().st_size - 1)
    np.testing.assert_array_equal(part[:, :, :5], CUBE[:, :, :5])
    with pytest.raises(EOFError):
        part[...]


@pytest.mark.parametrize("key", [4, -5, (0, 0, 0, 0)])
def test_a_bad_index_is_either_librarys_error(path, key):
    ours.save_file({"cube": CUBE}, path)
    with pytest.raises(IndexError) as raised:
        safe_open(path, "np").get_slice("cube")[key]
    assert isinstance(raised.value, SafetensorError)


def test_errors_have_the_types_that_safetensors_raises(path):
    with pytest.raises(FileNotFoundError):
        ours.load_file(path)
    ours.save_file({"cube": CUBE}, path)
    with safe_open(path, "np") as closed:
        pass
    for mistake in [
        closed.keys,
        lambda: safe_open(path, "np").get_tensor("missing"),
        lambda: safe_open(path, "np").get_slice("missing"),
        lambda: safe_open(path, "caffe"),
        lambda: safe_open(path, "np", device="cuda"),
        lambda: ours.load_file(path, backend="aio"),
        lambda: ours.load(path.read_bytes()[:-1]),
        lambda: ours.load(b"abc"),
        lambda: ours.save_file({"c": np.zeros(1, np.complex128)}, path),
        lambda: ours.save_file({"__metadata__": CUBE}, path),
        lambda: ours.save_file({}, path / "inside"),
    ]:
        with pytest.raises(SafetensorError) as raised:
            mistake()
        assert type(pickle.loads(pickle.dumps(raised.value))) is raised.type
    with pytest.raises(TypeError):
        ours.save_file({}, path, {"step": 1})
    assert_same(ours.load_file(path), {"cube": CUBE})


@pytest.mark.parametrize(
    ("dtype", "shape", "size"), [("F4", [2, 3], 3), ("F6_E2M3", [4], 3), ("U8", [0, 2**63], 0)]
)
def test_a_tensor_that_no_array_can_hold_is_an_error(path, dtype, shape, size):
    write_by_hand(
        path, {"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}, bytes(size)
    )
    with pytest.raises(SafetensorError, match='"x"'):
        ours.load_file(path)


def test_a_sharded_folder_loads(tmp_path):
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for name, shard in shards.items():
        ours.save_file({name: CUBE + ord(name)}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_same(ours.load_file(tmp_path), {name: CUBE + ord(name) for name in shards})


def test_other_frameworks_convert_from_numpy(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", SimpleNamespace(convert_to_tensor=np.sum))
    ours.save_file({"cube": CUBE}, path)
    assert safe_open(path, "tf").get_tensor("cube") == CUBE.sum()


def test_a_checkpoint_loads_into_a_pool_or_into_arrays(pool, path):
    ours.save_file({"cube": CUBE}, path)
    half = Checkpoint(path).tensor("cube").shard(1, 1, 2)
    assert (half.name, half.dtype, half.shape, half.nbytes) == ("cube", "F32", (4, 2, 6), 192)
    (lease,) = Checkpoint.load([half], pool)
    assert (lease.device, lease.dtype, lease.shape) == (pool.device, "float32", half.shape)
    array = np.empty(half.shape, np.float32)
    Checkpoint.load_into([half], [array])
    assert bytes(lease) == array.tobytes() == CUBE[:, 3:].tobytes()
    with pytest.raises(ValueError):
        Checkpoint.load_into([half], [array[1:]])

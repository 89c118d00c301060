import array
import asyncio
import ctypes
import errno
import os
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from gpu_lease import Batch, File, Pool


@pytest.mark.parametrize(("offset", "size"), [(0, 0), (4097, 1000), (3, 3 << 20)])
def test_reads_and_writes_move_exactly_their_range(pool, file, data, tmp_path, offset, size):
    lease = pool.lease(size + 2)
    lease.fill(0xEE)
    assert file.read_into(lease[1:-1], offset).nbytes == size
    assert bytes(lease) == b"\xee" + data[offset : offset + size] + b"\xee"
    with File(tmp_path / "copy", "wb") as copy:
        copy.write_from(b"head")
        copy.write_from(lease.freeze()[1:-1])
        copy.sync()
        assert copy.size() == copy.tell() == 4 + size
    assert (tmp_path / "copy").read_bytes() == b"head" + data[offset : offset + size]


@pytest.mark.parametrize("route", ["direct", "staged"])
def test_the_report_names_the_route(gpu, file, route):
    report = File(file.name, route=route).read_into(gpu.pool(budget=1 << 20).lease(1 << 20))
    assert (report.route, getattr(report, route), report.host) == (route, 1 << 20, 0)
    assert ("the staged route was chosen" in report.reasons) == (route == "staged")


def test_the_position_moves_only_on_success(file, data):
    buffer = bytearray(4)
    assert file.seek(-6, os.SEEK_END) == len(data) - 6
    file.read_into(buffer)
    with pytest.raises(EOFError, match="after 2 bytes"):
        file.read_into(bytearray(3))
    assert (buffer, file.seek(0, os.SEEK_CUR)) == (data[-6:-2], len(data) - 2)
    with pytest.raises(ValueError):
        file.seek(-1)


def test_system_errors_are_the_built_in_ones(tmp_path, file):
    with pytest.raises(FileNotFoundError) as missing:
        File(tmp_path / "missing")
    assert missing.value.filename == str(tmp_path / "missing")
    with pytest.raises(IsADirectoryError):
        File(tmp_path)
    with pytest.raises(OSError) as read_only:
        file.write_from(b"x")
    assert read_only.value.errno == errno.EBADF
    file.close()
    with pytest.raises(ValueError, match="closed"):
        file.read_into(bytearray(1))


def test_modes(tmp_path):
    path = tmp_path / "log"
    File(path, "w").write_from(b"onetwo")
    with pytest.raises(ValueError, match="mode"):
        File(path, "a")
    File(path, "r+").write_from(b"O")
    assert path.read_bytes() == b"Onetwo"
    File(path, "r+").truncate(2)
    File(path, "r+").allocate(3)
    assert path.read_bytes() == b"On\0"
    assert File(path, "w").size() == 0
    with pytest.raises(ValueError):
        File(path, "rt")


def test_a_batch_gathers_and_scatters(pool, file, data, tmp_path):
    lease, other = pool.lease(9), np.zeros(4, np.uint8)
    batch = Batch()
    batch.add(file, 1, 2, stride=100, count=3)
    batch.extend(file, np.array([5000, 70]), [1, 2], at=6)
    batch.extend(file, range(0, 20, 10), 2, buffer=1)
    assert (len(batch), batch.read([lease, other]).nbytes) == (5, 13)
    assert bytes(lease) == data[1:3] + data[101:103] + data[201:203] + data[5000:5001] + data[70:72]
    assert bytes(other) == data[0:2] + data[10:12]

    batch = Batch()
    batch.add(File(tmp_path / "out", "w"), 0, 1, stride=2, count=2)
    batch.write(b"ab")
    assert (tmp_path / "out").read_bytes() == b"a\0b"
    batch.write_async(b"cd").wait()
    assert (tmp_path / "out").read_bytes() == b"c\0d"


def test_items_of_a_batch_fail_by_themselves(file, data):
    batch, buffer = Batch(), bytearray(4)
    batch.extend(file, [len(data), 0], 2)
    with pytest.raises(EOFError):
        batch.read(buffer)
    for report in batch.read(buffer, check=False), batch.read_async(buffer).wait(check=False):
        assert {item: type(error) for item, error in report.errors.items()} == {0: EOFError}
    assert buffer[2:] == data[:2]
    with pytest.raises(ValueError):
        batch.extend(file, [0, 1], [1])


def test_threads_fill_disjoint_slices_of_one_lease(pool, file, data):
    lease, size = pool.lease(3 << 20), 1 << 18
    with ThreadPoolExecutor(4) as threads:
        starts = range(0, len(lease), size)
        list(threads.map(lambda at: file.read_into(lease[at : at + size], at), starts))
    assert bytes(lease) == data[: 3 << 20]


def test_a_lease_that_is_being_filled_refuses_other_threads(gpu, file, data):
    pool = gpu.pool()
    lease = pool.lease(8)
    other = lease[4:]
    lease.use_on(gpu.pause())
    reading = gpu.blocked(file.read_into, lease)
    for use in other.tobytes, other.__dlpack__, lease.freeze, lambda: file.read_into(other, 0):
        with pytest.raises(BufferError):
            use()
    lease.release()
    file.close()
    gpu.resume()
    assert (reading.result().nbytes, bytes(other)) == (8, data[4:8])


def test_a_write_follows_the_leases_queued_work(gpu, tmp_path):
    lease = gpu.pool().lease(4)
    gpu.kernel(lease.use_on(gpu.pause()), 4, 0x11)
    gpu.waits(File(tmp_path / "out", "w").write_from, lease)
    assert (tmp_path / "out").read_bytes() == b"\x11" * 4


def test_a_transfer_holds_its_lease_and_follows_its_streams(gpu, file, data):
    lease = gpu.pool().lease(4)
    lease.fill(7, stream=gpu.pause())
    transfer = file.read_async(lease, 1)
    with pytest.raises(TimeoutError):
        transfer.wait(0.05)
    with pytest.raises(BufferError):
        lease.tobytes()
    assert not transfer.done()
    other_waiter = gpu.blocked(transfer.wait)
    assert gpu.waits(transfer.wait).nbytes == other_waiter.result().nbytes == 4
    assert (transfer.done(), transfer.bytes_done, bytes(lease)) == (True, 4, data[1:5])


def test_a_cancelled_transfer_gives_its_buffer_back(gpu, file):
    buffer = gpu.pool(memory="pinned").lease(4, zeroed=True)
    transfer = file.read_async(buffer, 0, stream=gpu.pause())
    transfer.cancel()
    with pytest.raises(CancelledError):
        transfer.wait()
    assert bytes(buffer) == bytes(4)


def test_an_abandoned_transfer_gives_its_memory_back(pool, file):
    file.read_async(pool.lease(3 << 20), 0)
    assert len(pool.lease(16 << 20, timeout=60)) == 16 << 20


def test_a_buffer_cannot_be_resized_under_a_transfer(cuda, file):
    buffer = bytearray(4)
    transfer = file.read_async(buffer, 0, stream=cuda.pause())
    with pytest.raises(BufferError):
        buffer.clear()
    cuda.waits(transfer.wait)
    buffer.clear()


def test_transfers_can_be_awaited(file, data):
    buffers = [bytearray(4) for _ in range(3)]

    async def read_all():
        await asyncio.gather(*(file.read_async(it, 4 * n) for n, it in enumerate(buffers)))

    asyncio.run(read_all())
    assert b"".join(buffers) == data[:12]


def test_a_cancelled_await_ends_only_after_its_transfer(tmp_path):
    sparse = File(tmp_path / "sparse", "w")
    sparse.truncate(256 << 20)

    async def give_up():
        transfer = sparse.read_async(np.empty(256 << 20, np.uint8), 0)
        task = asyncio.ensure_future(transfer)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return transfer.done()

    assert asyncio.run(give_up())


class OddlyNamed(ctypes.Structure):
    _fields_ = (("a:b", ctypes.c_long), ("object", ctypes.py_object))


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize(
    "buffer",
    [
        np.zeros((2, 3), ">f4"),
        np.zeros((), np.int64),
        np.zeros((0, 3)),
        np.zeros(2, "datetime64[s]"),
        np.zeros((), "datetime64[s]"),
        ctypes.c_double(),
        np.zeros(2, [("Offset", "u2"), ("b", "f4")]),
        np.zeros((4, 2), np.uint8)[1:3],
        array.array("i", [0, 0]),
    ],
    ids=repr,
)
def test_any_contiguous_array_is_filled_and_written(file, data, tmp_path, buffer):
    size = file.read_into(buffer, 1).nbytes
    File(tmp_path / "out", "w").write_from(buffer)
    filled = buffer.tobytes() if hasattr(buffer, "tobytes") else bytes(buffer)
    assert filled == (tmp_path / "out").read_bytes() == data[1 : 1 + size]


def test_an_array_with_only_dlpack_is_filled(file, data):
    buffer = np.zeros(6, np.uint8)
    file.read_into(OnlyDlpack(buffer[2:]))
    assert bytes(buffer) == bytes(2) + data[:4]


@pytest.mark.parametrize(
    ("buffer", "error"),
    [
        (b"abcd", TypeError),
        (np.frombuffer(b"abcd", np.uint8), TypeError),
        (OnlyDlpack(np.frombuffer(b"abcd", np.uint8)), TypeError),
        (Pool("cpu").lease(4).freeze(), TypeError),
        (np.array([None]), TypeError),
        (memoryview(np.array([None])), TypeError),
        (OddlyNamed(), TypeError),
        ("text", TypeError),
        ((None, 4096, 8, None), TypeError),
        (np.zeros((2, 3)).T, ValueError),
        (np.zeros(4, "datetime64[s]")[::2], ValueError),
        (memoryview(np.zeros(1, [("a", "u1"), ("b", "O")])), TypeError),
        (OnlyDlpack(np.zeros(4)[::2]), ValueError),
        (memoryview(bytearray(4))[::-1], ValueError),
    ],
)
def test_unfit_destinations_are_refused(file, buffer, error):
    with pytest.raises(error):
        file.read_into(buffer)
    assert file.tell() == 0


def test_another_librarys_gpu_array_is_read_after_its_queued_work(gpu, tmp_path):
    lease = gpu.pool().lease(4)
    gpu.kernel(lease.use_on(gpu.pause()), 4, 0x11)
    gpu.waits(File(tmp_path / "out", "w").write_from, OnlyDlpack(lease))
    assert (tmp_path / "out").read_bytes() == b"\x11" * 4

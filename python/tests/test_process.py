"""Import, exit, fork, signals and the process's memory."""

import math
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import gpu_lease
import gpu_lease.numpy
import numpy as np
import pytest
from gpu_lease import Checkpoint
from simulator import VARIABLES


def run(script, *arguments, environment=None):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    settings = {"env": environment, "cwd": Path(__file__).parent, "timeout": 120}
    result = subprocess.run(command, capture_output=True, text=True, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_importing_needs_no_framework_and_no_gpu_library():
    script = """
        import sys
        before = set(sys.modules)
        import gpu_lease
        print(*(name for name in set(sys.modules) - before if "gpu_lease" not in name))
    """
    environment = os.environ | dict.fromkeys(VARIABLES, "/nowhere")
    assert set(run(script, environment=environment).split()) <= {"__future__"}


def test_the_interpreter_exits_with_work_in_flight(cuda, file):
    script = """
        import sys, threading, numpy, gpu_lease, simulator
        gpu, file = simulator.Gpu("cuda"), gpu_lease.File(sys.argv[1])
        pool = gpu.pool(budget=8192)
        capsule = pool.lease(4).__dlpack__(stream=gpu.stream.handle)
        array = numpy.from_dlpack(gpu_lease.Pool("cpu").lease(4))
        stalled = file.read_async(bytearray(4), 0, stream=gpu.pause())
        def read():
            while True:
                file.read_async(numpy.empty(3 << 20, "u1"), 0)
                file.read_into(bytearray(3 << 20), 0)
        threading.Thread(target=read, daemon=True).start()
        threading.Thread(target=lambda: pool.lease(8192, timeout=99), daemon=True).start()
        file.read_into(bytearray(3 << 20), 0)
        gpu.resume()
    """
    run(script, file.name)


def test_a_forked_child_keeps_host_bytes_and_files_and_is_refused_the_rest(cuda, file):
    script = """
        import os, sys, warnings, pytest, gpu_lease
        warnings.simplefilter("ignore")
        file, pool = gpu_lease.File(sys.argv[1]), gpu_lease.Pool("cpu")
        lease, pinned = pool.lease(2 << 20), gpu_lease.Pool("cuda", memory="pinned").lease(4)
        file.read_into(lease, 0)
        transfer = file.read_async(bytearray(4), 0)
        if os.fork() == 0:
            for call in lambda: pool.lease(1), lambda: memoryview(pinned), transfer.wait:
                pytest.raises(gpu_lease.Error, call).match("forked")
            for start in file.read_async, file.write_async:
                pytest.raises(gpu_lease.Error, start, pinned, 0).match("forked")
            own = gpu_lease.Pool("cpu").lease(2 << 20)
            file.read_into(own, 0)
            sys.exit(bytes(own) != bytes(lease))
        print(os.wait()[1], transfer.wait().nbytes)
    """
    assert run(script, file.name) == "0 4\n"


def interrupted(call, then=lambda: None):
    """Presses Ctrl-C during a call that cannot end before `then`."""

    def press():
        time.sleep(0.3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        then()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=press)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        call()
    thread.join()
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_a_wait_for_a_lease(host):
    with host.lease(1):
        interrupted(lambda: host.lease(1, timeout=math.inf))
        interrupted(lambda: host.lease_many([1], timeout=math.inf))
    assert host.try_lease(1) is not None


def test_ctrl_c_ends_a_wait_for_the_gpu(cuda, file):
    pool = cuda.pool()
    pool.lease(1).use_on(cuda.pause())
    interrupted(lambda: pool.lease(1))
    interrupted(file.read_async(bytearray(1), 0, stream=cuda.stream).wait)
    cuda.resume()
    assert len(pool.lease(1, timeout=60)) == 1


@pytest.mark.parametrize("call", ["load", "read"])
def test_ctrl_c_stops_a_long_load(cuda, path, call):
    size = 256 << 20
    header = b'{"x":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (size, size)
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)
    lease = gpu_lease.Pool("cpu").lease(size)
    lease[-1:].fill(1)
    lease.use_on(cuda.pause(cuda.legacy()))
    if call == "load":
        interrupted(lambda: Checkpoint.load_into(Checkpoint(path).tensors(), [lease]), cuda.resume)
    else:
        interrupted(lambda: gpu_lease.File(path).read_into(lease, 8), cuda.resume)
    assert bytes(lease[-1:]) == b"\1"


def test_ctrl_c_during_a_save_leaves_the_old_file(cuda, path):
    path.write_bytes(b"old")
    lease = cuda.pool().lease(4)
    lease.use_on(cuda.pause())
    interrupted(
        lambda: gpu_lease._native.save(path, [("x", "uint8", [4])], [lease], None), cuda.resume
    )
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


MEASURE = """
    import importlib, sys, gpu_lease
    def resident():
        return int(open("/proc/self/smaps_rollup").read().split("Anonymous:")[1].split()[0]) >> 10
    path, framework, how = sys.argv[1:]
    load_file = importlib.import_module(f"gpu_lease.{framework}").load_file
    file, start = gpu_lease.safe_open(path, framework), resident()
    one_by_one = lambda: {name: file.get_tensor(name) for name in file.keys()}
    tensors = load_file(path) if how == "at once" else one_by_one()
    print(resident() - start)
    kept = list(tensors.values())[::16]
    del tensors
    print(resident() - start)
    assert all(bool((it == 1).all()) for it in kept)
    del kept
    print(resident() - start)
"""


@pytest.mark.parametrize("how", ["at once", "one by one"])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_deleting_tensors_gives_their_memory_back(path, framework, how):
    pytest.importorskip(framework)
    gpu_lease.numpy.save_file({f"{n:02}": np.ones(3 << 20, np.uint8) for n in range(48)}, path)
    loaded, a_few_kept, none_kept = map(int, run(MEASURE, path, framework, how).split())
    assert 144 <= loaded < 160 and 9 <= a_few_kept < 25 and none_kept < 12


def test_tiny_tensors_take_little_memory(path):
    gpu_lease.numpy.save_file({f"{n}": np.ones(16, np.uint8) for n in range(5000)}, path)
    assert int(run(MEASURE, path, "numpy", "one by one").split()[0]) < 10

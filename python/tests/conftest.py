import os
import random

import gpu_lease
import pytest
from simulator import LIBRARY, VARIABLES, Gpu

if LIBRARY:
    os.environ.update(dict.fromkeys(VARIABLES, LIBRARY))


@pytest.fixture(params=["cuda", "hip"])
def gpu(request):
    """A simulated GPU of each vendor."""
    with Gpu(request.param) as gpu:
        yield gpu


@pytest.fixture
def cuda():
    with Gpu("cuda") as gpu:
        yield gpu


@pytest.fixture(params=["cpu host", "cuda:0 device", "hip:1 device", "cuda:0 pinned"])
def pool(request):
    """A pool of each kind of memory."""
    device, memory = request.param.split()
    if device != "cpu" and not LIBRARY:
        pytest.skip("needs the simulator")
    return gpu_lease.Pool(device, memory=memory, budget=16 << 20)


@pytest.fixture
def host():
    """A host pool with room for one lease of 4 KiB."""
    return gpu_lease.Pool("cpu", budget=4096)


@pytest.fixture(scope="session")
def data():
    return random.Random(0).randbytes((3 << 20) + 5)


@pytest.fixture
def file(tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    with gpu_lease.File(tmp_path / "data") as file:
        yield file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")

"""What the native module asks about other libraries' objects.

A framework is looked for only among the imported modules: nobody can hold its arrays otherwise.
"""

from __future__ import annotations

import sys

# Importing `typing` would take longer than a first read.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable
    from typing import Any

    from gpu_lease._native import Report, Span, Transfer

    Streams = dict[Hashable, tuple[str, Any]]

HOLDS_OBJECTS = "the array holds Python objects, not plain bytes"


def torch_gpu(ordinal: int) -> str:
    """Our name for one of torch's GPUs, which a ROCm build calls `cuda` too."""
    return f"{'hip' if sys.modules['torch'].version.hip else 'cuda'}:{ordinal}"


def device_name(device: Any) -> str:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if device is None:
        return "auto"
    if torch and isinstance(device, torch.device):
        if device.type != "cuda":
            return str(device.type)
        return torch_gpu(torch.cuda.current_device() if device.index is None else device.index)
    if cupy and isinstance(device, cupy.cuda.Device):
        return f"{'hip' if cupy.cuda.runtime.is_hip else 'cuda'}:{device.id}"
    if isinstance(device, str):
        on_rocm = torch and torch.version.hip and device.startswith("cuda")
        return f"hip{device.removeprefix('cuda')}" if on_rocm else device
    from operator import index

    return f"gpu:{index(device)}"


def current_streams(ordinal: int) -> list[Any]:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    streams = [cupy.cuda.get_current_stream(ordinal)] if cupy else []
    if torch and torch.cuda.is_initialized():
        streams.append(torch.cuda.current_stream(ordinal))
    return streams


def stream_owner(handle: int, ordinal: int) -> Any:
    """DLPack passes a bare handle, and CuPy, unlike torch, destroys a stream with its object."""
    cupy = sys.modules.get("cupy")
    current = cupy.cuda.get_current_stream(ordinal) if cupy else None
    return current if current is not None and current.ptr == handle else handle


def locate(array: Any, writable: bool, streams: Streams) -> Any:
    """A memoryview, a DLPack capsule, or a tuple of owner, address, size and GPU.

    The streams that may have work on the array are added to `streams`.
    """
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(array, torch.Tensor):
        return _locate_tensor(torch, array, writable, streams)
    if numpy and isinstance(array, numpy.ndarray):
        if array.dtype.hasobject:
            raise TypeError(HOLDS_OBJECTS)
        try:
            return memoryview(array)
        except ValueError:
            # The buffer protocol has no format for dates or for bfloat16.
            return memoryview(numpy.asarray(array).view(f"V{array.itemsize}"))
    if hasattr(array, "__dlpack__"):
        return _capsule(array, writable)
    try:
        view = memoryview(array)
    except TypeError:
        kind = type(array).__name__
        raise TypeError(f"expected a lease, an array or a bytes-like object, not {kind}") from None
    # The names of a structure's fields stand between colons, and in ctypes they may hold more.
    if "O" in "".join(view.format.split(":")[::2]) or "<O:" in view.format:
        raise TypeError(HOLDS_OBJECTS)
    return view


def _locate_tensor(torch: Any, tensor: Any, writable: bool, streams: Streams) -> Any:
    on_gpu = tensor.is_cuda
    if not (on_gpu or tensor.is_cpu):
        raise ValueError(f"a tensor on {tensor.device} has no memory that can be reached")
    if tensor.layout != torch.strided or tensor.is_nested or not tensor.is_contiguous():
        raise ValueError("the tensor is not contiguous in row-major order")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor's bytes are not its values: use resolve_conj or resolve_neg")
    # The storage, because `set_` would free it under the tensor. It may also be a wrapper
    # subclass's stand-in, or have been resized to nothing.
    storage, address, size = tensor.untyped_storage(), tensor.data_ptr(), tensor.nbytes
    start = storage.data_ptr()
    if size and not 0 < start <= address <= start + storage.nbytes() - size:
        raise ValueError("the tensor has no memory of its own")
    if writable and not tensor.is_inference():
        # Autograd then notices if it had saved the old values.
        torch.autograd.graph.increment_version(tensor)

    gpu = None
    # A pinned tensor may be one end of a copy that is still queued.
    if on_gpu or (torch.cuda.is_initialized() and tensor.is_pinned()):
        ordinal = tensor.get_device() if on_gpu else torch.cuda.current_device()
        if ordinal not in streams:
            streams[ordinal] = torch_gpu(ordinal), torch.cuda.current_stream(ordinal)
        gpu = streams[ordinal][0] if on_gpu else None
    return storage, address, size, gpu


def _capsule(array: Any, writable: bool) -> Any:
    """With no stream given, the producer makes the legacy default stream wait for its work."""
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        with array.device:
            return array.__dlpack__()
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__()
    if writable and "versioned" not in repr(capsule):
        raise TypeError("the destination may be read-only: its DLPack is too old to say")
    return capsule


def numpy_dtype(name: str) -> Any:
    import numpy

    if name.startswith(("bfloat", "float8")):
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError(f"NumPy has no {name}: install ml_dtypes") from None
        return numpy.dtype(getattr(ml_dtypes, name))
    return numpy.dtype(name)


def as_numpy(span: Span, dtype: Any, copy: bool | None) -> Any:
    import numpy

    raw = memoryview(span.cast("uint8"))
    array = numpy.frombuffer(raw, numpy_dtype(span.dtype)).reshape(span.shape)
    return numpy.array(array, dtype, copy=copy) if copy is not None else numpy.asarray(array, dtype)


async def finish(transfer: Transfer) -> Report:
    import asyncio

    try:
        return await asyncio.to_thread(transfer.wait)
    except asyncio.CancelledError:
        transfer.cancel()
        # Only the steps in flight are left. After this the caller may reuse its buffers.
        transfer.wait(check=False)
        raise

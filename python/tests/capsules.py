"""A DLPack consumer that shows what is in a capsule."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


USED = {Legacy: b"used_dltensor", Versioned: b"used_dltensor_versioned"}


def consume(capsule, kind=Legacy):
    """Takes the tensor over. It fails if the capsule is of the other kind."""
    get = ctypes.pythonapi["PyCapsule_GetPointer"]
    get.restype = c_void_p
    address = get(ctypes.py_object(capsule), USED[kind].removeprefix(b"used_"))
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), USED[kind])
    return kind.from_address(address)


def delete(managed):
    """Calls the deleter, without the GIL."""
    managed.deleter(ctypes.addressof(managed))

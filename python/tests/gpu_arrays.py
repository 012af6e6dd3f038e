"""Arrays on the CUDA driver's stand-in, by each of the protocols that zcoll reads."""

import ctypes
import os
import threading
from ctypes import (
    CFUNCTYPE,
    POINTER,
    byref,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from pathlib import Path

import numpy as np

BUILD = Path(os.environ.get("ZCOLL_BUILD_DIR", Path(__file__).parents[2] / "build"))
STAND_IN = BUILD / "tests/stand-ins/libcuda.so.1"

new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Gpu:
    def __init__(self):
        self.driver = ctypes.CDLL(STAND_IN)
        device, context = c_int(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self._callbacks = []

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0

    def new_stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        return stream.value

    def hold(self, stream):
        """The stream stands still until the returned event is set."""
        release = threading.Event()
        self._callbacks.append(CFUNCTYPE(None, c_void_p)(lambda _: release.wait()))
        self.call("cuLaunchHostFunc", c_void_p(stream), self._callbacks[-1], None)
        return release

    def copy(self, to, source, size):
        per_thread = c_void_p(2)
        self.call(
            "cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), per_thread
        )
        self.call("cuStreamSynchronize", per_thread)


class OnGpu:
    def __init__(self, gpu, values, stream=None):
        self.gpu, self.like, self.stream = gpu, values, stream
        address = c_uint64()
        gpu.call("cuMemAlloc_v2", byref(address), c_size_t(values.nbytes))
        self.address = address.value
        gpu.copy(self.address, values.ctypes.data, values.nbytes)

    def read(self):
        values = np.empty_like(self.like)
        self.gpu.copy(values.ctypes.data, self.address, values.nbytes)
        return values


class ByInterface(OnGpu):
    def __init__(self, *arguments, **changes):
        super().__init__(*arguments)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": self.like.shape,
            "strides": None,
            "typestr": self.like.dtype.str,
            "data": (self.address, False),
            "stream": self.stream,
            **changes,
        }


class Tensor(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("owner_and_release", c_void_p * 2),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code_and_bits", c_uint8 * 2),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
    )


class ByDLPack(OnGpu):
    """Floats. It notes which streams it was asked to order."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.asked = []
        self.tensor = Tensor(
            version=(1, 0),
            data=self.address,
            device=(2, 0),
            ndim=self.like.ndim,
            code_and_bits=(2, 8 * self.like.itemsize),
            lanes=1,
            shape=(c_int64 * self.like.ndim)(*self.like.shape),
        )

    def __dlpack__(self, *, stream=-1, max_version=None):
        self.asked.append(stream)
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor_versioned", None)


@CFUNCTYPE(c_int, py_object, POINTER(c_void_p))
def export_tensor(array, out):
    out[0] = ctypes.addressof(array.tensor)
    ByExchange.current_stream = array.stream
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def current_stream(_type, _index, out):
    out[0] = ByExchange.current_stream
    return 0


EXCHANGE_NAME = b"dlpack_exchange_api"  # a capsule does not copy its name
EXCHANGE = (c_void_p * 7)(
    1,  # version 1.0
    None,
    None,
    ctypes.cast(export_tensor, c_void_p),
    None,
    None,
    ctypes.cast(current_stream, c_void_p),
)


class ByExchange(ByDLPack):
    """As torch's tensors are read."""

    current_stream = None
    __dlpack_c_exchange_api__ = new_capsule(
        ctypes.addressof(EXCHANGE), EXCHANGE_NAME, None
    )

"""The simulated driver, for Python programs. ctypes releases the GIL around each call, as frameworks do."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")


def start():
    """Starts the driver, or joins it from a new thread."""
    context = c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0


class Graph:
    def __init__(self):
        self.stream, self.executable = c_void_p(), c_void_p()
        assert cuda.cuStreamCreate(byref(self.stream), 1) == 0

    @contextmanager
    def capture(self):
        graph = c_void_p()
        assert cuda.cuStreamBeginCapture_v2(self.stream, 0) == 0
        yield
        assert cuda.cuStreamEndCapture(self.stream, byref(graph)) == 0
        assert cuda.cuGraphInstantiateWithFlags(byref(self.executable), graph, ctypes.c_uint64(0)) == 0

    def replay(self):
        assert cuda.cuGraphLaunch(self.executable, self.stream) == 0

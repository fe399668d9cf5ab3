"""Correct: graphs copy from and to ordinary host memory that outlives them, as NVIDIA's samples do."""

import cupy
import numpy as np
from cupy.cuda import runtime

from support import run_workload

COUNT = 256


class Doubler:
    """Its first use of the ufunc is in the capture, so CuPy compiles there."""

    def __init__(self, source):
        self.source, self.result = source, np.zeros(COUNT, dtype=np.float32)
        self.values, self.stream = cupy.empty(COUNT, dtype=cupy.float32), cupy.cuda.Stream(non_blocking=True)
        with self.stream:
            self.stream.begin_capture()
            self.copy(self.values.data.ptr, source.ctypes.data, runtime.memcpyHostToDevice)
            self.values += self.values
            self.copy(self.result.ctypes.data, self.values.data.ptr, runtime.memcpyDeviceToHost)
            self.graph = self.stream.end_capture()

    def copy(self, destination, source, kind):
        runtime.memcpyAsync(destination, source, self.result.nbytes, kind, self.stream.ptr)

    def is_right(self):
        self.graph.launch(self.stream)
        self.stream.synchronize()
        return np.array_equal(self.result, 2 * self.source)


def a_constant_source():
    doubler = Doubler(np.arange(COUNT, dtype=np.float32))
    return all(doubler.is_right() for _ in range(4))


def a_source_that_is_refilled_before_each_launch():
    doubler, correct = Doubler(np.ones(COUNT, dtype=np.float32)), True
    for step in range(4):
        doubler.source[:] = step + 2
        correct &= doubler.is_right()
    return correct


def a_source_of_zeros_that_is_filled_once():
    doubler = Doubler(np.zeros(COUNT, dtype=np.float32))
    doubler.source[:] = 3
    return all(doubler.is_right() for _ in range(4))


run_workload(a_constant_source, a_source_that_is_refilled_before_each_launch, a_source_of_zeros_that_is_filled_once)

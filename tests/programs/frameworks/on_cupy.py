"""Uses the stand-in for CuPy's pool, which lies in ./cupy."""

import ctypes
import importlib
import sys
import threading

import simulated

sys.path.insert(0, ".")
_, memory, _ = map(importlib.import_module, ["cupy._version", "cupy.cuda.memory", "cupy.cuda.memory_hook"])
simulated.start()

first = memory.allocate(1)
thread = threading.Thread(target=memory.allocate, args=[2])
thread.start()
thread.join()
try:
    # The block dies while the exception is in flight.
    print(memory.allocate(3), int("no number"))
except ValueError as error:
    assert "no number" in str(error)
memory.PooledMemory()
del first

assert ctypes.c_int.in_dll(ctypes.CDLL(memory.__file__), "blocks_in_use").value == 0

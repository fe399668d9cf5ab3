"""Exits while daemon threads, deep in Python frames, go on calling the driver."""

import ctypes
import sys
import threading

import simulated

spinner = ctypes.CDLL(sys.argv[1])


def descend(depth):
    return descend(depth - 1) if depth else spinner.call_driver_forever()


simulated.start()
for _ in range(4):
    threading.Thread(target=descend, args=[250], daemon=True).start()
spinner.wait_for_threads(4)

"""One measurement for cpu.rs: launches from a deep Python stack on several threads, and prints what that cost."""

import ctypes
import json
import re
import statistics
import sys
import threading
import time
from pathlib import Path

DEPTH = 30

library, thread_count, launches, large = sys.argv[1], *map(int, sys.argv[2:])
launch_loop = ctypes.CDLL(library).launch_loop
launch_loop.restype = ctypes.c_double
costs = []


def descend():
    """Launches once the stack is DEPTH frames deep."""
    try:
        sys._getframe(DEPTH - 1)
    except ValueError:
        descend()
    else:
        costs.append(launch_loop(launches // thread_count, large))


threads = [threading.Thread(target=descend) for _ in range(thread_count)]
start = time.process_time_ns()
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
measured = {
    "launch_ns": statistics.mean(costs),
    "process_ns": (time.process_time_ns() - start) / launches,
    "peak_mib": int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024,
}
print(json.dumps(measured))

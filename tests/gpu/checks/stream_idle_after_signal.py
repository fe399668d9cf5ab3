#!/usr/bin/env python3
"""Once a graph's last node, an external event, has happened, its stream is idle as soon as it would be bare.

PyTorch's own tests rely on that. Another process keeps the GPU busy, which delays any work queued behind the graph.

usage: stream_idle_after_signal.py BINARIES [MODE]
"""

import subprocess
import sys
from pathlib import Path

from _watched import python, run_check, watch

ROUNDS = 50
BUSY = """
import torch
square = torch.randn(8192, 8192, device="cuda")
print(flush=True)
while True:
    (square @ square).sum().item()
"""
# One graph spins until the host sets a flag, and then signals. The other waits for that, downloads, and signals in turn.
PROGRAM = f"""
import time
import torch
spin = torch.cuda._compile_kernel("__global__ void spin(volatile int* flag) {{ while (!*flag); }}", "spin")
ones, still_busy = torch.ones(4, device="cuda"), 0
for _ in range({ROUNDS}):
    flag, result = torch.zeros(1, dtype=torch.int32).pin_memory(), torch.zeros(4).pin_memory()
    released, done = torch.cuda.Event(external=True), torch.cuda.Event(external=True)
    graphs, streams = [torch.cuda.CUDAGraph() for _ in range(2)], [torch.cuda.Stream() for _ in range(2)]
    with torch.cuda.graph(graphs[0], capture_error_mode="relaxed"):
        spin(grid=(1, 1, 1), block=(1, 1, 1), args=[flag])
        released.record()
    assert released.query()
    with torch.cuda.graph(graphs[1], capture_error_mode="relaxed"):
        released.wait()
        result.copy_(ones, non_blocking=True)
        done.record()
    try:
        for graph, stream in zip(graphs, streams):
            with torch.cuda.stream(stream):
                graph.replay()
        time.sleep(0.2)
        assert not done.query() and not result.any()
    finally:
        flag[0] = 1
    done.synchronize()
    assert result.all()
    still_busy += not streams[1].query()
print(still_busy)
"""


def main(binaries: Path, mode: str = "events") -> bool:
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout and neighbour.stdout.readline(), "the busy process did not start"
            bare = int(python(["-c", PROGRAM]))
            watched = int(watch(binaries, ["-c", PROGRAM], {"GRAPHWATCH_GPU": mode})[0])
        finally:
            neighbour.kill()
    print(f"the stream was still busy in {watched} of {ROUNDS} rounds in {mode} mode, and in {bare} bare")
    return watched <= bare


run_check(main, __doc__)

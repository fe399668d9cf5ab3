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
PROGRAM = f"""
import torch
stream, still_busy = torch.cuda.Stream(), 0
for _ in range({ROUNDS}):
    start, end, graph = torch.cuda.Event(external=True), torch.cuda.Event(external=True), torch.cuda.CUDAGraph()
    start.record()
    with torch.cuda.graph(graph):
        start.wait()
        torch.cuda._sleep(20_000_000)
        end.record()
    with torch.cuda.stream(stream):
        graph.replay()
    while not end.query():
        pass
    still_busy += not stream.query()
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

#!/usr/bin/env python3
"""The default mode's replay times agree with the program's own events, for long, short and allocating graphs.

Other work on the GPU disturbs the times.

usage: replay_times.py BINARIES
"""

import json
from pathlib import Path

from _watched import run_check, watch

TOLERANCE, SLACK_NANOSECONDS = 0.05, 5000
PROGRAM = """
import json, statistics, torch
values, medians = torch.ones(1 << 20, device="cuda"), []
for nodes in (400, 10):
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        chained = values
        for _ in range(nodes):
            chained = chained * 1.0
        del chained
    for _ in range(300):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(100_000)  # keeps the stream busy, so that neither reading includes the launch's own time
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e6)
    medians.append(statistics.median(times))
print(json.dumps(medians))
"""


def agrees(binaries: Path, allocator: str) -> bool:
    printed, report = watch(binaries, ["-c", PROGRAM], {"PYTORCH_CUDA_ALLOC_CONF": f"backend:{allocator}"})
    (process,) = report["profile"]
    holds = process["gpu"]["without_launch"] == 0
    for graph, own in zip(process["graphs"], json.loads(printed), strict=True):
        timed, median = graph["gpu"]["count"], graph["gpu"]["median_nanoseconds"]
        print(f"{allocator}: {timed} of {graph['replays']} replays timed, median {median} ns, the program's {own:.0f}")
        holds &= abs(median - own) <= TOLERANCE * own + SLACK_NANOSECONDS
    return holds


def main(binaries: Path) -> bool:
    # Under cudaMallocAsync a captured tensor is a memory node.
    results = [agrees(binaries, allocator) for allocator in ("native", "cudaMallocAsync")]
    return all(results)


run_check(main, __doc__)

#!/usr/bin/env python3
"""Programs that run a profiler of their own, or use a conditional node, stay correct in every GRAPHWATCH_GPU mode.

usage: gpu_modes.py BINARIES [MODE...]
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

from _watched import WORKLOADS, run_check, watch

MODES = ("off", "events", "graphs", "kernels")
PROGRAMS = (
    "under_torch_profiler",
    "profiler_after_replays",
    "proton_after_replays",
    "under_jax_profiler",
    "conditional_node",
)


def stays_correct(binaries, program, mode):
    printed, report = watch(binaries, [WORKLOADS / f"{program}.py"], {"GRAPHWATCH_GPU": mode})
    correct = "RESULT correct" in printed and report["coverage"]["complete"]
    senses = [sense["detail"] for sense in report["coverage"]["capabilities"] if sense["name"] == "gpu-time"]
    timed = sum(process["gpu"][kind]["count"] for process in report["profile"] for kind in ("replays", "kernels"))
    print("ok    " if correct else "FAILED", program, mode, f"{timed} timed", senses, printed.splitlines(), flush=True)
    return correct


def main(binaries, *modes):
    with ThreadPoolExecutor(len(PROGRAMS)) as pool:
        runs = [pool.submit(stays_correct, binaries, name, mode) for mode, name in product(modes or MODES, PROGRAMS)]
    return all(run.result() for run in runs)


run_check(main, __doc__)

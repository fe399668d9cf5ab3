#!/usr/bin/env python3
"""A SIGSEGV in a PyTorch program is reported at its line, with what the program was doing.

usage: injected_faults.py BINARIES [FOLDER_FOR_THE_TRACES]
"""

import json
import linecache
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _watched import run_check, watch

PROGRAM = Path(__file__).with_name("_faulting.py")
EXPECTED = {
    "in_capture": ("a null pointer", "a capture had been open", "nvrtcCompileProgram compiled code"),
    "in_churn": ("a null pointer", "allocator churn", "batched_solve_empties_cache.py"),
    "on_gpu_memory": ("tensor in GPU memory",),
}


def is_explained(binaries, scenario, folder):
    settings = {"GRAPHWATCH_OUTPUT": f"{folder}/{scenario}.pb"} if folder else {}
    _, report = watch(binaries, [PROGRAM, scenario], settings, status=-signal.SIGSEGV)
    crashes = [finding for finding in report["findings"] if finding["rule"] == "crash"]
    frames = [frame for crash in crashes for site in crash["sites"] for frame in site["stack"] if frame["line"]]
    said = json.dumps(crashes) + "".join(linecache.getline(frame["file"], frame["line"]) for frame in frames)
    missing = [phrase for phrase in (*EXPECTED[scenario], f"# <- {scenario}", "driver for CUDA") if phrase not in said]
    holds = len(crashes) == 1 and not missing and report["coverage"]["complete"]
    print("ok    " if holds else "FAILED", scenario, [crash["message"] for crash in crashes], *missing, flush=True)
    return holds


def main(binaries, folder=None):
    with ThreadPoolExecutor() as pool:
        return all(list(pool.map(lambda scenario: is_explained(binaries, scenario, folder), EXPECTED)))


run_check(main, __doc__)

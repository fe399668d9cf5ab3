#!/usr/bin/env python3
"""With pinpoint, each kind of fault and hang is found at its node and its line, and the program gets its usual error.

usage: pinpoint.py BINARIES [FOLDER_FOR_THE_TRACES]
"""

import json
import linecache
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from _watched import run_check

SOURCE = Path(__file__).with_name("_faults.cu")
# A message starts so only when the node is certain, which it is not once the warp of a store has exited.
NODE, LIKELY_NODE = '"node 137 of', "node 137 of"
LIGHT = "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory"
USERS = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1", "CUDA_COREDUMP_GENERATION_FLAGS": LIGHT}


@dataclass
class Case:
    fault: str
    shape: str
    phrases: tuple[str, ...]
    status: int = 0
    settings: dict[str, str] = field(default_factory=dict)
    kept_dumps: int = 0
    program: str = "lines"


CASES = {
    "load": Case("load", "graph", (NODE, "it read 0x", "256 GiB before the start", "<- load")),
    "no_lines": Case("load", "graph", (NODE, "it read 0x", "-lineinfo"), program="plain"),
    "store": Case("store", "second_graph", (LIKELY_NODE, "graph 2", "<- store")),
    "misaligned": Case("misaligned", "polled", (NODE, "a misaligned address", "at offset 1 of", "<- misaligned")),
    "assert": Case("assert", "graph", (NODE, "assertion", "<- assert")),
    "trap": Case("trap", "graph", (NODE, "a trap", "<- trap")),
    "freed": Case("freed", "graph", (NODE, "which was freed", "<- free\n", "<- freed")),
    "eager": Case("load", "eager", ("count faulted", "<- load")),
    "users_dump": Case("load", "graph", (NODE, "core dump is"), -signal.SIGABRT, USERS, kept_dumps=1),
    "own_dump": Case("load", "own_dump", (NODE, "own.core"), kept_dumps=1),
    "stall": Case(
        "spin", "graph", (NODE, "no GPU work finished", "<- spin"), settings={"GRAPHWATCH_HANG_AFTER": "1.5"}
    ),
    "terminated": Case("spin", "terminated", (NODE, "SIGTERM", "<- spin"), -signal.SIGTERM),
    "aborted": Case("spin", "aborted", (NODE, "SIGABRT", "<- spin"), -signal.SIGABRT),
    "handled": Case("spin", "handled", (NODE, "SIGTERM", "<- spin")),
}


def holds(binaries, folder, name):
    case, trace = CASES[name], f"{folder}/{name}.pb"
    command = [f"{folder}/{case.program}", case.fault, case.shape]
    settings = {
        "LD_PRELOAD": str(binaries / "libgraphwatch.so"),
        "GRAPHWATCH_OUTPUT": trace,
        "GRAPHWATCH_PINPOINT": "on",
    }
    with tempfile.TemporaryDirectory() as scratch:
        options = {"cwd": scratch, "capture_output": True, "text": True, "timeout": 60}
        run = subprocess.run(
            command, check=False, env=os.environ | settings | case.settings | {"TMPDIR": scratch}, **options
        )
        left = os.listdir(scratch)
        is_comparable = case.fault != "spin" and case.status == 0
        bare = subprocess.run(command, check=False, **options) if is_comparable else run
    analyze = [binaries / "graphwatch", "analyze", trace, "--format", "json", "--no-perfetto", "--fail-on", "never"]
    rule = "gpu-hang" if case.fault == "spin" else "gpu-fault"
    findings = [it for it in json.loads(subprocess.check_output(analyze))["findings"] if it["rule"] == rule]
    frames = [frame for finding in findings for site in finding["sites"] for frame in site["stack"] if frame["line"]]
    said = json.dumps(findings) + "".join(linecache.getline(frame["file"], frame["line"]) for frame in frames)
    wrong = [f"no {phrase!r}" for phrase in (*case.phrases, "<- launch") if phrase not in said]
    wrong += [f"status {run.returncode}"] * (run.returncode != case.status)
    wrong += [f"printed {run.stdout!r}, and bare {bare.stdout!r}"] * (run.stdout != bare.stdout)
    wrong += [f"left {left}"] * (len(left) != case.kept_dumps)
    wrong += [f"{len(findings)} findings"] * (len(findings) != 1)
    print("FAILED" if wrong else "ok    ", name, [finding["message"] for finding in findings], *wrong, flush=True)
    return not wrong


def main(binaries, folder=None):
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(3) as pool:
        folder = folder or scratch
        build = ["nvcc", "-g", "-arch=native", "-lcuda", str(SOURCE), "-o"]
        list(pool.map(subprocess.check_call, [[*build, f"{folder}/lines", "-lineinfo"], [*build, f"{folder}/plain"]]))
        return all(list(pool.map(lambda name: holds(binaries, folder, name), CASES)))


run_check(main, __doc__)

#!/usr/bin/env python3
"""The trace holds as many launch, graph, capture and memory calls as CUPTI's callbacks see in the same process.

usage: call_counts.py BINARIES
"""

import re
import subprocess
import sysconfig
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _watched import WORKLOADS, run_check, watch

PROGRAMS = ("train_whole_step", "jax_train", "llama_generate")
COMPARED = re.compile(
    r"cu(Launch|Stream(Begin|End)Capture|Graph(?!ics|\w*(Get|Find|Attribute|Upload|Debug|UserObject))"
    r"|Mem(cpy|set|Alloc|Free|Create|Release|Map|Unmap|Address|HostAlloc|HostRegister|HostUnregister))"
)


def compared(symbols):
    """Counts by function, whatever its version or default stream."""
    counts = Counter()
    for symbol, count in symbols:
        if COMPARED.match(symbol):
            counts[symbol.partition("_")[0]] += count
    return counts


def counts_agree(binaries, lister, program):
    calls = lister.with_name(f"{program}.calls")
    settings = {"CUDA_INJECTION64_PATH": str(lister), "LIST_CALLS_IN": str(calls)}
    printed, report = watch(binaries, [WORKLOADS / f"{program}.py"], settings)
    theirs = compared(Counter(calls.read_text().split()).items())
    ours = compared((name, total["count"]) for each in report["profile"] for name, total in each["calls"].items())
    agree = ours == theirs and theirs["cuGraphLaunch"] > 0 and "RESULT correct" in printed
    print("ok    " if agree else "FAILED", program, f"{theirs.total()} calls of {len(theirs)} functions", end=", ")
    print("missed:", dict(theirs - ours), "extra:", dict(ours - theirs), flush=True)
    return agree


def main(binaries):
    cupti = max(Path(sysconfig.get_paths()["purelib"]).glob("nvidia/*/lib/libcupti.so.*"), key=lambda path: path.name)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        lister = Path(folder, "list_calls.so")
        build = ["cc", "-shared", "-fPIC", f'-DCUPTI="{cupti}"', Path(__file__).with_name("list_calls.c")]
        subprocess.run([*build, "-ldl", "-o", lister], check=True)
        runs = [pool.submit(counts_agree, binaries, lister, program) for program in PROGRAMS]
        return all(run.result() for run in runs)


run_check(main, __doc__)

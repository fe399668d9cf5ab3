#!/usr/bin/env python3
"""Where the time of gpu.py's workloads goes, by `perf`: shares of the CPU time of the program's own threads.

A share is much steadier than a ratio between two processes, but leaves out what the recorder does to their caches.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gpu import HERE, TIMED, WATCHERS, Worker

LIBRARY, WRITER_THREAD = "libgraphwatch.so", "graphwatch"


def sample(worker, workload, seconds, data):
    """Returns the count of samples by thread name, library and function."""
    # perf runs its command once it has attached, and stops when that ends.
    record = ["perf", "record", "-qN", "-e", "cpu-clock", "-F", "5003", "-o", data, "-p", str(worker.process.pid)]
    with subprocess.Popen(
        [*record, "--", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as perf:
        if not perf.stdout.readline():
            sys.exit("perf could not attach; see kernel.perf_event_paranoid")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            worker.ask(workload)
        perf.communicate()
    report = ["perf", "report", "-q", "--stdio", "-i", data, "-t", "\t", "-F", "sample,comm,dso,sym"]
    samples = Counter()
    for line in filter(None, subprocess.check_output(report, text=True).splitlines()):
        count, thread, library, function = (cell.strip() for cell in line.split("\t", 3))
        samples[thread, library, function.removeprefix("[.] ")] += int(count)
    return samples


def print_shares(samples):
    libraries, functions = Counter(), Counter()
    for (thread, library, function), count in samples.items():
        if thread != WRITER_THREAD:
            libraries[library] += count
            functions[function] += count * (library == LIBRARY)
    total = libraries.total()
    for title, counts in (("libraries", libraries), (LIBRARY, +functions)):
        print(f"  {title}:", ", ".join(f"{name} {count / total:.1%}" for name, count in counts.most_common(16)))
    print(f"  the writer thread, beside them: {samples.total() / total - 1:.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "target/release", help="graphwatch's folder")
    parser.add_argument("--seconds", type=float, default=2, help="for each watcher and workload")
    parser.add_argument("--watchers", nargs="+", choices=WATCHERS, default=["bare", "off", "default"])
    parser.add_argument("--workloads", nargs="+", choices=TIMED, default=list(TIMED))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for script in dict.fromkeys(TIMED[workload].script for workload in options.workloads):
            binaries = options.bin.resolve()
            workers = [Worker(WATCHERS[name], binaries, f"{folder}/{name}.pb", script) for name in options.watchers]
            for worker in workers:
                worker.ask("warm_up")
            for workload in (workload for workload in options.workloads if TIMED[workload].script == script):
                for worker in workers:
                    print(f"{TIMED[workload].label}; {worker.watcher.label}")
                    print_shares(sample(worker, workload, options.seconds, f"{folder}/perf.data"))
            for worker in workers:
                worker.process.communicate()


if __name__ == "__main__":
    main()

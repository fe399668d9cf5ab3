#!/usr/bin/env python3
"""What watching costs on a real GPU: graphwatch and its peers, as ratios to a bare run.

Each watcher gets several long-lived processes, since two processes of one program can differ by 20%. They take
turns on one core, in a shuffled order, and each timing is divided by the median of the bare ones of its round.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
TIMED = {"tiny_op": "tiny op", "replay": "replay of 200 nodes", "train_step": "training step", "capture": "capture"}
TURNS = {
    "tiny_op": 4,
    "replay": 2,
    "train_step": 1,
    "capture": 1,
}  # in each round; the noisy ones are also the quickest


@dataclass(frozen=True)
class Watcher:
    label: str
    peer: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    preloaded: bool = False
    workloads: tuple[str, ...] = ("tiny_op", "replay", "train_step")


WATCHERS = {
    "bare": Watcher("bare", workloads=(*TIMED,)),
    "off": Watcher("GRAPHWATCH_GPU=off", settings={"GRAPHWATCH_GPU": "off"}, preloaded=True, workloads=(*TIMED,)),
    "no-adapters": Watcher(
        "off, and GRAPHWATCH_ADAPTERS=off",
        settings={"GRAPHWATCH_GPU": "off", "GRAPHWATCH_ADAPTERS": "off"},
        preloaded=True,
        workloads=(*TIMED,),
    ),
    "default": Watcher("graphwatch, default", preloaded=True, workloads=(*TIMED,)),
    "cupti": Watcher("CUPTI's graph tracing alone", peer="cupti", workloads=(*TIMED,)),
    "profiler": Watcher("torch.profiler, CUDA only", peer="profiler"),
    "profiler-stacks": Watcher("torch.profiler, stacks and memory", peer="profiler-stacks"),
    "memory-history": Watcher("PyTorch's memory history", peer="memory-history"),
}


class Worker:
    def __init__(self, watcher, binaries, trace):
        self.watcher, self.trace = watcher, trace
        environment = os.environ | watcher.settings
        if watcher.preloaded:
            environment |= {"LD_PRELOAD": str(binaries / "libgraphwatch.so"), "GRAPHWATCH_OUTPUT": str(trace)}
        command = [sys.executable, HERE / "gpu_worker.py", *watcher.peer.split()]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"the worker for '{self.watcher.label}' died during {command}")
        return json.loads(answer)


def measure(workers, rounds):
    """Returns each (watcher, workload)'s ratios, and each workload's bare microseconds."""
    ratios, bare_times, order = defaultdict(list), defaultdict(list), random.Random(0)
    for workload in [name for name in TIMED for _ in range(rounds * TURNS[name])]:
        takers = [worker for worker in workers if workload in worker.watcher.workloads]
        times = {worker: worker.ask(workload) for worker in order.sample(takers, len(takers))}
        bare = statistics.median(time for worker, time in times.items() if worker.watcher is WATCHERS["bare"])
        bare_times[workload].append(bare)
        for worker, time in times.items():
            ratios[worker.watcher.label, workload].append(time / bare)
    return ratios, bare_times


def spread(ratios):
    if len(ratios) < 2:
        return f"{ratios[0]:.3f}" if ratios else ""
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{median:.3f} ({low:.2f}-{high:.2f})"


def print_table(watchers, ratios, bare_times, totals):
    def resident(watcher):
        return statistics.median(total["resident"] for worker, total in totals.items() if worker.watcher is watcher)

    print("| Watcher |", " | ".join(TIMED.values()), "| added memory |")
    print("|---" * (len(TIMED) + 2) + "|")
    print("| bare time |", " | ".join(f"{statistics.median(bare_times[name]):,.1f} us" for name in TIMED), "| |")
    for watcher in watchers:
        cells = " | ".join(spread(ratios[watcher.label, name]) for name in TIMED)
        added = f"{(resident(watcher) - resident(WATCHERS['bare'])) / (1 << 20):.0f} MiB"
        print(f"| {watcher.label} | {cells} | {added} |", flush=True)


def trace_is_whole(worker, totals, kernels_in_a_step, binaries):
    """The set-up launches a few kernels too, so the timed ones are a lower bound. Replays must match exactly."""
    command = [binaries / "graphwatch", "analyze", worker.trace, "--format", "json", "--no-perfetto"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    seen, coverage = report["summary"], report["coverage"]
    launches = totals["tiny_ops"] + totals["train_steps"] * kernels_in_a_step
    print(
        f"{worker.watcher.label}: {seen['launches']:,} launches recorded for {launches:,} timed, "
        f"{seen['replays']:,} of {totals['replays']:,} replays, {coverage['dropped_events']} events dropped, "
        f"{worker.trace.stat().st_size / seen['events']:.1f} bytes an event"
    )
    whole = coverage["complete"] and not coverage["dropped_events"]
    return whole and seen["launches"] >= launches and seen["replays"] == totals["replays"]


def run(options, folder):
    binaries = options.bin.resolve()
    watchers = [watcher for name, watcher in WATCHERS.items() if name == "bare" or name in options.watchers]
    copies = [watcher for watcher in watchers for _ in range(options.processes)]
    workers = [Worker(watcher, binaries, folder / f"{index}.pb") for index, watcher in enumerate(copies)]
    for worker in workers:
        for command in ("train_step", "tiny_op", "replay", "pin"):
            worker.ask(command)

    ratios, bare_times = measure(workers, options.rounds)
    totals = {worker: worker.ask("totals") for worker in workers}
    print(
        f"{totals[workers[0]]['gpu']}; {options.rounds} rounds of {options.processes} processes; median (quartiles)\n"
    )
    print_table(watchers, ratios, bare_times, totals)

    kernels_in_a_step = workers[0].ask("kernels_in_a_train_step")
    for worker in workers:
        worker.process.stdin.close()
    failed = [worker.watcher.label for worker in workers if worker.process.wait() != 0]
    print()
    for worker in workers:
        if worker.watcher.preloaded and not trace_is_whole(worker, totals[worker], kernels_in_a_step, binaries):
            failed.append(worker.watcher.label)
    return f"these did not record everything, so their figures do not count: {', '.join(failed)}" if failed else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "target/release", help="graphwatch's folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--processes", type=int, default=3, help="for each watcher; each needs 2 GiB of GPU memory")
    parser.add_argument("--watchers", nargs="+", choices=WATCHERS, default=list(WATCHERS), help="bare always runs")
    with tempfile.TemporaryDirectory() as folder:
        return run(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""What watching costs on a real GPU: graphwatch and its peers, as ratios to a bare run.

Each watcher gets several long-lived processes, since two processes of one program can differ by 20%. They take
turns on one core, in a shuffled order, and each timing is divided by the median of the bare ones of its round.
"""

import argparse
import importlib.util
import json
import math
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


@dataclass(frozen=True)
class Workload:
    label: str
    timings: float = 1  # in each round
    turns: int = 1  # in each timing. A shared host's speed drifts, so turns are short.
    script: str = "gpu_worker.py"


VLLM = "vllm_worker.py"
TIMED = {
    "vllm_1": Workload("vLLM decode, batch 1", timings=12, script=VLLM),
    "vllm_64": Workload("vLLM decode, batch 64", timings=12, script=VLLM),
    "tiny_op": Workload("tiny op", timings=12),
    "replay": Workload("replay of 200 nodes"),
    "train_step": Workload("training step"),
    "capture_layer": Workload("200 captures of a layer", turns=10),
    "capture_unshared": Workload("the same, with a pool each", turns=10),
    "capture_model": Workload("200 captures of a model", timings=0.2, turns=10),
}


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
    "no-code": Watcher("GRAPHWATCH_CODE=off", settings={"GRAPHWATCH_CODE": "off"}, preloaded=True, workloads=(*TIMED,)),
    "pinpoint": Watcher(
        "GRAPHWATCH_PINPOINT=on", settings={"GRAPHWATCH_PINPOINT": "on"}, preloaded=True, workloads=(*TIMED,)
    ),
    "graphs": Watcher(
        "GRAPHWATCH_GPU=graphs", settings={"GRAPHWATCH_GPU": "graphs"}, preloaded=True, workloads=(*TIMED,)
    ),
    "cupti": Watcher("CUPTI's graph tracing alone", peer="cupti"),
    "profiler": Watcher("torch.profiler, CUDA only", peer="profiler"),
    "profiler-stacks": Watcher("torch.profiler, stacks and memory", peer="profiler-stacks"),
    "memory-history": Watcher("PyTorch's memory history", peer="memory-history"),
}


class Worker:
    def __init__(self, watcher, binaries, trace, script, trains=True):
        self.watcher, self.trace = watcher, trace
        environment = os.environ | watcher.settings | {"TMPDIR": str(Path(trace).parent)}
        environment["NO_TRAINING"] = "" if trains else "1"
        if watcher.preloaded:
            environment |= {"LD_PRELOAD": str(binaries / "libgraphwatch.so"), "GRAPHWATCH_OUTPUT": str(trace)}
        command = [sys.executable, HERE / script, *watcher.peer.split()]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"the worker for '{self.watcher.label}' died during {command}")
        return json.loads(answer)


@dataclass
class Figures:
    """One workload's. The tables are by the watcher's label, and `ratios` then by process."""

    workload: Workload
    bare_times: list[float] = field(default_factory=list)
    ratios: dict[str, dict[Worker, list[float]]] = field(default_factory=lambda: defaultdict(dict))
    added_bytes: dict[str, float] = field(default_factory=dict)


def median_of(watcher, values):
    return statistics.median(value for worker, value in values.items() if worker.watcher is watcher)


def measure(workers, name, rounds, figures):
    order = random.Random(len(figures.bare_times))
    print(f"timing: {figures.workload.label}", file=sys.stderr)
    takers, turns = [worker for worker in workers if name in worker.watcher.workloads], figures.workload.turns
    for _ in range(math.ceil(rounds * figures.workload.timings)):
        times = defaultdict(float)
        for _ in range(turns):
            for worker in order.sample(takers, len(takers)):
                times[worker] += worker.ask(name) / turns
        figures.bare_times.append(median_of(WATCHERS["bare"], times))
        for worker, time in times.items():
            figures.ratios[worker.watcher.label].setdefault(worker, []).append(time / figures.bare_times[-1])
    # Only among the takers: a workload leaves memory behind in the bare processes too.
    resident = {worker: worker.ask("totals")["resident"] for worker in takers}
    for watcher in (worker.watcher for worker in takers):
        figures.added_bytes[watcher.label] = median_of(watcher, resident) - median_of(WATCHERS["bare"], resident)


def spread(by_process: dict[Worker, list[float]]) -> str:
    """The error is that between processes, since each tends to keep its speed from round to round."""
    ratios = [ratio for own in by_process.values() for ratio in own]
    if len(ratios) < 2:
        return f"{ratios[0]:.3f}" if ratios else ""
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    medians = [statistics.median(own) for own in by_process.values()]
    error = f" +-{statistics.stdev(medians) / math.sqrt(len(medians)):.3f}" if len(medians) > 1 else ""
    return f"{median:.3f}{error} ({low:.2f}-{high:.2f})"


def print_table(watchers, columns):
    print("| Watcher |", " | ".join(column.workload.label for column in columns), "| most added memory |")
    print("|---" * (len(columns) + 2) + "|")
    print("| bare time |", " | ".join(f"{statistics.median(column.bare_times):,.1f} us" for column in columns), "| |")
    for label in (watcher.label for watcher in watchers):
        cells = " | ".join(spread(column.ratios[label]) for column in columns)
        added = max(column.added_bytes.get(label, 0) for column in columns)
        print(f"| {label} | {cells} | {added / (1 << 20):.0f} MiB |", flush=True)


def trace_is_whole(worker, totals, kernels_in_a_step, binaries):
    """The set-up launches a few kernels too, so the timed ones are a lower bound. So are vLLM's replays."""
    command = [binaries / "graphwatch", "analyze", worker.trace, "--format", "json", "--no-perfetto"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    seen, coverage = report["summary"], report["coverage"]
    launches = totals["tiny_ops"] + totals["train_steps"] * kernels_in_a_step
    replays = totals["replays"] + totals["decode_steps"]
    print(
        f"{worker.watcher.label}: {seen['launches']:,} launches recorded for {launches:,} timed, "
        f"{seen['replays']:,} replays for {replays:,}, {coverage['dropped_events']} events dropped, "
        f"{worker.trace.stat().st_size / seen['events']:.1f} bytes an event"
    )
    whole = coverage["complete"] and not coverage["dropped_events"]
    replays_match = seen["replays"] >= replays if totals["decode_steps"] else seen["replays"] == replays
    return whole and seen["launches"] >= launches and replays_match


def run_once(options, watchers, columns, folder, script):
    """Adds the timings of new processes to `columns`. Returns the GPU's name, and the labels of those that failed."""
    binaries, trains = options.bin.resolve(), "train_step" in columns
    # Interleaved, so that no watcher has the processes that came first to the GPU and to memory.
    workers = [
        Worker(watcher, binaries, folder / f"{at}.pb", script, trains)
        for at, watcher in enumerate(watchers * options.processes)
    ]
    for worker in workers:
        worker.ask("warm_up")
    for name, figures in columns.items():
        measure(workers, name, options.rounds, figures)
    totals = {worker: defaultdict(int, worker.ask("totals")) for worker in workers}

    kernels_in_a_step = workers[0].ask("kernels_in_a_train_step") if trains else 0
    for worker in workers:
        worker.process.stdin.close()
    failed = [worker.watcher.label for worker in workers if worker.process.wait() != 0]
    for worker in workers:
        if worker.watcher.preloaded and not trace_is_whole(worker, totals[worker], kernels_in_a_step, binaries):
            failed.append(worker.watcher.label)
    return totals[workers[0]]["gpu"], failed


def run(options, script):
    """Returns the labels of the watchers that did not record everything."""
    columns = {name: Figures(it) for name, it in TIMED.items() if name in options.workloads and it.script == script}
    watchers = [watcher for name, watcher in WATCHERS.items() if name == "bare" or name in options.watchers]
    watchers = [watcher for watcher in watchers if set(columns) & set(watcher.workloads)]
    failed = []
    for _ in range(options.starts):
        with tempfile.TemporaryDirectory() as folder:
            gpu, failures = run_once(options, watchers, columns, Path(folder), script)
        failed += failures
    print(f"\n{gpu}; {options.rounds} rounds of {options.starts} times {options.processes} processes")
    print("median +-standard error between processes (quartiles)\n")
    print_table(watchers, list(columns.values()))
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "target/release", help="graphwatch's folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--processes", type=int, default=3, help="for each watcher; each needs up to 5 GiB of GPU memory"
    )
    parser.add_argument("--starts", type=int, default=1, help="how often to start over with new processes")
    parser.add_argument("--watchers", nargs="+", choices=WATCHERS, default=list(WATCHERS), help="bare always runs")
    parser.add_argument("--workloads", nargs="+", choices=TIMED, default=list(TIMED))
    options = parser.parse_args()
    if min(options.rounds, options.processes, options.starts) < 1:
        parser.error("--rounds, --processes and --starts must be at least 1")
    scripts = list(dict.fromkeys(workload.script for name, workload in TIMED.items() if name in options.workloads))
    if VLLM in scripts and not importlib.util.find_spec("vllm"):
        print("skipped: the vLLM workloads, since vllm is not installed")
        scripts.remove(VLLM)
    failed = [label for script in scripts for label in run(options, script)]
    return f"these did not record everything, so their figures do not count: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""In `kernels` mode, a training run has as many kernels as torch.profiler sees, and their time is within 5% of its.

Every kernel must also be tied to its launch, and start after it. Other work on the GPU disturbs the times.

usage: kernel_time.py BINARIES
"""

from _watched import WORKLOADS, python, run_check, watch

TOLERANCE = 0.05
TRAIN = f"""
import runpy, sys, torch
sys.path.insert(0, {str(WORKLOADS)!r})
def train():
    runpy.run_path({str(WORKLOADS / "train_whole_step.py")!r})
    torch.cuda.synchronize()
"""
PROFILE = """
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as session:
    train()
on_gpu = [e for e in session.profiler.kineto_results.events() if e.device_type() == torch.autograd.DeviceType.CUDA]
kernels = [e.duration_ns() for e in on_gpu if not e.name().startswith(("Memcpy ", "Memset "))]
print(len(kernels), sum(kernels))
"""


def main(binaries):
    count, nanoseconds = map(int, python(["-c", TRAIN + PROFILE]).splitlines()[-1].split())
    _, report = watch(binaries, ["-c", TRAIN + "train()"], {"GRAPHWATCH_GPU": "kernels"})
    (gpu,) = (process["gpu"] for process in report["profile"])
    ratio = gpu["kernels"]["nanoseconds"] / nanoseconds
    print(f"torch.profiler: {count} kernels, {nanoseconds} ns\ngraphwatch: {gpu}\nratio of times: {ratio:.3f}")
    astray = gpu["without_launch"] + gpu["before_launch"]
    return gpu["kernels"]["count"] == count and abs(ratio - 1) <= TOLERANCE and not astray


run_check(main, __doc__)

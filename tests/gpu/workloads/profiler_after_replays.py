"""Correct: torch.profiler starts while a graph is being replayed, twice, and must see all of the kernels that follow."""

import torch
from torch.profiler import ProfilerActivity, profile

from support import run_workload
from support.pytorch import capture

STEPS, KERNELS_IN_GRAPH = 10, 3


def profile_is_whole(graph, x):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as session:
        for _ in range(STEPS):
            graph.replay()
            x.relu()
        torch.cuda.synchronize()
    kernels = [event for event in session.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    timed_operators = [event for event in session.events() if event.name == "aten::relu" and event.device_time_total]
    print(len(kernels), "kernels,", len(timed_operators), "operators with GPU time")
    return len(kernels) == STEPS * (KERNELS_IN_GRAPH + 1) and len(timed_operators) == STEPS


def main():
    x = torch.randn(256, 256, device="cuda")
    graph, output = capture(lambda: x.sin().cos().exp())
    for _ in range(100):
        graph.replay()
    whole = [profile_is_whole(graph, x) for _ in range(2)]
    return all(whole) and torch.equal(output, x.sin().cos().exp())


run_workload(main)

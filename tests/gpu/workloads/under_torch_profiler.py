"""Correct: the program runs torch.profiler itself, and must still get its GPU kernels while another tool watches."""

import torch
from torch.profiler import ProfilerActivity, profile

from support import run_workload


def main():
    x = torch.randn(256, 256, device="cuda")
    (x @ x).sum().item()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as session:
        for _ in range(10):
            x.relu()
        torch.cuda.synchronize()
    kernels = [event for event in session.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    for _ in range(100):
        x.sigmoid()
    torch.cuda.synchronize()
    print(len(kernels), "GPU events")
    return len(kernels) >= 10


run_workload(main)

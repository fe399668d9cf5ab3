"""A history grows by torch.cat, so no cached block is ever big enough and each step goes to the driver for a new one.

expect: allocator-churn
result: correct
"""

import torch

from support import run_case
from support.pytorch import MIB, limit_memory

STEPS, ROW = 100, MIB // 2


def main(bug):
    limit_memory(900 * MIB)
    reserved = None if bug else torch.empty(STEPS, ROW, device="cuda")
    history = torch.empty(0, ROW, device="cuda")
    for step in range(STEPS):
        row = torch.full((1, ROW), float(step), device="cuda")
        if bug:
            history = torch.cat([history, row])  # <- blame
        else:
            reserved[step : step + 1] = row
            history = reserved[: step + 1]
    print("driver allocations:", torch.cuda.memory_stats().get("num_device_alloc"))
    return history[:, 0].tolist() == list(range(STEPS))


run_case(main)

"""The training loop empties the allocator cache every step, so the same activations are freed and reallocated in the
driver (slow, not wrong).

expect: allocator-churn
result: correct
"""

import copy

import torch
from torch import nn

from support import run_case
from support.pytorch import close, flat_parameters

BATCH, WIDTH, STEPS, LR = 4096, 512, 60, 0.05


def train(model, x, y, empty_cache):
    for _ in range(STEPS):
        nn.functional.mse_loss(model(x), y).backward()
        with torch.no_grad():
            for p in model.parameters():
                p.add_(p.grad, alpha=-LR)
        model.zero_grad(set_to_none=True)
        if empty_cache:
            torch.cuda.empty_cache()  # <- blame
    return flat_parameters(model).cpu()


def main(bug):
    model = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)).cuda()
    x, y = torch.randn(BATCH, WIDTH).cuda(), torch.randn(BATCH, WIDTH).cuda()
    want = train(copy.deepcopy(model), x, y, empty_cache=False)
    before = torch.cuda.memory_stats().get("num_device_alloc", 0)
    got = train(model, x, y, empty_cache=bug)
    print("driver allocations:", torch.cuda.memory_stats().get("num_device_alloc", 0) - before, "in", STEPS, "steps")
    return close(got, want)


run_case(main)

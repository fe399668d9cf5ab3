"""empty_cache() gives memory back to the driver, and the next step pays to get it again. Pass --fixed for the fix."""

import sys

import torch

total = torch.zeros((), device="cuda")
for _ in range(200):
    total += torch.ones(4096, 4096, device="cuda").mean()
    if "--fixed" not in sys.argv:  # fix: leave the cache alone
        torch.cuda.empty_cache()  # bug: a cudaFree now and a cudaMalloc next step

print("expected 200.0, got", total.item())

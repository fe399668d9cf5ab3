"""Each stream caches its own blocks and both do not fit, so every stage runs out, frees the other's cache and retries.

expect: allocator-churn
result: correct
"""

import torch

from support import run_case
from support.pytorch import MIB, limit_memory

STEPS, ELEMENTS = 60, 48 * MIB


def stage(value, total):
    activations = torch.full((ELEMENTS,), value, device="cuda")  # <- blame
    total += activations.mean()


def main(bug):
    limit_memory(300 * MIB)
    total = torch.zeros((), device="cuda")
    main_stream = torch.cuda.current_stream()
    loader = torch.cuda.Stream() if bug else main_stream
    for _ in range(STEPS):
        loader.wait_stream(main_stream)
        with torch.cuda.stream(loader):
            stage(1.0, total)
        main_stream.wait_stream(loader)
        stage(2.0, total)
    print("retries:", torch.cuda.memory_stats().get("num_alloc_retries"))
    return abs(total.item() - 3 * STEPS) < 0.01


run_case(main)

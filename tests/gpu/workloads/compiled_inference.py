"""Correct: inference under mode="reduce-overhead" with a dynamic batch size, whose outputs are used in time."""

import random

import torch

from support import run_workload
from support.pytorch import close, matches_eager, mlp, random_batches

model = mlp(64)
compiled = torch.compile(model, mode="reduce-overhead", dynamic=True)


@torch.no_grad()
def a_few_batch_sizes_in_any_order():
    sizes = random.Random(0).choices((2, 4, 8, 16, 32), k=100)
    return matches_eager(compiled, model, [torch.randn(size, 64, device="cuda") for size in sizes])


@torch.no_grad()
def benchmark_then_check():
    batches = random_batches(30, 32, 64)
    for batch in batches:
        out = compiled(batch)
    return close(out * out, model(batches[-1]).square())


@torch.no_grad()
def copied_to_the_host_as_they_come():
    batches = random_batches(10, 16, 64)
    return close([compiled(batch).cpu() for batch in batches], [model(batch).cpu() for batch in batches])


run_workload(a_few_batch_sizes_in_any_order, benchmark_then_check, copied_to_the_host_as_they_come)

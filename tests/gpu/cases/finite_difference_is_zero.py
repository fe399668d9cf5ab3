"""A Triton kernel writes energies into a buffer made before the capture, so a central difference of two calls is zero.

expect: use-after-replay
result: wrong
"""

import torch
import triton
import triton.language as tl

from support import run_case
from support.pytorch import Graphed, close

N, BLOCK, STEP = 8192, 256, 1e-2


@triton.jit
def double_well(x_ptr, energy_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    tl.store(energy_ptr + offsets, (x * x - 1) * (x * x - 1), mask=offsets < n)


def graphed_energy(example):
    energies = torch.empty_like(example)

    def evaluate(x):
        double_well[(N // BLOCK,)](x, energies, N, BLOCK=BLOCK)
        return energies

    return Graphed(evaluate, example)


def main(bug):
    x = torch.rand(N, device="cuda")
    energy = graphed_energy(x)
    other_energy = energy if bug else graphed_energy(x)
    above = energy(x + STEP)  # <- blame
    below = other_energy(x - STEP)  # <- blame
    force = (below - above) / (2 * STEP)  # <- blame
    return close(force, -4 * x * (x * x - 1), atol=1e-2)


run_case(main)

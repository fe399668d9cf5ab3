"""A momentum solver on a manually captured graph: `previous` aliases the output, so momentum silently becomes zero.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed


def shrink(point, gram, target):
    moved = point - 0.01 * (gram @ point - target)
    return torch.sign(moved) * torch.clamp(moved.abs() - 0.001, min=0)


def solve(step, keep, start):
    current, point = start.clone(), start.clone()
    for _ in range(20):
        previous = keep(current)
        current = step(point)
        point = current + 0.7 * (current - previous)  # <- blame
    return current.clone()


def main(bug):
    data = torch.randn(512, 128, device="cuda")
    gram, target = data.T @ data / 512, torch.randn(128, device="cuda")
    start = torch.zeros_like(target)
    replayed = Graphed(lambda point: shrink(point, gram, target), start)
    got = solve(replayed, (lambda t: t) if bug else torch.clone, start)
    return torch.allclose(got, solve(lambda p: shrink(p, gram, target), lambda t: t, start), atol=1e-5)


run_case(main)

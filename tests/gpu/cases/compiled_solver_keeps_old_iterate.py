"""A momentum solver under mode="reduce-overhead" keeps last step's output, which the next call overwrites.

expect: use-after-replay
result: error
"""

import torch

from support import run_case


def shrink_step(point, gradient, previous):
    moved = point - 0.01 * gradient
    current = torch.sign(moved) * torch.clamp(moved.abs() - 0.001, min=0)
    return current, current + 0.7 * (current - previous)


def solve(step, keep, gram, target):
    current = torch.zeros_like(target)
    point = current.clone()
    for _ in range(20):
        previous = keep(current)
        gradient = gram @ point - target
        current, point = step(point, gradient, previous)  # <- blame
        point = keep(point)
    return current.clone()


def main(bug):
    torch.manual_seed(0)
    data = torch.randn(512, 128, device="cuda", dtype=torch.float64)
    gram, target = data.T @ data / 512, torch.randn(128, device="cuda", dtype=torch.float64)
    compiled = torch.compile(shrink_step, mode="reduce-overhead")
    got = solve(compiled, (lambda t: t) if bug else torch.clone, gram, target)
    return torch.allclose(got, solve(shrink_step, lambda t: t, gram, target))


run_case(main)

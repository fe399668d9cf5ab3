"""The four slopes of a Runge-Kutta step come from one graph, so all of them are the last.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp

DT, STEPS = 0.5, 6


def advance(slope, y):
    k1 = slope(y)  # <- blame
    k2 = slope(y + DT / 2 * k1)  # <- blame
    k3 = slope(y + DT / 2 * k2)  # <- blame
    k4 = slope(y + DT * k3)  # <- blame
    return y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)  # <- blame


@torch.no_grad()
def main(bug):
    field = mlp(32)
    got = want = torch.randn(64, 32, device="cuda")
    graphed = Graphed(field if bug else lambda y: advance(field, y), got)
    for _ in range(STEPS):
        got = advance(graphed, got) if bug else graphed(got)
        want = advance(field, want)
    return close(got, want)


run_case(main)

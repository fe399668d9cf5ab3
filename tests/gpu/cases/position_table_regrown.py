"""A long eager prompt regrows the cached position table, and the decode graph goes on reading the old, freed one.

expect: graph-use-after-free
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, matches_eager, mlp, random_batches

WIDTH, SHORT, LONG = 64, 128, 512


class Positions:
    def __init__(self, length):
        self.table = self.build(length)

    @staticmethod
    def build(length):
        return torch.outer(torch.arange(length), torch.logspace(0, -3, WIDTH)).cos().cuda()

    def __call__(self, x):
        if len(x) > len(self.table):
            self.table = self.build(len(x))  # <- blame
        return x * self.table[: len(x)]


@torch.no_grad()
def main(bug):
    positions, model = Positions(SHORT if bug else LONG), mlp(WIDTH)
    batches = random_batches(4, SHORT, WIDTH)

    def forward(x):
        return model(positions(x))

    graphed = Graphed(forward, batches[0])
    before = matches_eager(graphed, forward, batches)

    forward(torch.randn(LONG, WIDTH, device="cuda"))
    sessions = [torch.zeros(SHORT, WIDTH, device="cuda") for _ in range(128)]  # these take the freed memory
    print(len(sessions), "sessions opened")
    return before and matches_eager(graphed, forward, batches)


run_case(main)

"""Four pyramid levels take turns in a cache of three graphs, so each is evicted just before it is needed again.

expect: graph-churn
result: correct
"""

import functools

import torch

from support import run_case
from support.models import convnet
from support.pytorch import Graphed, close

SIDES, FRAMES = (64, 48, 32, 16), 20


@torch.no_grad()
def main(bug):
    network = convnet()

    @functools.lru_cache(maxsize=3 if bug else len(SIDES))  # <- blame
    def graph_for(side):
        return Graphed(network, torch.zeros(1, 3, side, side, device="cuda"))  # <- blame

    correct = True
    for _ in range(FRAMES):
        for side in SIDES:
            level = torch.randn(1, 3, side, side, device="cuda")
            correct &= close(graph_for(side)(level), network(level), atol=1e-3)  # <- blame
    return correct


run_case(main)

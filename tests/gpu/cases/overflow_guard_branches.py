"""A layer asks on the host whether its activations overflowed, which needs a sync inside the capture.

expect: capture-unsafe-call
result: error
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, matches_eager, mlp, random_batches


class Guarded(nn.Module):
    def __init__(self, ask_first):
        super().__init__()
        self.body = mlp(64)
        self.ask_first = ask_first

    def forward(self, x):
        hidden = self.body(x)
        if not self.ask_first or torch.isinf(hidden).any():  # <- blame
            hidden = hidden.clamp(-1e4, 1e4)
        return x + hidden


@torch.no_grad()
def main(bug):
    model, batches = Guarded(ask_first=bug), random_batches(4, 32, 64)
    return matches_eager(Graphed(model, batches[0]), model, batches)


run_case(main)

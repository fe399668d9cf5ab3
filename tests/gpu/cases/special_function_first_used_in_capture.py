"""PyTorch builds its special functions with NVRTC on first use, and the warm-up skips the branch that calls one.

expect: jit-in-capture
result: correct
"""

import os

import torch

from support import run_case
from support.pytorch import capture, close, warm_up

os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"  # as on a fresh machine, so that every run is the same


def likelihood(x, with_tail):
    density = torch.exp(-x * x)
    if with_tail:
        density = density * torch.special.erfcx(x.abs())  # <- blame
    return density


def main(bug):
    x = torch.randn(4096, device="cuda")
    side = warm_up(lambda: likelihood(x, with_tail=not bug))
    graph, out = capture(lambda: likelihood(x, with_tail=True), warm_ups=0, stream=side)
    graph.replay()
    return close(out.cpu(), likelihood(x.cpu(), with_tail=True))


run_case(main)

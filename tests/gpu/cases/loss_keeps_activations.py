"""A validation loop sums losses that still carry their autograd graph, so every batch's activations stay allocated.

expect: out-of-memory
result: error
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import MIB, close, limit_memory, mlp

BATCHES = 40


def main(bug):
    limit_memory(512 * MIB)
    model, x = mlp(256), torch.randn(4096, 256, device="cuda")
    total = torch.zeros((), device="cuda")
    for _ in range(BATCHES):
        loss = nn.functional.mse_loss(model(x), x)  # <- blame
        total = total + (loss if bug else loss.detach())  # <- blame
    return close(total, BATCHES * loss)


run_case(main)

"""Two towers graphed together must run backward in reverse order, or one's temporaries replace the other's activations.

expect: pool-conflict
result: wrong
"""

import copy

import torch

from support import run_case
from support.pytorch import close, mlp, random_batches


def gradients(towers, batches, order):
    for tower in towers:
        for parameter in tower.parameters():
            parameter.grad = torch.zeros_like(parameter)
    losses = [tower(batch).square().sum() for tower, batch in zip(towers, batches, strict=True)]
    for loss in order(losses):
        loss.backward()  # <- blame
    return [parameter.grad for tower in towers for parameter in tower.parameters()]


def main(bug):
    towers = (mlp(64), mlp(64))
    batches = random_batches(2, 32, 64)
    want = gradients(copy.deepcopy(towers), batches, list)
    graphed = torch.cuda.make_graphed_callables(towers, tuple((torch.zeros_like(batch),) for batch in batches))
    return close(gradients(graphed, batches, list if bug else reversed), want)


run_case(main)

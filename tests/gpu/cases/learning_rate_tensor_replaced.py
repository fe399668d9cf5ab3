"""A schedule replaces the optimizer's learning-rate tensor with a new one, so the captured step never sees it decay.

expect: stale-input
result: wrong
"""

import copy

import torch
from torch import nn

from support import run_case
from support.pytorch import capture, close, flat_parameters, mlp, random_batches

STEPS, DECAY = 12, 0.7


def train(model, x, y, graphed, replace):
    initial_rate = torch.tensor(0.01, device="cuda")
    optimizer = torch.optim.Adam(model.parameters(), lr=initial_rate, capturable=True)

    def step():
        optimizer.zero_grad(set_to_none=True)
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()

    if graphed:
        run = capture(step)[0].replay
    else:
        step()  # as the warm-up does
        run = step
    group = optimizer.param_groups[0]
    for _ in range(STEPS):
        run()
        if replace:
            group["lr"] = group["lr"] * DECAY  # <- blame
        else:
            group["lr"].mul_(DECAY)
    return flat_parameters(model)


def main(bug):
    model = mlp(32)
    x, y = random_batches(2, 64, 32)
    want = train(copy.deepcopy(model), x, y, graphed=False, replace=False)
    return close(train(model, x, y, graphed=True, replace=bug), want, atol=1e-3)


run_case(main)

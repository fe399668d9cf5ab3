"""With .grad set to None, autograd adopts the backward graph's static buffer, which the next micro-batch's replay
overwrites.

expect: use-after-replay
result: wrong
"""

import copy

import torch
from torch import nn

from support import run_case
from support.pytorch import close, flat_parameters

BATCH, WIDTH, MICRO_BATCHES, STEPS, LR = 32, 64, 3, 3, 0.5


def loss_of(model, x, y):
    return nn.functional.mse_loss(model(x), y) / MICRO_BATCHES


def accumulate_from_none(model, micro_batches):
    model.zero_grad(set_to_none=True)  # <- blame
    for x, y in micro_batches:
        loss_of(model, x, y).backward()  # <- blame


def accumulate_into_own_buffers(model, micro_batches):
    for p in model.parameters():
        if p.grad is None:
            p.grad = torch.zeros_like(p)
    model.zero_grad(set_to_none=False)
    for x, y in micro_batches:
        loss_of(model, x, y).backward()


def train(model, accumulate, data):
    for micro_batches in data:
        accumulate(model, micro_batches)
        with torch.no_grad():
            for p in model.parameters():
                p.add_(p.grad, alpha=-LR)
    return flat_parameters(model)


def main(bug):
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.Tanh(), nn.Linear(128, 8)).cuda()
    data = [
        [(torch.randn(BATCH, WIDTH).cuda(), torch.randn(BATCH, 8).cuda()) for _ in range(MICRO_BATCHES)]
        for _ in range(STEPS)
    ]
    want = train(copy.deepcopy(model), accumulate_into_own_buffers, data)
    graphed = torch.cuda.make_graphed_callables(model, (torch.zeros(BATCH, WIDTH, device="cuda"),))
    got = train(graphed, accumulate_from_none if bug else accumulate_into_own_buffers, data)
    return close(got, want)


run_case(main)

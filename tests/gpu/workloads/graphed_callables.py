"""Correct: training through make_graphed_callables, with several modules in one pool and eager work between them."""

import copy

import torch
from torch import nn

from support import run_workload
from support.pytorch import close, flat_parameters, mlp, random_batches


def train(modules, batches, micro_batches):
    trunk, *heads = modules
    optimizer = torch.optim.SGD([p for module in modules for p in module.parameters()], lr=0.1, momentum=0.9)
    if micro_batches > 1:
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad = torch.zeros_like(parameter)
    for step, batch in enumerate(batches):
        hidden = torch.relu(trunk(batch))
        nn.functional.mse_loss(heads[step % len(heads)](hidden), batch).backward()
        if (step + 1) % micro_batches == 0:
            optimizer.step()
            optimizer.zero_grad(set_to_none=micro_batches == 1)
    return flat_parameters(*modules)


def trains_as_eager(heads, micro_batches):
    modules, batches = tuple(mlp(64) for _ in range(1 + heads)), random_batches(12, 32, 64)
    want = train(copy.deepcopy(modules), batches, micro_batches)
    samples = tuple((torch.zeros(32, 64, device="cuda", requires_grad=index > 0),) for index in range(len(modules)))
    return close(train(torch.cuda.make_graphed_callables(modules, samples), batches, micro_batches), want)


def two_modules_in_a_row():
    return trains_as_eager(heads=1, micro_batches=1)


def a_head_chosen_each_step():
    return trains_as_eager(heads=2, micro_batches=1)


def gradients_accumulated_in_their_own_buffers():
    return trains_as_eager(heads=1, micro_batches=3)


run_workload(two_modules_in_a_row, a_head_chosen_each_step, gradients_accumulated_in_their_own_buffers)

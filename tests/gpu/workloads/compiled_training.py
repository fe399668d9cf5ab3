"""Correct: training under mode="reduce-overhead", with a graph break in the model and an eager optimizer."""

import copy

import torch
from torch import nn

from support import run_workload
from support.pytorch import close, mlp, random_batches


class TwoParts(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = mlp(64), nn.Linear(64, 64).cuda()

    def forward(self, x):
        hidden = self.first(x)
        torch._dynamo.graph_break()
        return self.second(hidden)


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for batch in batches:
        torch.compiler.cudagraph_mark_step_begin()
        loss = nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return losses


def main():
    model, batches = TwoParts(), random_batches(20, 32, 64)
    want = train(copy.deepcopy(model), batches)
    return close(train(torch.compile(model, mode="reduce-overhead"), batches), want)


run_workload(main)

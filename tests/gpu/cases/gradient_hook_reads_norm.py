"""A logging hook reads a gradient's norm with .item(), on the autograd thread, while the backward pass is captured.

expect: capture-unsafe-call
result: error
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import capture, close, mlp, random_batches


def main(bug):
    model = mlp(64)
    x, y = random_batches(2, 32, 64)
    norms = {}

    def log_norm(gradient):
        norm = gradient.norm()
        norms["first layer"] = norm.item() if bug else norm  # <- blame

    def step():
        model.zero_grad(set_to_none=True)
        nn.functional.mse_loss(model(x), y).backward()

    model[0].weight.register_hook(log_norm)
    graph, _ = capture(step)
    graph.replay()
    return close(torch.as_tensor(norms["first layer"], device="cuda"), model[0].weight.grad.norm())


run_case(main)

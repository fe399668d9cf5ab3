"""Correct: after a parameter moves, the compiled forward pass runs without graphs while its backward stays graphed."""

import torch

from support import run_workload

torch._dynamo.config.inline_inbuilt_nn_modules = False
torch._inductor.config.triton.cudagraph_unexpected_rerecord_limit = 0


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(2, 2, device="cuda"))

    def forward(self, x):
        return x * self.gain


def main():
    model, correct = torch.compile(Gain(), mode="reduce-overhead"), True
    for step in range(7):
        if step == 3:
            model.gain.data = torch.rand(2, 2, device="cuda")
        x = torch.rand(2, 2, device="cuda")
        want, loss = x.cpu(), model(x).sum()
        del x
        loss.backward()
        correct &= torch.equal(model.gain.grad.cpu(), want)
        model.gain.grad = None
    return correct


run_workload(main)

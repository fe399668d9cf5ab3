"""A layer works on the stream that was current when it was built, which is not the one being captured.

expect: capture-missed-work
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches


class Normalizer(nn.Module):
    def __init__(self, shape, remember_stream):
        super().__init__()
        self.stream = torch.cuda.current_stream() if remember_stream else None
        self.out = torch.zeros(shape, device="cuda")

    def forward(self, x):
        with torch.cuda.stream(self.stream):
            return torch.tanh(x, out=self.out)  # <- blame


@torch.no_grad()
def main(bug):
    model = nn.Sequential(Normalizer((32, 64), remember_stream=bug), mlp(64))
    batches = random_batches(4, 32, 64)
    want = [model(batch) for batch in batches]
    graphed = Graphed(model, batches[0])
    return close([graphed(batch).clone() for batch in batches], want)


run_case(main)

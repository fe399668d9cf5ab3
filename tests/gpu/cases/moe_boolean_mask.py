"""Expert routing selects rows with a boolean mask, whose data-dependent shape needs a host sync inside the capture.

expect: capture-unsafe-call
result: error
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close, random_batches

TOKENS, WIDTH, EXPERTS = 64, 96, 4


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)) for _ in range(EXPERTS)
        )

    def forward(self, x, sparse):
        choice = self.router(x).argmax(dim=-1)
        out = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            mine = choice == index
            if sparse:
                out[mine] = expert(x[mine])  # <- blame
            else:
                out = torch.where(mine.unsqueeze(1), expert(x), out)
        return x + out


@torch.no_grad()
def main(bug):
    model = Mixture().cuda().eval()
    batches = random_batches(4, TOKENS, WIDTH)
    want = [model(batch, sparse=False) for batch in batches]

    graphed = Graphed(lambda x: model(x, sparse=bug), batches[0])
    got = [graphed(batch).clone() for batch in batches]
    return close(got, want)


run_case(main)

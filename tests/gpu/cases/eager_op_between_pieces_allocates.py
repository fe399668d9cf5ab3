"""An eager op between two graph pieces returns a new tensor each step, while the second piece reads the one from
capture time.

expect: graph-use-after-free
result: wrong
"""

import torch
from torch import nn

from support import run_case

TOKENS, WIDTH, STEPS = 64, 128, 10


class Piece:
    """Captures on its first call and, like a piecewise compiler, trusts later calls to pass the same addresses."""

    def __init__(self, function, pool):
        self.function, self.pool, self.graph = function, pool, None

    def __call__(self, *arguments):
        if self.graph is None:
            self.function(*arguments)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, pool=self.pool):
                self.out = self.function(*arguments)
        self.graph.replay()
        return self.out


class PiecewiseModel:
    def __init__(self, first, second, persistent):
        pool = torch.cuda.graph_pool_handle()
        self.before, self.after = Piece(first, pool), Piece(second, pool)
        self.x = torch.zeros(TOKENS, WIDTH, device="cuda")
        self.mixed = torch.zeros_like(self.x) if persistent else None

    def mix(self, hidden, lengths):
        parts = [segment.cumsum(0) for segment in hidden.split(lengths)]
        return torch.cat(parts, out=self.mixed)  # <- blame

    def __call__(self, x, lengths):
        self.x.copy_(x)
        return self.after(self.mix(self.before(self.x), lengths)).cpu()  # <- blame


@torch.no_grad()
def main(bug):
    torch.manual_seed(0)
    first, second = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(2))
    steps = [(torch.randn(TOKENS, WIDTH), [TOKENS - 5 * step - 1, 5 * step + 1]) for step in range(STEPS)]
    want = [second(torch.cat([part.cumsum(0) for part in first(x).split(lengths)])) for x, lengths in steps]
    model, admitted, got = PiecewiseModel(first.cuda(), second.cuda(), persistent=not bug), [], []
    for step, (x, lengths) in enumerate(steps):
        if step in (4, 7):
            admitted.append(torch.zeros(TOKENS, WIDTH, device="cuda"))
        got.append(model(x, lengths))
    wrong = sum(not torch.allclose(a, b, atol=1e-3) for a, b in zip(got, want))
    print("wrong steps:", wrong, "of", STEPS)
    return wrong == 0


run_case(main)

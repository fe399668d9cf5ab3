"""Activation statistics are gathered on a side stream that nothing waits for, since the step does not need them.

expect: capture-unjoined
result: error
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, matches_eager, mlp, random_batches


@torch.no_grad()
def main(bug):
    model, batches = mlp(64), random_batches(4, 32, 64)
    statistics, peak = torch.cuda.Stream(), torch.zeros((), device="cuda")

    def forward(x):
        statistics.wait_stream(torch.cuda.current_stream())  # <- blame
        with torch.cuda.stream(statistics):
            torch.maximum(peak, x.abs().max(), out=peak)  # <- blame
        out = model(x)
        if not bug:
            torch.cuda.current_stream().wait_stream(statistics)
        return out

    graphed = Graphed(forward, batches[0])
    return matches_eager(graphed, model, batches) and close(peak, torch.stack(batches).abs().max())


run_case(main)

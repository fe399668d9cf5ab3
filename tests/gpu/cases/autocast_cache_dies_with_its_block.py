"""Warm-up and capture share an autocast block, so the graph reads cached weight casts that leaving the block frees.

expect: graph-use-after-free
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches


def main(bug):
    model, fine_tuned = mlp(128), mlp(128)
    batches = random_batches(4, 32, 128)
    with torch.autocast("cuda", torch.float16, cache_enabled=bug):  # <- blame
        graphed = Graphed(lambda x: model(x).detach(), batches[0])  # <- blame

    model.load_state_dict(fine_tuned.state_dict())
    got = [graphed(batch).float() for batch in batches]
    with torch.no_grad():
        return close(got, [fine_tuned(batch) for batch in batches], atol=1e-2)


run_case(main)

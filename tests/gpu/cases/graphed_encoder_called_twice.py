"""One make_graphed_callables encoder embeds queries and then documents, so the documents are compared to themselves.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import close, mlp, random_batches


def similarity(encoder, queries, documents, keep):
    left = keep(encoder(queries))  # <- blame
    right = encoder(documents)  # <- blame
    return left @ right.T  # <- blame


def main(bug):
    encoder = mlp(64)
    pairs = [random_batches(2, 32, 64) for _ in range(4)]
    with torch.no_grad():
        want = [similarity(encoder, *pair, torch.clone) for pair in pairs]

    graphed = torch.cuda.make_graphed_callables(encoder, (torch.zeros(32, 64, device="cuda"),))
    with torch.no_grad():
        got = [similarity(graphed, *pair, torch.detach if bug else torch.clone) for pair in pairs]
    return close(got, want)


run_case(main)

"""With dynamic shapes, reduce-overhead records a graph for every sequence length, and few lengths ever come again.

expect: graph-churn
result: correct
"""

import random

import torch
from torch import nn

from support import run_case
from support.pytorch import close

WIDTH, BUCKET, REQUESTS, PASSES = 64, 128, 60, 3


def refine(tokens):
    return tokens + 0.1 * torch.tanh(tokens)


def serve(step, tokens):
    for _ in range(PASSES):
        tokens = step(tokens).clone()  # <- blame
    return tokens


@torch.no_grad()
def main(bug):
    lengths = random.Random(0).sample(range(WIDTH + 1, 2 * BUCKET), REQUESTS)
    requests = [torch.randn(length, WIDTH).cuda() for length in lengths]
    compiled = torch.compile(refine, mode="reduce-overhead", dynamic=True)
    got = []
    for tokens in requests:
        padded = tokens if bug else nn.functional.pad(tokens, (0, 0, 0, -len(tokens) % BUCKET))
        got.append(serve(compiled, padded)[: len(tokens)])
    return close(got, [serve(refine, tokens) for tokens in requests])


run_case(main)

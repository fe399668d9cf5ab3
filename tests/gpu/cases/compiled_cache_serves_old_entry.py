"""Features from a warm reduce-overhead function are memoized by frame, so a revisited frame gets a newer one's.

expect: use-after-replay
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import close, random_batches

VISITS = (0, 1, 0, 2, 3, 1, 2)


def extract(frame):
    return nn.functional.normalize(torch.tanh(frame), dim=-1)


@torch.no_grad()
def main(bug):
    frames = random_batches(4, 32, 64)
    query = torch.randn(64, device="cuda")
    want = [extract(frames[index]) @ query for index in VISITS]

    compiled = torch.compile(extract, mode="reduce-overhead")
    for _ in range(3):
        compiled(frames[0])
    memo, got = {}, []
    for index in VISITS:
        if index not in memo:
            features = compiled(frames[index])  # <- blame
            memo[index] = features if bug else features.clone()  # <- blame
        got.append(memo[index] @ query)  # <- blame
    return close(got, want)


run_case(main)

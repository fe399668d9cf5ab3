"""Greedy decoding feeds each token back correctly, but keeps views of the output: the text is one token, repeated.

expect: use-after-replay
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, mlp

BATCH, WIDTH, VOCAB, STEPS = 4, 64, 500, 10


def generate(step, token, copy_tokens):
    text = []
    for _ in range(STEPS):
        token = step(token)  # <- blame
        text.append(token[:, None].clone() if copy_tokens else token[:, None])  # <- blame
    return torch.cat(text, dim=1)  # <- blame


@torch.no_grad()
def main(bug):
    model = nn.Sequential(nn.Embedding(VOCAB, WIDTH).cuda(), mlp(WIDTH, VOCAB))
    first = torch.randint(VOCAB, (BATCH,)).cuda()

    def step(token):
        return model(token).argmax(dim=-1)

    want = generate(step, first, copy_tokens=True)
    return torch.equal(generate(Graphed(step, first), first, copy_tokens=not bug), want)


run_case(main)

"""A prompt cache stores the encoder graph's output, so a hit returns the embedding of whichever prompt missed last.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches

REQUESTS = (0, 1, 2, 0, 3, 1)


class PromptCache:
    def __init__(self, encode, copy_entries):
        self.encode = encode
        self.copy_entries = copy_entries
        self.entries = {}

    def get(self, key, tokens):
        if key not in self.entries:
            embedding = self.encode(tokens)  # <- blame
            self.entries[key] = embedding.clone() if self.copy_entries else embedding  # <- blame
        return self.entries[key]


@torch.no_grad()
def main(bug):
    encoder, head = mlp(64), mlp(64, 8)
    prompts = random_batches(4, 16, 64)
    want = [head(encoder(prompts[key])) for key in REQUESTS]

    cache = PromptCache(Graphed(encoder, prompts[0]), copy_entries=not bug)
    got = []
    for key in REQUESTS:
        embedding = cache.get(key, prompts[key])
        got.append(head(embedding))  # <- blame
    return close(got, want)


run_case(main)

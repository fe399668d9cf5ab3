"""Graphs are cached by exact sequence length, so nearly every request captures a graph that replays once (slow, not
wrong).

expect: graph-churn, at a callee
result: correct
"""

import random

import torch
from torch import nn

from support import run_case
from support.pytorch import close

WIDTH, TAGS, BUCKET, REQUESTS = 128, 9, 128, 80


class GraphCache:
    def __init__(self, model):
        self.model = model
        self.entries = {}
        self.side = torch.cuda.Stream()
        # Sharing is safe here: replays never overlap, and each output is copied out at once.
        self.pool = torch.cuda.graph_pool_handle()

    def capture(self, length):
        static_in = torch.zeros(length, WIDTH, device="cuda")
        graph = torch.cuda.CUDAGraph()
        self.side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.side):
            self.model(static_in)
            self.side.synchronize()
            graph.capture_begin(pool=self.pool)
            static_out = self.model(static_in)
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.side)
        return graph, static_in, static_out

    def run(self, tokens, length):
        if length not in self.entries:
            self.entries[length] = self.capture(length)
        graph, static_in, static_out = self.entries[length]
        static_in[: len(tokens)].copy_(tokens)
        graph.replay()
        return static_out[: len(tokens)].clone()


@torch.no_grad()
def main(bug):
    tagger = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256), nn.GELU(), nn.Linear(256, TAGS)).cuda().eval()
    lengths = random.Random(0).choices(range(8, 2 * BUCKET + 1), k=REQUESTS)
    requests = [torch.randn(length, WIDTH).cuda() for length in lengths]
    want = [tagger(tokens) for tokens in requests]

    cache = GraphCache(tagger)
    got = []
    for tokens in requests:
        if bug:
            got.append(cache.run(tokens, len(tokens)))  # <- blame
        else:
            got.append(cache.run(tokens, -(-len(tokens) // BUCKET) * BUCKET))
    print("graphs captured:", len(cache.entries), "for", REQUESTS, "requests")
    return close(torch.cat(got), torch.cat(want))


run_case(main)

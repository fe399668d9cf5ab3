"""A discarded runner sits in a reference cycle, and the collector destroys its graph during the next capture.

expect: capture-unsafe-call
result: error
"""

import gc

import torch
from torch import nn

from support import run_case
from support.pytorch import close, warm_up

WIDTH = 128


class Runner:
    def __init__(self, encoder, head, batch_size, collect_while_capturing=False):
        self.callbacks = {"infer": self.infer}  # a bound method: the runner refers to itself
        self.static_in = torch.zeros(batch_size, WIDTH, device="cuda")
        side = warm_up(lambda: head(encoder(self.static_in)))
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=side):
            hidden = encoder(self.static_in)
            if collect_while_capturing:
                # Stands in for an automatic collection, pinned here so that every run is the same.
                gc.collect()  # <- blame
            self.static_out = head(hidden)

    def infer(self, batch):
        self.static_in.copy_(batch)
        self.graph.replay()
        return self.static_out.clone()


@torch.no_grad()
def main(bug):
    gc.disable()
    encoder = nn.Sequential(nn.Linear(WIDTH, 256), nn.GELU()).cuda().eval()
    head = nn.Linear(256, 10).cuda().eval()
    small, large = torch.randn(8, WIDTH).cuda(), torch.randn(32, WIDTH).cuda()
    want = torch.cat([head(encoder(small)), head(encoder(large))])

    runner = Runner(encoder, head, 8)
    first = runner.infer(small)
    torch.cuda.synchronize()
    del runner
    if not bug:
        gc.collect()
    runner = Runner(encoder, head, 32, collect_while_capturing=bug)
    got = torch.cat([first, runner.infer(large)])
    return close(got, want)


run_case(main)

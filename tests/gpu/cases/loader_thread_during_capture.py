"""A loader thread pins and uploads the next batch while the main thread captures in the process-wide (global) mode.

expect: capture-cross-thread
result: error
"""

from concurrent.futures import ThreadPoolExecutor, wait

import torch
from torch import nn

from support import run_case
from support.pytorch import close, warm_up

BATCH, WIDTH = 256, 512


class Loader:
    def __init__(self, host_batches):
        self.host_batches = host_batches
        self.device_batches = [torch.empty(BATCH, WIDTH, device="cuda") for _ in host_batches]
        self.pinned = []  # kept, so that each batch needs a new pinned allocation
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())

    def fetch(self, index):
        self.pinned.append(self.host_batches[index].pin_memory())  # <- blame
        with torch.cuda.stream(self.stream):
            self.device_batches[index].copy_(self.pinned[-1], non_blocking=True)
        self.stream.record_event().synchronize()  # <- blame
        return self.device_batches[index]


@torch.no_grad()
def main(bug):
    backbone = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()).cuda().eval()
    head = nn.Linear(WIDTH, 10).cuda().eval()
    host_batches = [torch.randn(BATCH, WIDTH) for _ in range(2)]
    want = [head(backbone(batch.cuda())) for batch in host_batches]

    loader = Loader(host_batches)
    with ThreadPoolExecutor(max_workers=1) as thread:
        first = thread.submit(loader.fetch, 0).result()
        static_in = first.clone()
        side = warm_up(lambda: head(backbone(static_in)))

        def forward_while_prefetching():
            features = backbone(static_in)
            prefetch = thread.submit(loader.fetch, 1)
            wait([prefetch])  # makes the overlap, a matter of luck in real runs, certain
            return head(features), prefetch

        graph = torch.cuda.CUDAGraph()
        if bug:
            with torch.cuda.graph(graph, stream=side):  # <- blame
                static_out, prefetch = forward_while_prefetching()
        else:
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                static_out, prefetch = forward_while_prefetching()
        second = prefetch.result()

    got = []
    for batch in (first, second):
        static_in.copy_(batch)
        graph.replay()
        got.append(static_out.clone())
    return close(got, want)


run_case(main)

"""The static input is channels-last, so reshape() copies it, and each frame is written into that copy.

expect: stale-input
result: wrong
"""

import torch

from support import run_case
from support.models import convnet
from support.pytorch import capture, close, random_batches

SHAPE = (2, 3, 32, 32)


@torch.no_grad()
def main(bug):
    network = convnet().to(memory_format=torch.channels_last).half()
    static_in = torch.zeros(SHAPE, device="cuda", dtype=torch.half).contiguous(memory_format=torch.channels_last)
    frames = [frame.half() for frame in random_batches(6, static_in.numel())]
    want = [network(frame.view(SHAPE)).cpu().float() for frame in frames]
    graph, static_out = capture(lambda: network(static_in))

    got = []
    for frame in frames:
        if bug:
            static_in.reshape(-1).copy_(frame)  # <- blame
        else:
            static_in.copy_(frame.view(SHAPE))
        graph.replay()
        got.append(static_out.cpu().float())
    return close(got, want, atol=1e-2)


run_case(main)

"""A model goes to the CPU to make room for another, and comes back at new addresses that its graph does not know.

expect: graph-use-after-free
result: wrong
"""

import torch

from support import run_case
from support.models import convnet
from support.pytorch import Graphed, close, random_batches


@torch.no_grad()
def main(bug):
    decoder = convnet()
    first, second = random_batches(2, 2, 3, 32, 32)
    graphed = Graphed(decoder, first)
    got = [graphed(first).clone()]

    decoder.cpu()  # <- blame
    upscaler = convnet()
    upscaler(first)
    decoder.cuda()  # <- blame

    if not bug:
        graphed = Graphed(decoder, second)
    got.append(graphed(second).clone())
    return close(got, [decoder(first), decoder(second)], atol=1e-3)


run_case(main)

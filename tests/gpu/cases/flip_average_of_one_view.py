"""Test-time augmentation averages an image's masks with its mirror's, but both are the same static output.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.models import convnet
from support.pytorch import Graphed, close, random_batches


@torch.no_grad()
def main(bug):
    network = convnet()

    def segment(images):
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return network(images)

    batches = random_batches(4, 2, 3, 32, 32)
    want = [(segment(images) + segment(images.flip(-1)).flip(-1)) / 2 for images in batches]
    graphed = Graphed(segment, batches[0] if bug else batches[0].repeat(2, 1, 1, 1))
    got = []
    for images in batches:
        if bug:
            plain = graphed(images)  # <- blame
            mirrored = graphed(images.flip(-1))  # <- blame
        else:
            plain, mirrored = graphed(torch.cat([images, images.flip(-1)])).chunk(2)
        got.append((plain + mirrored.flip(-1)) / 2)  # <- blame
    return close(got, want, atol=3e-2)


run_case(main)

"""A teacher's moving average is assigned to `.data`, which frees the weights that the teacher's graph reads.

expect: graph-use-after-free
result: wrong
"""

import torch

from support import run_case
from support.models import convnet
from support.pytorch import Graphed, close, random_batches

DECAY = 0.8


@torch.no_grad()
def main(bug):
    student, teacher = convnet(), convnet()
    batches = random_batches(5, 4, 3, 16, 16)
    graphed = Graphed(teacher, batches[0])
    got, want = [], []
    for images in batches:
        for average, weight in zip(teacher.parameters(), student.parameters(), strict=True):
            if bug:
                average.data = DECAY * average.data + (1 - DECAY) * weight.data  # <- blame
            else:
                average.data.mul_(DECAY).add_(weight.data, alpha=1 - DECAY)
        got.append(graphed(images).clone())
        want.append(teacher(images))
    return close(got, want, atol=1e-3)


run_case(main)

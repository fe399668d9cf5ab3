"""A graph downloads its metrics into a pinned buffer, and the logger's reset() replaces that buffer with a new one.

expect: graph-host-memory
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches

CLASSES = 10


class Logger:
    def __init__(self):
        self.reset()

    def reset(self):
        self.shares = torch.zeros(CLASSES, pin_memory=True)  # <- blame


@torch.no_grad()
def main(bug):
    model, logger = mlp(64, CLASSES), Logger()
    batches = random_batches(6, 32, 64)

    def class_shares(batch):
        return model(batch).softmax(dim=1).mean(dim=0)

    def step(batch):
        logger.shares.copy_(class_shares(batch), non_blocking=True)  # <- blame

    graphed, got = Graphed(step, batches[0]), []
    for index, batch in enumerate(batches):
        if index == 3:
            if bug:
                logger.reset()  # <- blame
            else:
                logger.shares.zero_()
        graphed(batch)
        torch.cuda.synchronize()
        got.append(logger.shares.tolist())
    return close(torch.tensor(got), torch.stack([class_shares(batch) for batch in batches]).cpu())


run_case(main)

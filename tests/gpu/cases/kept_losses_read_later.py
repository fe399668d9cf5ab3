"""To avoid a sync each step, detached losses go into a dict and are read with .item() after the epoch.

expect: use-after-replay
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches


@torch.no_grad()
def main(bug):
    model = mlp(64)
    batches = [batch * (1 + step) for step, batch in enumerate(random_batches(8, 32, 64))]

    def validation_loss(batch):
        return nn.functional.mse_loss(model(batch), batch)

    want = [validation_loss(batch).item() for batch in batches]

    graphed = Graphed(validation_loss, batches[0])
    history = {}
    for step, batch in enumerate(batches):
        loss = graphed(batch)  # <- blame
        history[step] = loss.detach() if bug else loss.detach().clone()  # <- blame
    got = [loss.item() for loss in history.values()]  # <- blame
    return close(torch.tensor(got), torch.tensor(want))


run_case(main)

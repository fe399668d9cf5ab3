"""An evaluation loop appends each batch's logits to a list and stacks them at the end: all are the last batch's.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches


@torch.no_grad()
def main(bug):
    model = mlp(64, 10)
    batches = random_batches(6, 32, 64)
    want = torch.stack([model(batch) for batch in batches])

    graphed = Graphed(model, batches[0])
    predictions = []
    for batch in batches:
        logits = graphed(batch)  # <- blame
        predictions.append(logits if bug else logits.clone())  # <- blame
    got = torch.stack(predictions)  # <- blame
    return close(got, want)


run_case(main)

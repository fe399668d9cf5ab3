"""Once its graph is warm, a reduce-overhead model overwrites the outputs kept in a list, and raises no error.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import close, mlp, random_batches


@torch.no_grad()
def main(bug):
    model = mlp(64, 10)
    batches = random_batches(6, 32, 64)
    want = torch.stack([model(batch) for batch in batches])

    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(3):
        compiled(batches[0])
    predictions = []
    for batch in batches:
        logits = compiled(batch)  # <- blame
        predictions.append(logits if bug else logits.clone())  # <- blame
    got = torch.stack(predictions)  # <- blame
    return close(got, want)


run_case(main)

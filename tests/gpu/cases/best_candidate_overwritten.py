"""A search remembers the output of its best candidate so far, which the candidates after it overwrite.

expect: use-after-replay
result: wrong
limit: one read of one stale alias
"""

import torch

from support import run_case
from support.models import convnet
from support.pytorch import Graphed, close, random_batches


@torch.no_grad()
def main(bug):
    restorer = convnet(outputs=3)
    (photo,) = random_batches(1, 1, 3, 48, 48)
    reference = restorer(photo)

    def attempt(candidate):
        image = restorer(candidate)
        return {"image": image, "error": (image - reference).square().mean()}

    graphed = Graphed(attempt, photo)
    lowest, best = float("inf"), None
    for gain in (0.25, 0.5, 1.0, 1.5, 2.0, 3.0):
        result = graphed(gain * photo)  # <- blame
        error = result["error"].item()
        if error < lowest:
            lowest = error
            best = result["image"].detach() if bug else result["image"].cpu()  # <- blame
    delivered = best.cpu()  # <- blame
    return close(delivered, reference.cpu(), atol=1e-3)


run_case(main)

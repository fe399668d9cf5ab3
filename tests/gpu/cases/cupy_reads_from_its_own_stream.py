"""CuPy post-processes a view of a PyTorch graph's output on its default stream, while the replay runs on another.

expect: unsynchronized-replay
result: wrong
"""

import cupy as cp
import numpy as np
import torch

from support import run_case
from support.pytorch import Graphed, SlowRefiner, random_batches


@torch.no_grad()
def main(bug):
    refiner = SlowRefiner()
    latents = random_batches(3, *SlowRefiner.SHAPE)
    want = [refiner(latent).tanh()[0].cpu().numpy() for latent in latents]
    graphed, inference = Graphed(refiner, latents[0]), torch.cuda.Stream()
    view = cp.from_dlpack(graphed.output)
    squashed = cp.tanh(cp.zeros_like(view))
    torch.cuda.synchronize()

    got = []
    for latent in latents:
        with torch.cuda.stream(inference):
            graphed(latent)  # <- blame
        if not bug:
            inference.synchronize()
        cp.tanh(view, out=squashed)  # <- blame
        got.append(squashed[0].get())
    torch.cuda.synchronize()
    return np.allclose(got, want, atol=1e-3)


run_case(main)

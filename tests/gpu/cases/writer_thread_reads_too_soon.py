"""A writer thread is told that a result is ready when its replay is only enqueued, and reads it on a stream of its own.

expect: unsynchronized-replay
result: wrong
"""

from concurrent.futures import ThreadPoolExecutor

import torch

from support import run_case
from support.pytorch import Graphed, SlowRefiner, close, random_batches


@torch.no_grad()
def main(bug):
    refiner = SlowRefiner()
    latents = random_batches(3, *SlowRefiner.SHAPE)
    want = [refiner(latent)[:, :8].clamp(-1, 1).cpu() for latent in latents]
    graphed, writer_stream = Graphed(refiner, latents[0]), torch.cuda.Stream()
    torch.cuda.synchronize()

    def write(result, done):
        if not bug:
            done.synchronize()
        with torch.cuda.stream(writer_stream):
            return result[:, :8].clamp(-1, 1).cpu()  # <- blame

    got = []
    with ThreadPoolExecutor(1, thread_name_prefix="writer") as writer:
        for latent in latents:
            result = graphed(latent)  # <- blame
            got.append(writer.submit(write, result, torch.cuda.current_stream().record_event()).result())
    return close(got, want, atol=1e-3)


run_case(main)

"""A captured step updates its weight average on a side stream that was never forked, so the update runs only once.

expect: capture-missed-work
result: wrong
"""

import torch

from support import run_case
from support.models import Trainer
from support.pytorch import close, random_batches, warm_up

RATE = 0.3


def main(bug):
    batches = random_batches(6, 32, 64)
    trainer, static_batch = Trainer(64), batches[0].clone()
    weights = [parameter.detach() for parameter in trainer.model.parameters()]
    averages = [weight.clone() for weight in weights]
    torch._foreach_lerp_(averages, weights, RATE)
    stream, averager = warm_up(lambda: trainer(static_batch)), torch.cuda.Stream()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        trainer(static_batch)
        if not bug:
            averager.wait_stream(stream)
        with torch.cuda.stream(averager):  # <- blame
            torch._foreach_lerp_(averages, weights, RATE)  # <- blame
        if not bug:
            stream.wait_stream(averager)
    torch.cuda.synchronize()

    want = [average.clone() for average in averages]
    for batch in batches:
        static_batch.copy_(batch)
        graph.replay()
        torch._foreach_lerp_(want, weights, RATE)
    return close(averages, want)


run_case(main)

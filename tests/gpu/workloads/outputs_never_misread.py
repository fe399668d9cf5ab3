"""Correct: outputs that are overwritten unread, read twice or kept, but never taken for an earlier replay's."""

import torch

from support import run_workload
from support.pytorch import Graphed, close, mlp, random_batches


def set_up():
    model, batches = mlp(64), random_batches(8, 32, 64)
    return model, batches, Graphed(model, batches[0])


@torch.no_grad()
def benchmark_then_check():
    model, batches, graphed = set_up()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(200):
        graphed.graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) > 0 and torch.allclose(graphed.output, model(batches[0]), atol=1e-4)


@torch.no_grad()
def benchmark_on_fresh_inputs():
    model, batches, graphed = set_up()
    correct = True
    for use in (lambda x: x * x, lambda x: torch.cat([x, x]), lambda x: x @ x.T, lambda x: x + x):
        for batch in batches:
            out = graphed(batch)
        correct &= close(use(out), use(model(batches[-1])))
    return correct


@torch.no_grad()
def one_warm_up_replay_then_two_reads():
    model, batches, graphed = set_up()
    graphed(batches[0])
    out, want = graphed(batches[1]), model(batches[1])
    return close(torch.stack([out.min(), out.max()]), torch.stack([want.min(), want.max()]))


@torch.no_grad()
def kept_but_only_the_last_is_read():
    model, batches, graphed = set_up()
    outputs = [graphed(batch) for batch in batches]
    return len(outputs) == len(batches) and close(outputs[-1], model(batches[-1]))


@torch.no_grad()
def views_made_once_and_read_each_step():
    model, batches, graphed = set_up()
    halves = dict(zip(("mean", "spread"), graphed.output.chunk(2, dim=1), strict=True))
    got = []
    for batch in batches:
        graphed(batch)
        got.append(halves["mean"] - halves["spread"])
    return close(got, [torch.sub(*model(batch).chunk(2, dim=1)) for batch in batches])


@torch.no_grad()
def summed_as_they_come():
    model, batches, graphed = set_up()
    total = torch.zeros_like(batches[0])
    for batch in batches:
        total += graphed(batch)
    return close(total, sum(model(batch) for batch in batches))


@torch.no_grad()
def fed_back_and_read_at_the_end():
    model, batches, graphed = set_up()
    got = want = batches[0]
    for _ in range(10):
        got, want = graphed(got), model(want)
    return close(got * got, want * want)


run_workload(
    benchmark_then_check,
    benchmark_on_fresh_inputs,
    one_warm_up_replay_then_two_reads,
    kept_but_only_the_last_is_read,
    views_made_once_and_read_each_step,
    summed_as_they_come,
    fed_back_and_read_at_the_end,
)

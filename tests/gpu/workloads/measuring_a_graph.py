"""Correct: what people do to time and test a graph. Outputs are discarded, copied for nothing, or compared."""

import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support import run_workload
from support.models import convnet
from support.pytorch import MIB, Graphed, close, mlp, random_batches


def set_up():
    network, batches = convnet(), random_batches(6, 2, 3, 32, 32)
    return network, Graphed(network, batches[0]), batches


@torch.no_grad()
def same_input_gives_same_output():
    _, graphed, batches = set_up()
    drift = []
    for batch in batches:
        first = graphed(batch).clone()
        second = graphed(batch)
        drift.append((second - first).abs().max().item())
    return max(drift) < 1e-5


@torch.no_grad()
def timed_with_events_and_a_cold_cache():
    network, graphed, batches = set_up()
    flush = torch.empty(64 * MIB, dtype=torch.int8, device="cuda")
    timers = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in batches]
    for (start, end), batch in zip(timers, batches, strict=True):
        flush.zero_()
        start.record()
        output = graphed(batch)
        end.record()
    timers[-1][1].synchronize()
    timed = all(start.elapsed_time(end) > 0 for start, end in timers)
    return timed and bool(output.isfinite().all()) and close(output, network(batches[-1]), atol=1e-3)


@torch.no_grad()
def eager_and_graphed_in_turn():
    network, graphed, batches = set_up()
    for batch in batches * 3:
        eager = network(batch)
        output = graphed(batch)
    absolute = (output - eager).abs().max()
    relative = (output - eager).norm() / output.norm()
    return absolute.item() < 1e-3 and relative.item() < 1e-3


@torch.no_grad()
def eager_baseline_on_the_static_input():
    network, graphed, _ = set_up()
    (static_in,) = graphed.inputs
    for _ in range(10):
        graphed.graph.replay()
        noisy = static_in + 0.1 * torch.randn_like(static_in)
        network(noisy)
    return close(graphed.output, network(static_in), atol=1e-3)


@torch.no_grad()
def warm_up_replays_then_clones_thrown_away():
    network, graphed, batches = set_up()
    for _ in range(3):
        graphed(torch.randn_like(batches[0]))
    for batch in batches * 4:
        graphed(batch).clone()
    output = graphed(batches[0])
    statistics = torch.stack([output.min(), output.mean(), output.max()])
    want = network(batches[0])
    return close(statistics, torch.stack([want.min(), want.mean(), want.max()]), atol=1e-3)


@torch.no_grad()
def a_timer_collects_what_each_call_returns():
    network, graphed, batches = set_up()
    returned = [graphed(batch) for batch in batches]
    shapes = {output.shape for output in returned}
    return len(shapes) == 1 and close(returned[-1], network(batches[-1]), atol=1e-3)


@torch.no_grad()
def a_sweep_captures_each_length_and_drops_it():
    correct = True
    for length in (64, 128, 192, 256, 384, 512):
        q, k, v = (torch.randn(2, 4, length, 64, device="cuda", dtype=torch.half) for _ in range(3))
        graphed = Graphed(lambda *operands: attention(*operands, is_causal=True), q, k, v)
        for _ in range(50):
            graphed.graph.replay()
        correct &= close(graphed.output, attention(q, k, v, is_causal=True), atol=1e-2)
        del graphed
    return correct


@torch.no_grad()
def two_captures_of_one_model_agree():
    model, batches = mlp(64), random_batches(5, 16, 64)
    one, other = Graphed(model, batches[0]), Graphed(model, batches[0])
    return all((one(batch) - other(batch)).abs().max().item() < 1e-5 for batch in batches)


run_workload(
    same_input_gives_same_output,
    timed_with_events_and_a_cold_cache,
    eager_and_graphed_in_turn,
    eager_baseline_on_the_static_input,
    warm_up_replays_then_clones_thrown_away,
    a_timer_collects_what_each_call_returns,
    a_sweep_captures_each_length_and_drops_it,
    two_captures_of_one_model_agree,
)

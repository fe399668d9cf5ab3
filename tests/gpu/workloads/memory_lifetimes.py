"""Correct: device and pinned memory is freed, replaced and refused around graphs, but never under a graph that runs."""

import torch

from support import run_workload
from support.pytorch import MIB, Graphed, capture, close, limit_memory, matches_eager, mlp, random_batches


@torch.no_grad()
def weights_reloaded_in_place():
    model, batches = mlp(64), random_batches(3, 32, 64)
    graphed = Graphed(model, batches[0])
    correct = True
    for _ in range(3):
        model.load_state_dict(mlp(64).state_dict())
        correct &= matches_eager(graphed, model, batches)
    torch.cuda.empty_cache()
    return correct and matches_eager(graphed, model, batches)


@torch.no_grad()
def captured_again_after_new_weights():
    model, batches = mlp(64), random_batches(20, 32, 64)
    graphed = Graphed(model, batches[0])
    before = matches_eager(graphed, model, batches)
    model.load_state_dict(mlp(64).state_dict(), assign=True)  # the first graph lives on, but never runs again
    return before and matches_eager(Graphed(model, batches[0]), model, batches)


@torch.no_grad()
def neighbours_freed_after_the_capture():
    model, batches = mlp(64), random_batches(4, 32, 64)
    scratch = random_batches(20, 32, 64)
    torch._foreach_mul_(scratch, 2.0)  # leaves their addresses in the bytes that later kernel arguments do not use

    def forward(x):
        parts = torch._foreach_add([model(x), x.T.contiguous().T], 1.0)
        return torch.cat(parts, dim=1).sum(dim=0)

    graphed = Graphed(forward, batches[0])
    scratch.clear()
    return matches_eager(graphed, forward, batches)


def pinned_buffers_kept_and_refilled():
    host_in, host_out = torch.zeros(256).pin_memory(), torch.zeros(256).pin_memory()
    graph, _ = capture(lambda: host_out.copy_(host_in.to("cuda", non_blocking=True) * 2, non_blocking=True))
    correct = True
    for _ in range(6):
        other = torch.randn(256).pin_memory()  # goes through the pinned cache, beside the graph's own buffers
        host_in.copy_(other)
        graph.replay()
        torch.cuda.current_stream().synchronize()
        correct &= close(host_out, 2 * other)
    return correct


@torch.no_grad()
def batches_pinned_through_the_cache():
    model = mlp(64)
    graphed = Graphed(model, torch.zeros(32, 64, device="cuda"))
    correct = True
    for _ in range(100):
        batch = torch.randn(32, 64).pin_memory().to("cuda", non_blocking=True)
        correct &= close(graphed(batch), model(batch))
    return correct


def batch_size_halved_until_it_fits():
    limit_memory(torch.cuda.memory_reserved() + 256 * MIB)
    for rows in (2048, 1024, 512, 32):
        try:
            batch = torch.ones(rows, MIB, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            continue
        return all(batch.max().item() == 1 for _ in range(20))
    return False


run_workload(
    weights_reloaded_in_place,
    captured_again_after_new_weights,
    neighbours_freed_after_the_capture,
    pinned_buffers_kept_and_refilled,
    batches_pinned_through_the_cache,
    batch_size_halved_until_it_fits,
)

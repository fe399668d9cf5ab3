"""Correct: what may happen during and beside a capture. Kernels load, memory is allocated, other threads work."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from support import run_workload
from support.pytorch import MIB, Graphed, capture, close, limit_memory, matches_eager, mlp, random_batches


def kernels_loaded_lazily_in_the_capture():
    def never_run_before(x):
        return torch.cumsum(torch.atan(x).flip(0), dim=1).log_softmax(dim=1)

    batches = random_batches(4, 32, 64)
    return matches_eager(Graphed(never_run_before, batches[0], warm_ups=0), never_run_before, batches)


def dropout_and_noise_in_the_capture():
    ones = torch.ones(4096, device="cuda")
    graph, sample = capture(lambda: nn.functional.dropout(ones, 0.5) + 0.01 * torch.randn_like(ones))
    for _ in range(5):
        graph.replay()
    first = sample.clone()
    graph.replay()
    return not close(sample, first) and abs((sample * sample).mean().item() - 2) < 0.3


def a_generator_of_its_own():
    generator, graph = torch.Generator("cuda").manual_seed(1), torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        noise = torch.rand(4096, device="cuda", generator=generator)
    means = []
    for _ in range(4):
        graph.replay()
        means.append(noise.mean().item())
    return len(set(means)) > 1 and all(abs(mean - 0.5) < 0.05 for mean in means)


@torch.no_grad()
def another_thread_beside_a_thread_local_capture():
    model, batches = mlp(64), random_batches(4, 32, 64)
    own_stream, sums = torch.cuda.Stream(), []

    def unrelated_work():
        with torch.cuda.stream(own_stream):
            sums.append(torch.ones(1 << 16).pin_memory().to("cuda", non_blocking=True).sum().item())

    with ThreadPoolExecutor(max_workers=1) as worker:

        def forward(x):
            hidden = model(x)
            worker.submit(unrelated_work).result()
            return hidden + x

        graphed = Graphed(forward, batches[0], capture_error_mode="thread_local")
    return sums == [1 << 16] * 2 and matches_eager(graphed, lambda x: model(x) + x, batches)


@torch.no_grad()
def cudnn_autotunes_before_the_capture():
    limit_memory(2048 * MIB)  # under cudaMallocAsync, the search for a workspace tries to take all free memory
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    model = nn.Sequential(*(nn.Conv2d(8 * n, 8 * (n + 1), 3, padding=1) for n in range(1, 5))).cuda()
    correct = True
    for side in (16, 24, 32):
        batches = random_batches(10, 4, 8, side, side)
        correct &= matches_eager(Graphed(model, batches[0], warm_ups=3), model, batches)
    return correct


run_workload(
    kernels_loaded_lazily_in_the_capture,
    dropout_and_noise_in_the_capture,
    a_generator_of_its_own,
    another_thread_beside_a_thread_local_capture,
    cudnn_autotunes_before_the_capture,
)

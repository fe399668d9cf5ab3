"""Correct: replays overlap with each other and with eager work, on memory that is disjoint, only read, or locked."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from support import run_workload
from support.models import convnet
from support.pytorch import Graphed, capture, close, mlp, random_batches


def side_by_side(*jobs):
    """Forks a stream for each job, and joins them all."""
    main, lanes = torch.cuda.current_stream(), [torch.cuda.Stream() for _ in jobs]
    for lane, job in zip(lanes, jobs, strict=True):
        lane.wait_stream(main)
        with torch.cuda.stream(lane):
            job()
    for lane in lanes:
        main.wait_stream(lane)


@torch.no_grad()
def an_ensemble_reads_one_input():
    models = [mlp(256).bfloat16() for _ in range(3)]
    static_in = torch.zeros(128, 256, device="cuda", dtype=torch.bfloat16)
    graphs, outputs = zip(*(capture(lambda model=model: model(static_in)) for model in models), strict=True)
    correct = True
    for _ in range(4):
        static_in.normal_()
        side_by_side(*(graph.replay for graph in graphs))
        correct &= close(sum(outputs), sum(model(static_in) for model in models), atol=3e-2)
    return correct


@torch.no_grad()
def two_graphs_fill_halves_of_one_tensor():
    network = convnet()
    images, masks = torch.zeros(4, 3, 32, 32, device="cuda"), torch.zeros(4, 8, 32, 32, device="cuda")
    upper, _ = capture(lambda: torch.sigmoid(network(images[:2]), out=masks[:2]))
    lower, _ = capture(lambda: torch.sigmoid(network(images[2:]), out=masks[2:]))
    correct = True
    for _ in range(4):
        images.normal_()
        side_by_side(upper.replay, lower.replay)
        correct &= close(masks, network(images).sigmoid(), atol=1e-2)
    return correct


@torch.no_grad()
def next_slot_of_a_ring_filled_during_the_replay():
    model, batches = mlp(64), random_batches(7, 32, 64)
    ring = torch.stack(batches[:2])
    slots = [capture(lambda slot=slot: model(slot)) for slot in ring]
    got = []
    for index, upcoming in enumerate(batches[1:]):
        graph, output = slots[index % 2]
        side_by_side(graph.replay, lambda slot=ring[(index + 1) % 2], batch=upcoming: slot.copy_(batch))
        got.append(output.clone())
    return close(got, [model(batch) for batch in batches[:-1]])


@torch.no_grad()
def prefetched_batches_freed_with_record_stream():
    model, host_batches = mlp(64), [torch.randn(32, 64).pin_memory() for _ in range(10)]
    graphed = Graphed(model, torch.zeros(32, 64, device="cuda"))
    compute, loader, got = torch.cuda.current_stream(), torch.cuda.Stream(), []
    for host_batch in host_batches:
        with torch.cuda.stream(loader):
            batch = host_batch.to("cuda", non_blocking=True)
        compute.wait_stream(loader)
        batch.record_stream(compute)
        got.append(graphed(batch).clone())
    return close(got, [model(batch.cuda()) for batch in host_batches])


@torch.no_grad()
def threads_take_turns_under_a_lock():
    model, batches = mlp(64), random_batches(12, 8, 64)
    graphed, lock = Graphed(model, batches[0]), threading.Lock()
    torch.cuda.synchronize()

    def serve(batch):
        with lock, torch.cuda.stream(torch.cuda.Stream()):
            return graphed(batch).cpu()

    with ThreadPoolExecutor(3) as clients:
        got = list(clients.map(serve, batches))
    return close(got, [model(batch).cpu() for batch in batches])


@torch.no_grad()
def a_replica_for_each_thread():
    model, batches = mlp(128).half(), [batch.half() for batch in random_batches(6, 64, 128)]
    replicas = [(Graphed(model, batches[0]), torch.cuda.Stream()) for _ in range(3)]
    want = [model(batch).cpu().float() for batch in batches]
    torch.cuda.synchronize()

    def serve(replica):
        graphed, stream = replica
        with torch.cuda.stream(stream):
            return [graphed(batch).cpu().float() for batch in batches]

    with ThreadPoolExecutor(len(replicas)) as workers:
        return all(close(got, want, atol=1e-2) for got in workers.map(serve, replicas))


@torch.no_grad()
def eager_work_on_the_same_weights_during_a_replay():
    model, (batch, odd_one) = mlp(128), random_batches(2, 64, 128)
    graphed, sums = Graphed(model, batch), torch.zeros(128, device="cuda")
    for _ in range(4):
        side_by_side(graphed.graph.replay, lambda: sums.add_(model(odd_one[:37]).sum(dim=0)))
    return close([graphed.output, sums], [model(batch), 4 * model(odd_one[:37]).sum(dim=0)], atol=1e-3)


run_workload(
    an_ensemble_reads_one_input,
    two_graphs_fill_halves_of_one_tensor,
    next_slot_of_a_ring_filled_during_the_replay,
    prefetched_batches_freed_with_record_stream,
    threads_take_turns_under_a_lock,
    a_replica_for_each_thread,
    eager_work_on_the_same_weights_during_a_replay,
)

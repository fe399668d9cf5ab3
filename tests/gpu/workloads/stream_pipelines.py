"""Correct: replays share memory with other streams and threads, ordered by events, polling or waits on the host."""

from concurrent.futures import ThreadPoolExecutor

import torch

from support import run_workload
from support.pytorch import Graphed, close, matches_eager, mlp, random_batches


def set_up():
    model, batches = mlp(256), random_batches(8, 64, 256)
    graphed, want = Graphed(model, batches[0]), [model(batch).cpu() for batch in batches]
    torch.cuda.synchronize()
    return model, batches, graphed, want


@torch.no_grad()
def upload_compute_download_overlapped():
    model, batches, graphed, want = set_up()
    slots = [graphed, Graphed(model, batches[0])]
    host_in = [batch.cpu().pin_memory() for batch in batches]
    host_out = [torch.empty_like(batch).pin_memory() for batch in host_in]
    upload, compute, download = (torch.cuda.Stream() for _ in range(3))
    drained = [torch.cuda.current_stream().record_event() for _ in slots]
    for step, (source, result) in enumerate(zip(host_in, host_out, strict=True)):
        slot = slots[step % 2]
        with torch.cuda.stream(upload):
            upload.wait_event(drained[step % 2])
            slot.inputs[0].copy_(source, non_blocking=True)
        with torch.cuda.stream(compute):
            compute.wait_stream(upload)
            slot.graph.replay()
        with torch.cuda.stream(download):
            download.wait_stream(compute)
            result.copy_(slot.output, non_blocking=True)
            drained[step % 2].record()
    download.synchronize()
    return close(host_out, want)


@torch.no_grad()
def ordered_by_polling():
    _, batches, graphed, want = set_up()
    worker, got = torch.cuda.Stream(), []
    for step, batch in enumerate(batches):
        with torch.cuda.stream(worker):
            out = graphed(batch)
        finished = worker.record_event() if step % 2 else worker
        while not finished.query():
            pass
        got.append(out.cpu())
    return close(got, want)


@torch.no_grad()
def ordered_by_another_threads_wait():
    _, batches, graphed, want = set_up()
    stream = torch.cuda.Stream()

    def infer(batch):
        with torch.cuda.stream(stream):
            out = graphed(batch)
        stream.synchronize()
        return out

    with ThreadPoolExecutor(max_workers=1) as worker:
        return close([worker.submit(infer, batch).result().cpu() for batch in batches], want)


@torch.no_grad()
def two_graphs_read_the_same_weights_at_once():
    model, batches, graphed, want = set_up()
    replicas = [(graphed, torch.cuda.Stream()), (Graphed(model, batches[0]), torch.cuda.Stream())]
    got = []
    for step, batch in enumerate(batches):
        replica, stream = replicas[step % 2]
        with torch.cuda.stream(stream):
            got.append(replica(batch).clone())
    torch.cuda.synchronize()
    return close([out.cpu() for out in got], want)


@torch.no_grad()
def branches_forked_and_joined_in_the_capture():
    left, right, batches = mlp(256), mlp(256), random_batches(8, 64, 256)
    branch = torch.cuda.Stream()

    def forward(x):
        branch.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(branch):
            gate = right(x).sigmoid()
        value = left(x)
        torch.cuda.current_stream().wait_stream(branch)
        return value * gate

    return matches_eager(Graphed(forward, batches[0]), lambda x: left(x) * right(x).sigmoid(), batches)


run_workload(
    upload_compute_download_overlapped,
    ordered_by_polling,
    ordered_by_another_threads_wait,
    two_graphs_read_the_same_weights_at_once,
    branches_forked_and_joined_in_the_capture,
)

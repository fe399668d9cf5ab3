"""Correct: graphs share a pool and replay in any order, and each output is consumed before another graph can hit it."""

import random

import torch

from support import run_workload
from support.pytorch import Graphed, capture, matches_eager, mlp, random_batches

WIDTH = 128


def shared_pool():
    return {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}


@torch.no_grad()
def fifty_batch_sizes_at_start_up():
    model, shared = mlp(WIDTH), shared_pool()
    sizes = range(50, 0, -1)
    buckets = {size: Graphed(model, torch.zeros(size, WIDTH, device="cuda"), **shared) for size in sizes}
    requests = [torch.randn(size, WIDTH, device="cuda") for size in random.Random(0).choices(sizes, k=120)]
    return matches_eager(lambda batch: buckets[len(batch)](batch), model, requests)


@torch.no_grad()
def stages_in_capture_order():
    encoder, decoder, shared = mlp(WIDTH), mlp(WIDTH), shared_pool()
    batches = random_batches(6, 32, WIDTH)
    encode = Graphed(encoder, batches[0], **shared)
    encode(batches[0])
    decode, decoded = capture(lambda: decoder(encode.output), **shared)

    def both(batch):
        encoded = encode(batch)
        decode.replay()
        return encoded + decoded

    return matches_eager(both, lambda batch: encoder(batch) + decoder(encoder(batch)), batches)


@torch.no_grad()
def against_capture_order_with_a_copy():
    first, second, shared = mlp(WIDTH), mlp(WIDTH), shared_pool()
    batches = random_batches(6, 32, WIDTH)
    run_first, run_second = Graphed(first, batches[0], **shared), Graphed(second, batches[0], **shared)
    return matches_eager(lambda x: run_second(x).clone() * run_first(x), lambda x: second(x) * first(x), batches)


@torch.no_grad()
def overwritten_output_is_made_again():
    first, second, shared = mlp(WIDTH), mlp(WIDTH), shared_pool()
    batches = random_batches(6, 32, WIDTH)
    run_first, run_second = Graphed(first, batches[0], **shared), Graphed(second, batches[0], **shared)

    def draft_then_final(batch):
        run_second(batch)
        return run_second(run_first(batch))

    return matches_eager(draft_then_final, lambda batch: second(first(batch)), batches)


run_workload(
    fifty_batch_sizes_at_start_up,
    stages_in_capture_order,
    against_capture_order_with_a_copy,
    overwritten_output_is_made_again,
)

"""Correct: one reduce-overhead model is fed its own outputs, given new weights, and used beside a manual graph."""

import functools

import torch

from support import run_workload
from support.pytorch import Graphed, close, mlp, random_batches

SHAPE = (16, 64)


@functools.cache
def warm_model():
    """Recording frees cuBLAS's workspaces, so it has to be over before any manual graph takes their addresses."""
    model = mlp(SHAPE[1])
    compiled = torch.compile(model, mode="reduce-overhead")
    for batch in random_batches(3, *SHAPE):
        compiled(batch)
    return model, compiled


@torch.no_grad()
def feeds_a_manual_graph():
    model, compiled = warm_model()
    head, batches = mlp(SHAPE[1], 10), random_batches(6, *SHAPE)
    graphed_head = Graphed(head, batches[0])
    got = [graphed_head(compiled(batch)).clone() for batch in batches]
    return close(got, [head(model(batch)) for batch in batches], atol=1e-3)


@torch.no_grad()
def compared_with_a_manual_graph_of_itself():
    model, compiled = warm_model()
    batches = random_batches(6, *SHAPE)
    graphed = Graphed(model, batches[0])
    return all((graphed(batch) - compiled(batch)).abs().max().item() < 1e-3 for batch in batches)


@torch.no_grad()
def sampler_rebinds_its_latents():
    def sample(denoiser, latents):
        for _ in range(8):
            latents = latents - 0.1 * denoiser(latents)
        return latents

    (model, compiled), (noise,) = warm_model(), random_batches(1, *SHAPE)
    return close(sample(compiled, noise), sample(model, noise), atol=1e-3)


@torch.no_grad()
def two_calls_a_step_with_the_first_cloned():
    def contrast(network, left, right):
        first = network(left).clone()
        second = network(right)
        return second + 2 * (first - second)

    model, compiled = warm_model()
    pairs = list(zip(random_batches(4, *SHAPE), random_batches(4, *SHAPE), strict=True))
    return close([contrast(compiled, *pair) for pair in pairs], [contrast(model, *pair) for pair in pairs], atol=1e-3)


@torch.no_grad()
def checkpoints_evaluated_in_turn():
    (model, compiled), (batch,) = warm_model(), random_batches(1, *SHAPE)
    correct = True
    for _ in range(3):
        model.load_state_dict(mlp(SHAPE[1]).state_dict())
        compiled(batch)
        output = compiled(batch)
        correct &= not output.isnan().any().item() and close(output, model(batch), atol=1e-3)
    torch.cuda.empty_cache()
    return correct and close(compiled(batch), model(batch), atol=1e-3)


run_workload(
    feeds_a_manual_graph,
    compared_with_a_manual_graph_of_itself,
    sampler_rebinds_its_latents,
    two_calls_a_step_with_the_first_cloned,
    checkpoints_evaluated_in_turn,
)

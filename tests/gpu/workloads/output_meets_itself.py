"""Correct: one replay's output is used several times, or against itself, often after others were skipped on purpose."""

import torch
from torch import nn

from support import run_workload
from support.pytorch import Graphed, close, mlp, random_batches


def same_as_eager(use):
    """Whether `use(function, batches)` gives the same with a graph as with the model itself."""
    model, batches = mlp(64), random_batches(8, 16, 64)
    return close(use(Graphed(model, batches[0]), batches), use(model, batches), atol=1e-3)


def straight_through_estimator():
    def gradients(encoder, head, batches):
        for batch in batches:
            soft = encoder(batch.clone().requires_grad_())
            hard = soft.detach().round() + (soft - soft.detach())
            head(hard).square().mean().backward()
        found = [parameter.grad.clone() for parameter in encoder.parameters()]
        for parameter in encoder.parameters():
            parameter.grad.zero_()
        return found

    encoder, twin, head, batches = mlp(64), mlp(64), mlp(64, 4), random_batches(4, 16, 64)
    twin.load_state_dict(encoder.state_dict())
    graphed = torch.cuda.make_graphed_callables(encoder, (batches[0].clone().requires_grad_(),))
    for parameter in graphed.parameters():
        parameter.grad = torch.zeros_like(parameter)  # so that autograd never adopts the graph's own buffers
    return close(gradients(graphed, head, batches), gradients(twin, head, batches), atol=1e-3)


@torch.no_grad()
def importance_ratio_of_a_first_epoch():
    def use(policy, batches):
        losses = []
        for batch in batches:
            log_probabilities = policy(batch)
            losses.append((torch.exp(log_probabilities - log_probabilities.detach()) * batch).mean())
        return losses

    return same_as_eager(use)


@torch.no_grad()
def guidance_from_two_halves_of_a_batch():
    def use(denoiser, batches):
        denoiser(batches[-1])
        guided = []
        for batch in batches:
            free, conditional = denoiser(batch).chunk(2)
            guided.append(free + 3 * (conditional - free))
        return guided

    return same_as_eager(use)


@torch.no_grad()
def every_other_frame_is_analysed():
    def use(network, batches):
        found = []
        for index, batch in enumerate(batches):
            features = network(batch)
            if index % 2:
                found += [features @ features.T, features[1:] - features[:-1], features * features]
        return found

    return same_as_eager(use)


@torch.no_grad()
def centred_and_checked_after_a_dry_run():
    def use(network, batches):
        network(torch.zeros_like(batches[0]))
        output = network(batches[1])
        square = output[:, :16]
        return [output - output.mean(dim=0), square - square.T, torch.where(output > 0, output, 0.1 * output)]

    return same_as_eager(use)


@torch.no_grad()
def only_the_last_chunk_of_a_prompt_is_sampled():
    cell, head = nn.GRUCell(32, 64).cuda(), nn.Linear(64, 100).cuda()
    state, chunks = torch.zeros(4, 64, device="cuda"), random_batches(3, 4, 32)

    def prefill(chunk):
        state.copy_(cell(chunk, state))
        return head(state)

    def first_token(step):
        state.zero_()
        for chunk in chunks:
            logits = step(chunk)
        return [logits.amax(dim=1), logits.logsumexp(dim=1), logits.topk(5).values]

    return close(first_token(Graphed(prefill, chunks[0])), first_token(prefill))


@torch.no_grad()
def previous_output_kept_in_a_buffer_of_its_own():
    def use(network, batches):
        previous, changes = torch.zeros_like(batches[0]), []
        for batch in batches:
            current = network(batch)
            changes.append(current - previous)
            previous.copy_(current)
        return changes

    return same_as_eager(use)


run_workload(
    straight_through_estimator,
    importance_ratio_of_a_first_epoch,
    guidance_from_two_halves_of_a_batch,
    every_other_frame_is_analysed,
    centred_and_checked_after_a_dry_run,
    only_the_last_chunk_of_a_prompt_is_sampled,
    previous_output_kept_in_a_buffer_of_its_own,
)

"""Correct: graph inputs that are seldom or never rewritten, beside eager tensors of the same size made from them."""

import torch
from torch import nn

from support import run_workload
from support.pytorch import Graphed, capture, close, mlp, random_batches


@torch.no_grad()
def double_buffered_inputs():
    model, batches = mlp(64), random_batches(10, 32, 64)
    slots = [Graphed(model, batches[0]) for _ in range(2)]
    got = []
    for step, batch in enumerate(batches):
        slots[(step + 1) % 2].inputs[0].copy_(batches[(step + 1) % len(batches)])
        slots[step % 2].graph.replay()
        got.append(close(slots[step % 2].output, model(batch)))
    return all(got)


@torch.no_grad()
def constant_input_with_eager_relatives():
    model, batches = mlp(64), random_batches(10, 32, 64)
    condition = torch.randn(32, 64, device="cuda")
    graphed = Graphed(lambda x: model(x + condition), batches[0])
    correct = True
    for step, batch in enumerate(batches):
        baseline = condition * (1 + step)
        correct &= close(graphed(batch) - baseline, model(batch + condition) - baseline)
    return correct


@torch.no_grad()
def eager_state_starts_from_a_constant_input():
    model, batches = mlp(64), random_batches(10, 32, 64)
    prior = torch.randn(32, 64, device="cuda")
    graphed = Graphed(lambda x: model(x) + prior, batches[0])
    got = want = prior
    for batch in batches:
        got = 0.9 * got + 0.1 * graphed(batch)
        want = 0.9 * want + 0.1 * (model(batch) + prior)
    return close(got, want)


def successor_is_copied_back():
    counter = torch.zeros(64, device="cuda")
    graph, doubled = capture(lambda: counter * 2)
    for _ in range(10):
        successor = counter + 1
        counter.copy_(successor)
        graph.replay()
    return doubled.tolist() == [20] * 64


def graph_advances_its_own_state():
    position = torch.zeros(64, device="cuda")
    graph, _ = capture(lambda: position.add_(1))
    previews = []
    for _ in range(10):
        graph.replay()
        previews.append(position + 1)
    return [preview[0].item() for preview in previews] == list(range(3, 13))


@torch.no_grad()
def decode_with_a_kv_cache():
    batch, width, length = 4, 64, 24
    project = nn.Linear(width, 3 * width).cuda()
    tokens = torch.randn(batch, length, width, device="cuda")
    want = nn.functional.scaled_dot_product_attention(*project(tokens).chunk(3, dim=-1), is_causal=True)

    keys, values = torch.zeros_like(tokens), torch.zeros_like(tokens)
    slots = torch.arange(length, device="cuda")

    def step(token, position):
        query, key, value = project(token).chunk(3, dim=-1)
        keys.index_copy_(1, position, key)
        values.index_copy_(1, position, value)
        return nn.functional.scaled_dot_product_attention(query, keys, values, attn_mask=(slots <= position)[None])

    position = torch.zeros(1, dtype=torch.long, device="cuda")
    graphed, got = Graphed(step, tokens[:, :1], position), []
    for token in tokens.split(1, dim=1):
        got.append(graphed(token, position).clone())
        position = position + 1
    return close(torch.cat(got, dim=1), want, atol=1e-3)


run_workload(
    double_buffered_inputs,
    constant_input_with_eager_relatives,
    eager_state_starts_from_a_constant_input,
    successor_is_copied_back,
    graph_advances_its_own_state,
    decode_with_a_kv_cache,
)

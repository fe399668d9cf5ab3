"""Polyak averaging builds a new dict of target weights at each step, and the graph goes on reading the first one.

expect: stale-input
result: wrong
"""

import torch
from torch.func import functional_call

from support import run_case
from support.pytorch import capture, close, mlp, random_batches

RATE = 0.2


@torch.no_grad()
def main(bug):
    network = mlp(32, 4)
    online = dict(network.named_parameters())
    initial = {name: torch.zeros_like(weight) for name, weight in online.items()}
    static_states = torch.zeros(64, 32, device="cuda")
    graph, static_values = capture(lambda: functional_call(network, initial, static_states).amax(dim=1))

    target, got = initial, []
    batches = random_batches(8, 64, 32)
    for states in batches:
        if bug:
            target = {name: weight.lerp(online[name], RATE) for name, weight in target.items()}  # <- blame
        else:
            torch._foreach_lerp_(list(target.values()), list(online.values()), RATE)
        static_states.copy_(states)
        graph.replay()
        got.append(static_values.clone())
    return close(got[-1], functional_call(network, target, batches[-1]).amax(dim=1))


run_case(main)

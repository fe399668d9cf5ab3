"""A warm reduce-overhead critic values this state and the next, and the advantage is computed from the next alone.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import close, mlp, random_batches

DISCOUNT = 0.9


@torch.no_grad()
def main(bug):
    critic = mlp(32, 1)
    states, rewards = random_batches(6, 128, 32), random_batches(5, 128, 1)
    want = [reward + DISCOUNT * critic(states[t + 1]) - critic(states[t]) for t, reward in enumerate(rewards)]

    compiled = torch.compile(critic, mode="reduce-overhead")
    for _ in range(3):
        compiled(states[0])
    got = []
    for t, reward in enumerate(rewards):
        if bug:
            value = compiled(states[t])  # <- blame
            next_value = compiled(states[t + 1])  # <- blame
            got.append(reward + DISCOUNT * next_value - value)  # <- blame
        else:
            target = reward + DISCOUNT * compiled(states[t + 1])
            got.append(target - compiled(states[t]))
    return close(got, want, atol=1e-3)


run_case(main)

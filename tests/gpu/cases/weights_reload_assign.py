"""A weight sync with load_state_dict(assign=True) frees the parameters whose addresses the rollout graph still
reads.

expect: graph-use-after-free
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close, random_batches

BATCH, OBSERVATION, ACTIONS = 16, 96, 12


def make_policy():
    return (
        nn.Sequential(nn.Linear(OBSERVATION, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, ACTIONS)).cuda().eval()
    )


@torch.no_grad()
def main(bug):
    actor, learner = make_policy(), make_policy()
    observations = random_batches(6, BATCH, OBSERVATION)
    want = [actor(o) for o in observations[:3]] + [learner(o) for o in observations[3:]]

    act = Graphed(actor, observations[0])
    got = [act(o).clone() for o in observations[:3]]
    snapshot = {name: value.clone() for name, value in learner.state_dict().items()}
    if bug:
        actor.load_state_dict(snapshot, assign=True)  # <- blame
    else:
        actor.load_state_dict(snapshot)
    del snapshot
    got += [act(o).clone() for o in observations[3:]]
    return close(got, want)


run_case(main)

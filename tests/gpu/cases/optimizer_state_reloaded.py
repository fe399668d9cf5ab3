"""A rollback calls the optimizer's load_state_dict, which replaces the moments that the captured step updates.

expect: graph-use-after-free
result: wrong
"""

import copy

import torch

from support import run_case
from support.models import Trainer
from support.pytorch import Graphed, close, flat_parameters, random_batches


def main(bug):
    batches = random_batches(6, 32, 64)
    trainer = Trainer(64)
    step = Graphed(trainer, batches[0])
    weights, moments = copy.deepcopy((trainer.model.state_dict(), trainer.optimizer.state_dict()))

    def train():
        for batch in batches:
            step(batch)
        return flat_parameters(trainer.model)

    first_attempt = train()
    torch.cuda.synchronize()
    trainer.model.load_state_dict(weights)
    if bug:
        trainer.optimizer.load_state_dict(moments)  # <- blame
    else:
        for index, state in trainer.optimizer.state_dict()["state"].items():
            for name, value in state.items():
                value.copy_(moments["state"][index][name])
    return close(train(), first_attempt)


run_case(main)

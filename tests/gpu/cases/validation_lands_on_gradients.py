"""Once, a validation graph runs between the backward graph and the optimizer, and its temporaries replace the gradients.

expect: pool-conflict
result: wrong
"""

import copy

import torch

from support import run_case
from support.models import reconstruct
from support.pytorch import Graphed, close, flat_parameters, mlp, random_batches

VALIDATE_AT = 3


def main(bug):
    model = mlp(64)
    twin = copy.deepcopy(model)
    batches, (held_out,) = random_batches(6, 16, 64), random_batches(1, 768, 64)
    optimizer, twin_optimizer = (torch.optim.SGD(network.parameters(), lr=0.1) for network in (model, twin))

    shared = {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}
    with torch.no_grad():
        validate = Graphed(lambda x: (model(x) - x).square().mean(), held_out, **shared)
    backward = Graphed(lambda x: reconstruct(model, x), batches[0], **shared)

    for step, batch in enumerate(batches):
        backward(batch)  # <- blame
        if not bug:
            optimizer.step()
        if step == VALIDATE_AT:
            print("validation loss", validate(held_out).item())  # <- blame
        if bug:
            optimizer.step()  # <- blame
        reconstruct(twin, batch)
        twin_optimizer.step()
    return close(flat_parameters(model), flat_parameters(twin))


run_case(main)

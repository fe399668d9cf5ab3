"""Each new batch is assigned to the name of the static input, so the graph keeps classifying the example batch.

expect: stale-input, at a callee
result: wrong
"""

import torch

from support import run_case
from support.pytorch import capture, close, mlp


@torch.no_grad()
def main(bug):
    model = mlp(64, 10)
    dataset = [torch.randn(32, 64) for _ in range(8)]
    want = [model(batch.cuda()).cpu() for batch in dataset]

    def load(index):
        return dataset[index].cuda()

    example = load(0)
    graph, static_out = capture(lambda: model(example))

    inputs, got = {"features": example}, []
    for index in range(len(dataset)):
        if bug:
            inputs["features"] = load(index)  # <- blame
        else:
            inputs["features"].copy_(load(index))
        graph.replay()
        got.append(static_out.cpu())
    return close(got, want)


run_case(main)

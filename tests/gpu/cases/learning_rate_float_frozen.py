"""The scheduled learning rate is a Python float, so the graph keeps the value that it had during the capture.

expect: frozen-scalar
result: wrong
"""

import torch

from support import run_case
from support.pytorch import capture, close, warm_up

WARM_UPS, STEPS = 3, 12


class Descent:
    def __init__(self, data, target, rate_on_device):
        self.data, self.target = data, target
        self.weights = torch.zeros(data.shape[1], device="cuda")
        self.rate_on_device = rate_on_device
        self.rate = torch.tensor(0.5, device="cuda") if rate_on_device else 0.5

    def step(self):
        gradient = self.data.T @ (self.data @ self.weights - self.target) / len(self.data)
        self.weights -= self.rate * gradient  # <- blame

    def run(self, step, times):
        for _ in range(times):
            step()
            self.rate *= 0.6


def main(bug):
    data = torch.randn(256, 64, device="cuda")
    target = data @ torch.randn(64, device="cuda")
    eager = Descent(data, target, rate_on_device=True)
    eager.run(eager.step, WARM_UPS + STEPS)

    graphed = Descent(data, target, rate_on_device=not bug)
    side = warm_up(lambda: graphed.run(graphed.step, WARM_UPS))
    graph, _ = capture(graphed.step, warm_ups=0, stream=side)
    graphed.run(graph.replay, STEPS)
    return close(graphed.weights, eager.weights)


run_case(main)

"""A CuPy ufunc prepares a network's input inside a PyTorch capture, but on CuPy's stream, so replays skip it.

expect: capture-missed-work
result: wrong
"""

import cupy as cp
import torch

from support import run_case
from support.models import convnet
from support.pytorch import capture, close


@torch.no_grad()
def main(bug):
    network = convnet()
    spectra = [torch.rand(2, 3, 32, 32).mul(50).cuda() for _ in range(4)]
    static_in, compressed = torch.zeros_like(spectra[0]), torch.zeros_like(spectra[0])
    source, destination = cp.from_dlpack(static_in), cp.from_dlpack(compressed)

    def compress():
        cp.log1p(source, out=destination)  # <- blame

    def step():
        if bug:
            compress()  # <- blame
        return network(compressed)

    graph, static_out = capture(step)
    got = []
    for spectrum in spectra:
        static_in.copy_(spectrum)
        if not bug:
            compress()
        graph.replay()
        got.append(static_out.clone())
    return close(got, [network(spectrum.log1p()) for spectrum in spectra], atol=1e-2)


run_case(main)

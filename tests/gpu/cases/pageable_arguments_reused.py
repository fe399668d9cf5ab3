"""Each layer uploads its offsets from one pageable array. Eagerly that is read at the call; a graph reads it at replay.

expect: graph-host-memory
result: wrong
"""

import numpy as np

from support import run_case
from support.driver import Gpu, close, device_floats, instantiate, pinned_floats, random_arrays

N, LAYERS = 1024, 3


def main(bug):
    gpu = Gpu()
    frames = random_arrays(4, N)
    state, offsets = device_floats(N), device_floats(N)
    hosts = [np.empty(N, dtype=np.float32)] * LAYERS if bug else [pinned_floats(N) for _ in range(LAYERS)]

    def forward():
        for layer, host in enumerate(hosts):
            host[:] = layer
            gpu.write(offsets, host)  # <- blame
            gpu.launch("add", state, offsets, state, N)

    executable = instantiate(gpu.capture(forward))
    return close(gpu.process(executable, state, state, frames), [frame + sum(range(LAYERS)) for frame in frames])


run_case(main)

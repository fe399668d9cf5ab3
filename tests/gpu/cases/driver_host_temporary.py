"""A captured host-to-device copy reads a temporary NumPy array that is freed, and its memory reused, before any
launch.

expect: graph-host-memory
result: wrong
"""

import numpy as np
from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, pinned_floats, random_arrays

CHANNELS, N = 64, 64 * 256
SOURCE = """
KERNEL equalize(const float* src, const float* gains, float* dst, int n) {
    FOR_EACH(i, n) dst[i] = src[i] * gains[i % 64];
}
"""


def gain_table(low, high):
    table = np.empty(CHANNELS, dtype=np.float32)
    table[:] = np.linspace(low, high, CHANNELS)
    return table


def main(bug):
    gpu = Gpu(SOURCE)
    src, dst, gains = device_floats(N), device_floats(N), device_floats(CHANNELS)
    frames = random_arrays(4, N)
    pinned = pinned_floats(CHANNELS)
    pinned[:] = gain_table(0.5, 2.0)

    def equalize():
        table = gain_table(0.5, 2.0) if bug else pinned  # <- blame
        check(cu.cuMemcpyHtoDAsync(gains, table.ctypes.data, table.nbytes, gpu.stream))  # <- blame
        gpu.launch("equalize", src, gains, dst, N)

    executable = instantiate(gpu.capture(equalize))

    # Other presets of the same size: NumPy hands them its recently freed small blocks.
    presets = [gain_table(-1.0 - k, -3.0 - k) for k in range(16)]
    gpu.write(gains, presets[-1])

    got = gpu.process(executable, src, dst, frames)
    return close(got, [frame * np.tile(pinned, N // CHANNELS) for frame in frames])


run_case(main)

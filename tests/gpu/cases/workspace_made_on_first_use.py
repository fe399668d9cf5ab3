"""A library allocates its workspace on first use, and with no warm-up that first use is inside the capture.

expect: capture-unsafe-call
result: error
"""

from support import run_case
from support.driver import Gpu, close, device_floats, instantiate, random_arrays

N = 4096


class Tripler:
    def __init__(self, gpu):
        self.gpu = gpu
        self.workspace = None

    def __call__(self, src, dst):
        if self.workspace is None:
            self.workspace = device_floats(N)  # <- blame
        self.gpu.launch("scale", src, self.workspace, 2.0, N)
        self.gpu.launch("add", src, self.workspace, dst, N)


def main(bug):
    gpu = Gpu()
    frames = random_arrays(4, N)
    src, dst = gpu.upload(frames[0]), device_floats(N)
    triple = Tripler(gpu)
    if not bug:
        triple(src, dst)
    executable = instantiate(gpu.capture(lambda: triple(src, dst)))
    return close(gpu.process(executable, src, dst, frames), [3 * frame for frame in frames])


run_case(main)

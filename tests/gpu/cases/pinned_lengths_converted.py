"""A pinned array is converted to the kernel's type on its way up, so the graph uploads from that pageable copy.
limit: a pageable source that lives on unchanged
expect: graph-host-memory
result: wrong
"""

import numpy as np
from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, pinned_floats, random_arrays

N = 1024


def main(bug):
    gpu = Gpu()
    frames = random_arrays(4, N)
    src, dst = device_floats(N), device_floats(N)
    lengths = pinned_floats(N)
    lengths[:] = 0
    upload = lengths.astype(np.float32, copy=bug)  # <- blame

    def step():
        check(cu.cuMemcpyHtoDAsync(src, upload.ctypes.data, upload.nbytes, gpu.stream))  # <- blame
        gpu.launch("scale", src, dst, 0.5, N)

    executable = instantiate(gpu.capture(step))
    got = []
    for frame in frames:
        lengths[:] = frame
        gpu.replay(executable)
        got.append(gpu.read(dst, N))
    return close(got, [0.5 * frame for frame in frames])


run_case(main)

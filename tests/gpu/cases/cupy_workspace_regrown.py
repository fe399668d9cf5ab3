"""A long eager request regrows a shared scratch array; the graph keeps writing the freed block, now another array's
storage.

expect: graph-use-after-free
result: wrong
"""

import cupy as cp
import numpy as np

from support import run_case

SHORT, LONG = 1 << 14, 1 << 17
SOURCE = r"""
extern "C" __global__ void blur(const float* src, float* dst, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dst[i] = 0.25f * src[(i + n - 1) % n] + 0.5f * src[i] + 0.25f * src[(i + 1) % n];
}
extern "C" __global__ void subtract(const float* a, const float* b, float* dst, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dst[i] = a[i] - b[i];
}
"""


def launch(kernel, n, *arrays):
    kernel(((n + 255) // 256,), (256,), (*arrays, np.int32(n)))


class Smoother:
    def __init__(self, blur, free_outgrown):
        self.blur = blur
        self.free_outgrown = free_outgrown
        self.outgrown = []
        self.scratch = cp.empty(SHORT, dtype=cp.float32)

    def __call__(self, src, dst):
        if src.size > self.scratch.size:
            if self.free_outgrown:
                self.scratch = cp.empty(src.size, dtype=cp.float32)  # <- blame
            else:
                self.outgrown.append(self.scratch)
                self.scratch = cp.empty(src.size, dtype=cp.float32)
        launch(self.blur, src.size, src, self.scratch)
        launch(self.blur, src.size, self.scratch, dst)


def main(bug):
    rng = np.random.default_rng(0)
    frames = [rng.standard_normal(SHORT, dtype=np.float32) for _ in range(4)]
    recording = rng.standard_normal(LONG, dtype=np.float32)
    host_background = rng.standard_normal(SHORT, dtype=np.float32)
    module = cp.RawModule(code=SOURCE)
    blur, subtract = module.get_function("blur"), module.get_function("subtract")

    stream = cp.cuda.Stream(non_blocking=True)
    with stream:
        smooth = Smoother(blur, free_outgrown=bug)
        static_in = cp.asarray(frames[0])
        static_out = cp.empty(SHORT, dtype=cp.float32)
        residual = cp.empty(SHORT, dtype=cp.float32)
        smooth(static_in, static_out)
        stream.synchronize()
        stream.begin_capture()
        smooth(static_in, static_out)
        graph = stream.end_capture()

        long_in = cp.asarray(recording)
        long_out = cp.empty(LONG, dtype=cp.float32)
        smooth(long_in, long_out)
        background = cp.asarray(host_background)

        got = []
        for frame in frames:
            static_in.set(frame)
            graph.launch(stream)
            launch(subtract, SHORT, static_out, background, residual)
            got.append(residual.get())

        want = []
        eager_background = cp.asarray(host_background)
        eager_out = cp.empty(SHORT, dtype=cp.float32)
        for frame in frames:
            smooth(cp.asarray(frame), eager_out)
            launch(subtract, SHORT, eager_out, eager_background, residual)
            want.append(residual.get())
        stream.synchronize()
    return np.allclose(got, want, rtol=1e-4, atol=1e-5)


run_case(main)

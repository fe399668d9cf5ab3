"""A second model's thread waits for the whole device, which breaks even a thread-local capture.

expect: capture-cross-thread
result: error
"""

import threading

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, Mode, check, close, device_floats, instantiate, new_stream, random_arrays

N = 4096


def main(bug):
    gpu = Gpu()
    frames = random_arrays(4, N)
    src, dst, unrelated = device_floats(N), device_floats(N), gpu.upload(frames[0])
    own_stream = new_stream()
    gpu.wait()

    def serve_other_model():
        check(cu.cuCtxSetCurrent(gpu.context))
        gpu.launch("scale", unrelated, unrelated, 0.5, N, stream=own_stream)
        if bug:
            check(cu.cuCtxSynchronize())  # <- blame
        else:
            check(cu.cuStreamSynchronize(own_stream))

    def forward():
        gpu.launch("scale", src, dst, 2.0, N)
        worker = threading.Thread(target=serve_other_model, name="other-model")
        worker.start()
        worker.join()  # makes the overlap, a matter of luck in real runs, certain
        gpu.launch("add", src, dst, dst, N)

    executable = instantiate(gpu.capture(forward, Mode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    return close(gpu.process(executable, src, dst, frames), [3 * frame for frame in frames])


run_case(main)

"""Of two forked branches, one records its join event before its last kernel, which is left dangling.

expect: capture-unjoined
result: error
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, new_stream, random_arrays, record_event

N = 4096


def main(bug):
    gpu = Gpu()
    frames = random_arrays(4, N)
    src, left, right, dst = (device_floats(N) for _ in range(4))
    left_stream, right_stream = new_stream(), new_stream()

    def forward():
        fork = record_event(gpu.stream)
        check(cu.cuStreamWaitEvent(left_stream, fork, 0))
        check(cu.cuStreamWaitEvent(right_stream, fork, 0))  # <- blame
        gpu.launch("scale", src, left, 2.0, N, stream=left_stream)
        gpu.launch("scale", src, right, 3.0, N, stream=right_stream)
        right_done = record_event(right_stream)
        gpu.launch("add", right, src, right, N, stream=right_stream)  # <- blame
        check(cu.cuStreamWaitEvent(gpu.stream, record_event(left_stream), 0))
        check(cu.cuStreamWaitEvent(gpu.stream, right_done if bug else record_event(right_stream), 0))
        gpu.launch("add", left, right, dst, N)

    executable = instantiate(gpu.capture(forward))
    return close(gpu.process(executable, src, dst, frames), [6 * frame for frame in frames])


run_case(main)

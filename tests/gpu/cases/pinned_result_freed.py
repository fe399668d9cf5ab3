"""A memcpy node downloads into a pinned buffer that has since been freed, and cuGraphLaunch segfaults in the driver.

expect: graph-host-memory
result: crash
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, pinned_floats, random_arrays

N = 4096


def main(bug):
    gpu = Gpu()
    calibration, *frames = random_arrays(5, N)
    src, dst = device_floats(N), device_floats(N)
    staged_frame, preview = pinned_floats(N), pinned_floats(N)

    graph = check(cu.cuGraphCreate(0))
    scaled = gpu.add_kernel(graph, [], "scale", src, dst, 2.0, N)
    gpu.add_download(graph, [scaled], preview, dst)  # <- blame
    executable = instantiate(graph)

    def process(frame):
        staged_frame[:] = frame
        return gpu.process(executable, src, dst, [staged_frame])[0]

    got = [process(frames[0])]
    if bug:  # nobody looks at the preview any more
        check(cu.cuMemFreeHost(preview.ctypes.data))  # <- blame
    saved = pinned_floats(N)
    saved[:] = calibration
    got += [process(frame) for frame in frames[1:]]
    return close(got, [2 * frame for frame in frames]) and close(saved, calibration)


run_case(main)

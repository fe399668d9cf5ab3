"""An arena gives its pages back after every request and maps new ones for the next.

expect: allocator-churn
result: correct
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, create_memory, map_memory, random_arrays

N, SIZE, REQUESTS = 4096, 32 << 20, 150


class Arena:
    def __init__(self):
        self.address = check(cu.cuMemAddressReserve(SIZE, 0, 0, 0))
        self.memory = None

    def acquire(self):
        if self.memory is None:
            self.memory = create_memory(SIZE)  # <- blame
            map_memory(self.address, SIZE, self.memory)  # <- blame
        return self.address

    def trim(self):
        check(cu.cuMemUnmap(self.address, SIZE))  # <- blame
        check(cu.cuMemRelease(self.memory))  # <- blame
        self.memory = None


def main(bug):
    gpu = Gpu()
    arena, frames, got = Arena(), random_arrays(REQUESTS, N), []
    for frame in frames:
        scratch = arena.acquire()
        gpu.write(scratch, frame)
        gpu.launch("scale", scratch, scratch, 2.0, N)
        got.append(gpu.read(scratch, N))
        if bug:
            arena.trim()
    return close(got, [2 * frame for frame in frames])


run_case(main)

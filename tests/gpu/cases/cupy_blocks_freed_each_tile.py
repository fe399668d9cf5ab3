"""To save memory, CuPy's pool is emptied after every tile, and the next tile asks the driver for the same blocks.

expect: allocator-churn
result: correct
"""

import cupy as cp

from support import run_case

SIDE, TILES = 2048, 200


def brightness(level):
    tile = cp.full((SIDE, SIDE), level, dtype=cp.float32)  # <- blame
    return float(cp.sqrt(tile * tile).max())  # <- blame


def main(bug):
    pool, got = cp.get_default_memory_pool(), []
    for level in range(TILES):
        got.append(brightness(level))
        if bug:
            pool.free_all_blocks()  # <- blame
    pool.free_all_blocks()
    return all(abs(value - level) < 1e-3 for level, value in enumerate(got))


run_case(main)

"""Build a cuTile kernel ahead of time; in `bug` mode NVIDIA's compiler segfaults.

usage: tile_compiler_crash.py bug|ok

The kernel cleans a multichannel recording: each stage copies a few reference
channels aside, then damps their share in the channel bands still to be done.
The modes differ only in the band width. tileiras 13.3.36, which cuTile runs as
a child process, dies on one width and accepts the other. No GPU is needed.
"""

import io
import os
import sys

os.environ["CUDA_TILE_CACHE_DIR"] = "off"  # always start the compiler
os.environ["CUDA_TILE_ENABLE_CRASH_DUMP"] = "0"

import cuda.tile as ct
from cuda.tile import compilation as aot

SAMPLES = 512
CHANNELS = 128
STAGES = 2
REFS_PER_STAGE = 3
BAND_WIDTH = {"bug": 32, "ok": 16}


def stash_channel(recording, stash, channel):
    where = ct.arange(SAMPLES, dtype=ct.int32) * CHANNELS + channel
    trace = recording.get_raw_memory().load_offset(where)
    ct.store(stash, (0, channel, 0), trace.reshape((1, 1, SAMPLES)))


def damp(band, stash, channel):
    ref = ct.load(stash, (0, channel, 0), (1, 1, SAMPLES)).permute((0, 2, 1))
    return band - ref * ct.sum(ref * band, axis=0, keepdims=True)


@ct.kernel
def suppress_crosstalk(recording, stash, width: ct.Constant[int]):
    for stage in range(STAGES):
        first = stage * REFS_PER_STAGE
        for k in range(REFS_PER_STAGE):
            stash_channel(recording, stash, first + k)
        for slot in range(stage, STAGES):
            band = ct.load(recording, (0, 0, slot), (1, SAMPLES, width))
            for k in range(REFS_PER_STAGE):
                band = damp(band, stash, first + k)
            ct.store(recording, (0, 0, slot), band)


def dense_float_array():
    return aot.ArrayConstraint(
        ct.float32,
        3,
        index_dtype=ct.int32,
        alias_groups=(),
        may_alias_internally=False,
        stride_lower_bound_incl=0,
        stride_constant=(None, None, 1),
        stride_divisible_by=(4, 4, 1),
        shape_divisible_by=(1, 1, 16),
        base_addr_divisible_by=16,
    )


def build(width):
    signature = aot.KernelSignature(
        [dense_float_array(), dense_float_array(), width], aot.CallingConvention.cutile_python_v1()
    )
    image = io.BytesIO()
    aot.export_kernel(suppress_crosstalk, [signature], image, gpu_code="sm_120", output_format="cubin")  # <- blame
    return image.getvalue()


def main():
    if len(sys.argv) != 2 or sys.argv[1] not in BAND_WIDTH:
        sys.exit("usage: tile_compiler_crash.py bug|ok")
    try:
        cubin = build(BAND_WIDTH[sys.argv[1]])
        if not cubin.startswith(b"\x7fELF"):
            raise ValueError("the compiler's output is not a cubin")
    except Exception as failure:  # noqa: BLE001 - any failure is the result
        print(failure, file=sys.stderr, flush=True)
        print("RESULT error", type(failure).__name__)
    else:
        print("RESULT correct")


if __name__ == "__main__":
    main()

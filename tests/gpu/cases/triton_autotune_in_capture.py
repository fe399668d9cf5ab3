"""Warm-up uses one row but capture uses the full batch, so Triton compiles and benchmarks a new variant inside the
capture.

expect: jit-in-capture, at a callee
result: error
"""

import torch
import triton
import triton.language as tl
from torch import nn

from support import run_case
from support.pytorch import close, random_batches, warm_up

BATCH, WIDTH = 64, 512


@triton.autotune(
    configs=[triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 1024}, num_warps=4)],
    key=["rows"],
)
@triton.jit
def gate_kernel(gate_ptr, up_ptr, out_ptr, rows, COLS: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < rows * COLS
    gate = tl.load(gate_ptr + offsets, mask=inside, other=0.0)
    up = tl.load(up_ptr + offsets, mask=inside, other=0.0)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


class GatedBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        gate, up = self.gate(x), self.up(x)
        out = torch.empty_like(gate)

        def grid(meta):
            return (triton.cdiv(out.numel(), meta["BLOCK"]),)

        gate_kernel[grid](gate, up, out, x.shape[0], COLS=WIDTH)
        return self.down(out)

    def reference(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


@torch.no_grad()
def main(bug):
    model = GatedBlock().cuda().eval()
    batches = random_batches(4, BATCH, WIDTH)
    want = [model.reference(batch) for batch in batches]

    static_in = torch.zeros(BATCH, WIDTH, device="cuda")
    side = warm_up(lambda: model(static_in[:1] if bug else static_in))  # <- blame
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        static_out = model(static_in)  # <- blame

    got = []
    for batch in batches:
        static_in.copy_(batch)
        graph.replay()
        got.append(static_out.clone())
    return close(got, want)


run_case(main)

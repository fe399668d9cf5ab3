"""Each step unmasks one more key with index_fill, which returns a new mask, so attention never sees past the prompt.

expect: stale-input
result: wrong
"""

import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support import run_case
from support.pytorch import capture, close

HEADS, LENGTH, WIDTH, PROMPT = 4, 64, 64, 4


def main(bug):
    keys, values = (torch.randn(1, HEADS, LENGTH, WIDTH, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    queries = torch.randn(LENGTH, 1, HEADS, 1, WIDTH, device="cuda", dtype=torch.bfloat16)
    steps = range(PROMPT, PROMPT + 10)
    want = [attention(queries[t], keys[:, :, : t + 1], values[:, :, : t + 1]) for t in steps]

    positions = torch.arange(LENGTH, device="cuda")
    static_query, static_mask = queries[0].clone(), (positions < PROMPT).view(1, 1, 1, LENGTH)
    graph, static_out = capture(lambda: attention(static_query, keys, values, attn_mask=static_mask))

    mask, got = static_mask, []
    for t in steps:
        if bug:
            mask = mask.index_fill(-1, positions[t : t + 1], True)  # <- blame
        else:
            mask[..., t] = True
        static_query.copy_(queries[t])
        graph.replay()
        got.append(static_out.clone())
    return close(got, want, atol=6e-2)


run_case(main)

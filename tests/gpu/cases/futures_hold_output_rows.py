"""A batching thread answers each request with its row of the static output, and runs on before the clients read them.

expect: use-after-replay
result: wrong
"""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close, mlp


@torch.no_grad()
def main(bug):
    model = nn.Sequential(nn.Embedding(500, 64).cuda(), mlp(64)).requires_grad_(False)
    batches = [torch.randint(500, (4, 12)).cuda() for _ in range(5)]
    want = [row.cpu() for tokens in batches for row in model(tokens).mean(dim=1)]
    graphed = Graphed(lambda tokens: model(tokens).mean(dim=1), batches[0])

    def serve(tokens):
        embeddings = graphed(tokens)  # <- blame
        if not bug:
            embeddings = embeddings.cpu()
        return embeddings.unbind()  # <- blame

    with ThreadPoolExecutor(1, thread_name_prefix="batcher") as batcher:
        futures = [batcher.submit(serve, tokens) for tokens in batches]
    got = [row.cpu() for future in futures for row in future.result()]  # <- blame
    return close(got, want)


run_case(main)

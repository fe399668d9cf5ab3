"""Two request threads share one graph under a host lock, which is released while their own streams are still using
its buffers.

expect: unsynchronized-replay
result: any, since the race is not always lost
findings: 1
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from support import run_case

FRAMES, WIDTH, DEPTH, REQUESTS = 2048, 1024, 12, 12


class Vocoder:
    def __init__(self, model, chain_streams):
        self.codes = torch.zeros(FRAMES, WIDTH, device="cuda")
        self.lock, self.chain_streams, self.idle = threading.Lock(), chain_streams, torch.cuda.Event()
        model(self.codes)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.audio = model(self.codes)

    def decode(self, codes):
        with self.lock:
            if self.chain_streams:
                self.idle.wait()
            self.codes.copy_(codes)  # <- blame
            self.graph.replay()  # <- blame
            audio = self.audio.clone()  # <- blame
            if self.chain_streams:
                self.idle.record()
        return audio


def client(vocoder, requests, together):
    stream = torch.cuda.Stream()
    together.wait()
    with torch.cuda.stream(stream):
        results = [vocoder.decode(codes) for codes in requests]
    stream.synchronize()
    return results


@torch.no_grad()
def main(bug):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(DEPTH)]
    model = nn.Sequential(*blocks).cuda()
    requests = [torch.randn(FRAMES, WIDTH, device="cuda") for _ in range(REQUESTS)]
    want = [model(codes) for codes in requests]
    vocoder, together = Vocoder(model, chain_streams=not bug), threading.Barrier(2)
    torch.cuda.synchronize()
    with ThreadPoolExecutor(2) as pool:
        halves = [pool.submit(client, vocoder, half, together) for half in (requests[:6], requests[6:])]
        got = [audio for half in halves for audio in half.result()]
    return all(torch.allclose(a, b, atol=1e-2) for a, b in zip(got, want))


run_case(main)

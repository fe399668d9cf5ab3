"""The decode position is advanced by rebinding, so the graph keeps reading the old (still allocated) position
tensor.

expect: stale-input
result: wrong
"""

from types import SimpleNamespace

import torch
from torch import nn

from support import run_case
from support.pytorch import capture, close

BATCH, WIDTH, VOCAB, MAX_LEN, STEPS = 4, 64, 200, 32, 12


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.place = nn.Embedding(MAX_LEN, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, VOCAB)
        self.register_buffer("slots", torch.arange(MAX_LEN))

    def forward(self, state):
        x = (self.embed(state.token) + self.place(state.position)).unsqueeze(1)
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        state.keys.index_copy_(1, state.position, k)
        state.values.index_copy_(1, state.position, v)
        scores = q @ state.keys.transpose(1, 2) / WIDTH**0.5
        scores = scores.masked_fill(self.slots > state.position, float("-inf"))
        return self.head(x + scores.softmax(dim=-1) @ state.values).squeeze(1)


def new_state():
    return SimpleNamespace(
        token=torch.zeros(BATCH, dtype=torch.long, device="cuda"),
        position=torch.zeros(1, dtype=torch.long, device="cuda"),
        keys=torch.zeros(BATCH, MAX_LEN, WIDTH, device="cuda"),
        values=torch.zeros(BATCH, MAX_LEN, WIDTH, device="cuda"),
    )


class GraphedStep:
    def __init__(self, model, state):
        self.keep_alive = list(vars(state).values())
        # The warm-up fills cache slot 0, which the first real step rewrites.
        self.graph, self.logits = capture(lambda: model(state))

    def __call__(self):
        self.graph.replay()
        return self.logits.clone()


def decode(step, state, tokens, rebind):
    logits = []
    for token in tokens:
        state.token.copy_(token)
        logits.append(step())
        if rebind:
            state.position = state.position + 1  # <- blame
        else:
            state.position.add_(1)
    return torch.stack(logits)


@torch.no_grad()
def main(bug):
    model = Decoder().cuda().eval()
    tokens = torch.randint(VOCAB, (STEPS, BATCH)).cuda()
    eager_state, state = new_state(), new_state()
    want = decode(lambda: model(eager_state), eager_state, tokens, rebind=False)
    step = GraphedStep(model, state)
    got = decode(step, state, tokens, rebind=bug)
    return close(got, want)


run_case(main)

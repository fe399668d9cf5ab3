"""The PyTorch idioms that the programs share, written as PyTorch's manual recommends. Importing this seeds the RNG."""

import torch
from torch import nn

MIB = 1 << 20

torch.manual_seed(0)


def warm_up(step, times=1, stream=None):
    """Runs `step` on a side stream, and returns that stream to capture on."""
    side = stream or torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(times):
            step()
    torch.cuda.current_stream().wait_stream(side)
    return side


def capture(step, warm_ups=1, stream=None, **options):
    """Warms `step` up and captures it. Returns the graph, and what the captured call returned."""
    side = warm_up(step, warm_ups, stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, **options):
        output = step()
    return graph, output


class Graphed:
    """`function` as a graph over copies of `examples`. A call returns the static output, which the next overwrites."""

    def __init__(self, function, *examples, **options):
        self.function = function  # keeps its weights alive
        self.inputs = [example.clone() for example in examples]
        self.graph, self.output = capture(lambda: function(*self.inputs), **options)

    def __call__(self, *values):
        for static, value in zip(self.inputs, values, strict=True):
            static.copy_(value)
        self.graph.replay()
        return self.output


class SlowRefiner(nn.Module):
    """Takes tens of milliseconds on `SHAPE`, so that whatever races with it always comes too early."""

    SHAPE = (2048, 4096)

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(self.SHAPE[1], self.SHAPE[1], device="cuda")

    def forward(self, x):
        for _ in range(20):
            x = x + 0.02 * torch.tanh(self.layer(x))
        return x


def mlp(width, outputs=None):
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, outputs or width)).cuda()


def random_batches(count, *shape):
    return [torch.randn(*shape).cuda() for _ in range(count)]


def flat_parameters(*modules):
    return torch.cat([p.detach().flatten() for module in modules for p in module.parameters()])


def limit_memory(limit):
    """Makes the allocator act as on a GPU of `limit` bytes, so that no program has to fill a real one."""
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(0).total_memory)


def close(got, want, atol=1e-4):
    """Compares two tensors, or two lists of them."""
    pairs = zip(got, want, strict=True) if isinstance(got, list) else [(got, want)]
    return all(torch.allclose(a, b, rtol=1e-3, atol=atol) for a, b in pairs)


def matches_eager(graphed, function, batches):
    return close([graphed(batch).clone() for batch in batches], [function(batch) for batch in batches])

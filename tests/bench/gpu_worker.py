"""One watched process of the GPU benchmark. Reads a command a line from stdin and answers each with a line of JSON.

usage: gpu_worker.py [PEER]

With NO_TRAINING=1 it starts much sooner, and is not to be asked for training steps.
"""

import ctypes
import json
import os
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import TextIO

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import gelu
from torch.profiler import ProfilerActivity, profile

STACK_DEPTH = 30  # real programs call the driver from deep Python stacks
CAPTURES = 200
CAPTURES_IN_A_TURN = 20
TRAINS = not os.environ.get("NO_TRAINING")


class CuptiGraphTracing:
    """CUPTI's tracing of whole graphs, with nobody reading the records: the floor under graphwatch's `graphs` mode."""

    GRAPH_TRACE = 51
    SIZE = ctypes.POINTER(ctypes.c_size_t)
    REQUESTED = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), SIZE, SIZE)
    COMPLETED = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, *[ctypes.c_size_t] * 2)

    def __init__(self):
        self.buffers = []
        self.callbacks = self.REQUESTED(self.lend_buffer), self.COMPLETED(lambda *_: None)
        cupti = ctypes.CDLL(f"libcupti.so.{torch.version.cuda.split('.')[0]}")  # the one that PyTorch has loaded
        status = cupti.cuptiActivityRegisterCallbacks(*self.callbacks) or cupti.cuptiActivityEnable(self.GRAPH_TRACE)
        if status:
            raise RuntimeError(f"CUPTI error {status}")

    def lend_buffer(self, address, size, most_records):
        self.buffers.append(ctypes.create_string_buffer(8 << 20))  # large, so that Python is rarely called back
        address[0], size[0], most_records[0] = ctypes.addressof(self.buffers[-1]), len(self.buffers[-1]), 0


def start_profiler(stacks):
    activities = [ProfilerActivity.CUDA] + [ProfilerActivity.CPU] * stacks
    session = profile(activities=activities, with_stack=stacks, profile_memory=stacks)
    session.start()  # never stopped: post-processing is left out of the comparison
    return session


PEERS = {
    "profiler": lambda: start_profiler(stacks=False),
    "profiler-stacks": lambda: start_profiler(stacks=True),
    "memory-history": lambda: torch.cuda.memory._record_memory_history(max_entries=100_000),
}


def nested(depth, call):
    return nested(depth - 1, call) if depth else call()


class Server:
    """A server's start-up: one graph for each batch size, largest first, each replayed once."""

    def __init__(self, forward, new_pool=torch.cuda.graph_pool_handle):
        self.forward, self.new_pool, self.stream, self.warm = forward, new_pool, torch.cuda.Stream(), set()
        self.start_over()

    def start_over(self):
        self.pool, self.graphs = self.new_pool(), []

    def next_sizes(self):
        return range(CAPTURES - len(self.graphs), 0, -1)[:CAPTURES_IN_A_TURN]

    def warm_up_next_sizes(self):
        """One size is enough when the libraries have seen them all."""
        sizes = self.next_sizes()
        with torch.cuda.stream(self.stream):
            for size in sizes[:1] if sizes in self.warm else sizes:
                self.forward(size)
        self.warm.add(sizes)

    def capture_next_sizes(self):
        for size in self.next_sizes():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self.pool, stream=self.stream):
                self.graphs.append((graph, self.forward(size)))
            graph.replay()


class Commands:
    """Each public method is a command. The timed ones return microseconds for one unit of work."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()

    def pin(self) -> None:
        """Moves this thread alone to the core that all workers are timed on. Threads started earlier stay free."""
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def totals(self):
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return {
            **self.calls,
            "resident": resident_pages * os.sysconf("SC_PAGE_SIZE"),
            "gpu": torch.cuda.get_device_name(),
        }


def serve(commands: Commands, answers: TextIO) -> None:
    for command in sys.stdin:
        print(json.dumps(getattr(commands, command.strip())()), file=answers, flush=True)


class Workloads(Commands):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.small = torch.randn(1024, device="cuda")
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            chained = self.small
            for _ in range(200):
                chained = chained * 0.5

        options = {"device": "cuda", "dtype": torch.bfloat16}
        layer = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True, norm_first=True, **options)
        self.model = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.batch = torch.randn(16, 1024, 768, **options)
        first, tokens = self.model.layers[0], self.batch[0]
        self.layer_server = Server(lambda size: first.linear2(gelu(first.linear1(first.norm2(tokens[:size])))))
        self.unshared_server = Server(self.layer_server.forward, new_pool=lambda: None)
        self.model_server = Server(lambda size: self.model(self.batch.view(-1, 8, 768)[:size]))
        # This loads the libraries now, while the other workers load theirs.
        if TRAINS:
            self._train(rows=1)
        else:
            for _ in range(CAPTURES // CAPTURES_IN_A_TURN):
                self.capture_layer()

    def _time(self, kind, step, calls, warm_up=1):
        def loop():
            start = time.perf_counter()
            for _ in range(calls):
                step()
            torch.cuda.synchronize()
            return (time.perf_counter() - start) / calls * 1e6

        for _ in range(warm_up):
            step()
        torch.cuda.synchronize()
        self.calls[kind] += calls + warm_up
        return nested(STACK_DEPTH, loop)

    def _train(self, rows=None):
        self.model(self.batch[:rows]).float().square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def tiny_op(self):
        small = self.small
        return self._time("tiny_ops", lambda: small + 1, 1000, warm_up=100)

    def replay(self):
        return self._time("replays", self.graph.replay, 100)

    def train_step(self):
        microseconds = self._time("train_steps", self._train, 4)
        torch.cuda.empty_cache()  # the activations of all workers would not fit at once
        return microseconds

    @torch.no_grad()
    def _capture(self, server):
        server.warm_up_next_sizes()
        torch.cuda.synchronize()
        start = time.perf_counter()
        server.capture_next_sizes()
        torch.cuda.synchronize()
        microseconds = (time.perf_counter() - start) / CAPTURES_IN_A_TURN * 1e6
        self.calls["replays"] += CAPTURES_IN_A_TURN
        if len(server.graphs) == CAPTURES:
            server.start_over()
        return microseconds

    def capture_layer(self):
        return self._capture(self.layer_server)

    def capture_unshared(self):
        return self._capture(self.unshared_server)

    def capture_model(self):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN's would be compiled anew for each size
            return self._capture(self.model_server)

    def warm_up(self) -> None:
        if TRAINS:
            self.train_step()
        for command in (self.tiny_op, self.replay, self.pin):
            command()

    def kernels_in_a_train_step(self):
        with profile(activities=[ProfilerActivity.CUDA]) as session:
            self._train()
            torch.cuda.synchronize()
        on_gpu = [event for event in session.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        return sum(not event.name.startswith(("Memcpy", "Memset")) and not event.is_user_annotation for event in on_gpu)


def main(peer=None):
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    # CUPTI has to start before any graph is made; the profilers are kept out of the set-up.
    watcher = CuptiGraphTracing() if peer == "cupti" else None
    workloads = Workloads()
    if peer in PEERS:
        watcher = PEERS[peer]()
    serve(workloads, sys.stdout)
    if peer:
        os._exit(int(peer == "cupti" and not watcher.buffers))  # a profiler would take minutes over its records


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Correct: a server reorders, pads, grows, swaps and gives up the state under its graphs, and keeps them valid."""

from types import SimpleNamespace

import torch
from cuda.bindings import driver as cu
from torch import nn

from support import run_workload
from support.driver import check, create_memory, map_memory
from support.pytorch import MIB, Graphed, capture, close, matches_eager, mlp, random_batches

WIDTH = 64


@torch.no_grad()
def beam_search_reorders_its_cache():
    beams, vocabulary = 4, 50
    embed, cell, head = nn.Embedding(vocabulary, WIDTH), nn.GRUCell(WIDTH, WIDTH), nn.Linear(WIDTH, vocabulary)
    nn.ModuleList([embed, cell, head]).cuda()
    cache, start = torch.zeros(beams, WIDTH, device="cuda"), torch.arange(beams, device="cuda")

    def decode(tokens):
        cache.copy_(cell(embed(tokens), cache))
        return head(cache).log_softmax(dim=1)

    def search(step):
        cache.zero_()
        tokens, scores = start, torch.zeros(beams, device="cuda")
        for _ in range(10):
            scores, best = (scores[:, None] + step(tokens)).flatten().topk(beams)
            tokens = best % vocabulary
            cache.copy_(cache.index_select(0, best // vocabulary))
        return scores

    return close(search(Graphed(decode, start)), search(decode), atol=1e-3)


@torch.no_grad()
def woken_with_a_blank_kv_cache():
    size, length = 2 * MIB, 16
    address, memory = check(cu.cuMemAddressReserve(size, 0, 0, 0)), create_memory(size)
    slots = torch.arange(length, device="cuda")
    map_memory(address, size, memory)
    interface = {"shape": (length, WIDTH), "typestr": "<f4", "data": (int(address), False), "version": 2}
    cache = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    def decode(token, position):
        cache.index_copy_(0, position, token)
        return torch.where((slots <= position)[:, None], cache, 0.0).sum(dim=0)

    graphed, correct = Graphed(decode, torch.zeros(1, WIDTH, device="cuda"), slots[:1]), True
    for _ in range(3):
        tokens = torch.randn(length, WIDTH, device="cuda")
        got = [graphed(tokens[t : t + 1], slots[t : t + 1]).clone() for t in range(length)]
        correct &= close(torch.stack(got), tokens.cumsum(dim=0))
        torch.cuda.synchronize()
        check(cu.cuMemUnmap(address, size))
        check(cu.cuMemRelease(memory))
        memory = create_memory(size)
        map_memory(address, size, memory)
    return correct


@torch.no_grad()
def captured_again_each_time_the_table_grows():
    table, correct = nn.Embedding(64, WIDTH).cuda(), True
    for _ in range(4):
        requests = [torch.randint(table.num_embeddings, (16,), device="cuda") for _ in range(30)]
        graphed = Graphed(table, requests[0])
        correct &= matches_eager(graphed, table, requests)
        table.weight = nn.Parameter(torch.cat([table.weight, torch.randn_like(table.weight)]))
        table.num_embeddings *= 2
        graphed.graph.reset()
    return correct


@torch.no_grad()
def short_batches_padded_with_old_rows():
    model, static_in = mlp(WIDTH), torch.zeros(16, WIDTH, device="cuda")
    graph, static_out = capture(lambda: model(static_in))
    correct = True
    for rows in (16, 3, 9, 1, 12, 5):
        batch = torch.randn(rows, WIDTH, device="cuda")
        static_in[:rows] = batch
        graph.replay()
        answers = [static_out[row].cpu() for row in range(rows)]
        correct &= close(torch.stack(answers), model(batch).cpu())
    return correct


@torch.no_grad()
def adapters_loaded_into_a_slot():
    base, slot = mlp(WIDTH), torch.zeros(WIDTH, WIDTH, device="cuda")
    library, batches = {}, random_batches(9, 8, WIDTH)
    graphed, correct = Graphed(lambda x: base(x) + x @ slot, batches[0]), True
    for index, batch in enumerate(batches):
        library[index % 3] = torch.randn(WIDTH, WIDTH).cuda() / WIDTH
        if index % 4 == 0:
            active = library[index % 3]
            slot.copy_(active)
        correct &= close(graphed(batch), base(batch) + batch @ active)
    return correct


@torch.no_grad()
def buffers_in_a_memory_pool_of_their_own():
    if torch.cuda.get_allocator_backend() != "native":
        return True  # only PyTorch's own allocator has such pools
    model, batches, pool = mlp(WIDTH), random_batches(5, 16, WIDTH), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        static_in, result = torch.zeros_like(batches[0]), torch.zeros_like(batches[0])
    graph, _ = capture(lambda: torch.tanh(model(static_in), out=result))
    correct = True
    for batch in batches:
        with torch.cuda.use_mem_pool(pool):
            staged = batch.clone()
        static_in.copy_(staged)
        graph.replay()
        correct &= close(result, model(batch).tanh())
    graph.reset()
    return correct


@torch.no_grad()
def next_models_weights_loaded_before_the_switch():
    batches, correct = random_batches(20, 8, WIDTH), True
    serving = Graphed(mlp(WIDTH), batches[0])
    for _ in range(3):
        incoming = mlp(WIDTH)
        correct &= matches_eager(serving, serving.function, batches)
        serving = Graphed(incoming, batches[0])
    return correct and matches_eager(serving, serving.function, batches)


run_workload(
    beam_search_reorders_its_cache,
    woken_with_a_blank_kv_cache,
    captured_again_each_time_the_table_grows,
    short_batches_padded_with_old_rows,
    adapters_loaded_into_a_slot,
    buffers_in_a_memory_pool_of_their_own,
    next_models_weights_loaded_before_the_switch,
)

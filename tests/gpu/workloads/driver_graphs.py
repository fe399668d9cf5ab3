"""Correct: graphs built, nested, cloned and updated through the driver API, with the memory they once named freed."""

from cuda.bindings import driver as cu

from support import run_workload
from support.driver import (
    Gpu,
    check,
    close,
    create_memory,
    device_floats,
    instantiate,
    map_memory,
    pinned_floats,
    random_arrays,
)

N = 4096
gpu = Gpu()
frames = random_arrays(4, N)


def multiplies_by(factor, executable, src, dst):
    return close(gpu.process(executable, src, dst, frames), [factor * frame for frame in frames])


def child_graph_in_a_clone():
    src, dst, result = device_floats(N), device_floats(N), pinned_floats(N)
    child = gpu.capture(lambda: gpu.launch("add", src, dst, dst, N))
    parent = check(cu.cuGraphCreate(0))
    scaled = gpu.add_kernel(parent, [], "scale", src, dst, 2.0, N)
    added = check(cu.cuGraphAddChildGraphNode(parent, [scaled], 1, child))
    gpu.add_download(parent, [added], result, dst)
    clone = check(cu.cuGraphClone(parent))
    check(cu.cuGraphDestroy(child))
    check(cu.cuGraphDestroy(parent))
    return multiplies_by(3, instantiate(clone), src, dst) and close(result, 3 * frames[-1])


def node_repointed_before_each_launch():
    src, dst = device_floats(N), device_floats(N)
    graph = check(cu.cuGraphCreate(0))
    node = gpu.add_kernel(graph, [], "scale", src, dst, 1.0, N)
    executable, correct = instantiate(graph), True
    for factor in range(2, 6):
        old, src = src, device_floats(N)
        check(cu.cuMemFree(old))
        gpu.set_kernel(executable, node, "scale", src, dst, float(factor), N)
        correct &= multiplies_by(factor, executable, src, dst)
    return correct


def updated_from_a_new_capture():
    src, dst = device_floats(N), device_floats(N)

    def capture_with(scratch):
        def forward():
            gpu.launch("scale", src, scratch, 2.0, N)
            gpu.launch("add", src, scratch, dst, N)

        return gpu.capture(forward)

    scratch = device_floats(N)
    executable, correct = instantiate(capture_with(scratch)), True
    for size in (2 * N, 4 * N, 8 * N):
        outgrown, scratch = scratch, device_floats(size)
        check(cu.cuMemFree(outgrown))
        graph = capture_with(scratch)
        check(cu.cuGraphExecUpdate(executable, graph))
        check(cu.cuGraphDestroy(graph))
        correct &= all(multiplies_by(3, executable, src, dst) for _ in range(8))
    return correct


def node_disabled_and_its_buffer_freed():
    src, dst, debug_copy = (device_floats(N) for _ in range(3))
    graph = check(cu.cuGraphCreate(0))
    scaled = gpu.add_kernel(graph, [], "scale", src, dst, 2.0, N)
    debug = gpu.add_kernel(graph, [scaled], "scale", dst, debug_copy, 1.0, N)
    executable = instantiate(graph)
    before = multiplies_by(2, executable, src, debug_copy)
    check(cu.cuGraphNodeSetEnabled(executable, debug, 0))
    check(cu.cuMemFree(debug_copy))
    return before and multiplies_by(2, executable, src, dst)


def memory_nodes_for_a_temporary():
    src, dst = device_floats(N), device_floats(N)

    def forward():
        temporary = check(cu.cuMemAllocAsync(4 * N, gpu.stream))
        gpu.launch("scale", src, temporary, 2.0, N)
        gpu.launch("add", src, temporary, dst, N)
        check(cu.cuMemFreeAsync(temporary, gpu.stream))

    return multiplies_by(3, instantiate(gpu.capture(forward)), src, dst)


def memory_node_freed_outside_the_graph():
    src, outputs = device_floats(N), []

    def forward():
        outputs.append(check(cu.cuMemAllocAsync(4 * N, gpu.stream)))
        gpu.launch("scale", src, outputs[0], 2.0, N)

    executable, got = instantiate(gpu.capture(forward)), []
    for frame in frames:
        got += gpu.process(executable, src, outputs[0], [frame])
        check(cu.cuMemFreeAsync(outputs[0], gpu.stream))
    return close(got, [2 * frame for frame in frames])


def remapped_and_restored():
    size, src, dst = 2 << 20, device_floats(N), device_floats(N)
    bias = check(cu.cuMemAddressReserve(size, 0, 0, 0))
    executable, correct = None, True
    for values in frames[:3]:
        memory = create_memory(size)
        map_memory(bias, size, memory)
        gpu.write(bias, values)
        if executable is None:
            executable = instantiate(gpu.capture(lambda: gpu.launch("add", src, bias, dst, N)))
        correct &= close(gpu.process(executable, src, dst, frames), [frame + values for frame in frames])
        check(cu.cuMemUnmap(bias, size))
        check(cu.cuMemRelease(memory))
    return correct


def stream_ordered_temporaries_each_step():
    total = gpu.upload(0 * frames[0])
    for _ in range(200):
        temporary = check(cu.cuMemAllocAsync(4 * N, gpu.stream))
        gpu.write(temporary, frames[0])
        gpu.launch("add", total, temporary, total, N)
        check(cu.cuMemFreeAsync(temporary, gpu.stream))
    return close(gpu.read(total, N), 200 * frames[0])


run_workload(
    child_graph_in_a_clone,
    node_repointed_before_each_launch,
    updated_from_a_new_capture,
    node_disabled_and_its_buffer_freed,
    memory_nodes_for_a_temporary,
    memory_node_freed_outside_the_graph,
    remapped_and_restored,
    stream_ordered_temporaries_each_step,
)

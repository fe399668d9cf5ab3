// The usual ways to use graphs from C++, all correct.

#include <cub/device/device_reduce.cuh>
#include <thread>

#include "support/native.cuh"

// A buffer as large as the graph's constants is written at each step, and read only when something goes wrong.
bool diagnostics_nobody_reads() {
    cudaStream_t stream = new_stream();
    float *input = filled(0), *output = filled(0), *bias = filled(3);
    auto graph = instantiate(capture(stream, [&] { add<<<BLOCKS, THREADS, 0, stream>>>(output, input, bias); }));
    bool correct = true;
    for (int step = 0; step < 10; ++step) {
        const std::vector<float> batch(COUNT, step);
        float* saved;
        CHECK(cudaMalloc(&saved, BYTES));
        CHECK(cudaMemcpyAsync(saved, batch.data(), BYTES, cudaMemcpyHostToDevice, stream));
        CHECK(cudaMemcpyAsync(input, batch.data(), BYTES, cudaMemcpyHostToDevice, stream));
        CHECK(cudaGraphLaunch(graph, stream));
        if (!all_equal(output, step + 3, stream)) {
            std::printf("the batch was %s\n", all_equal(saved, step, stream) ? "intact" : "damaged");
            correct = false;
        }
        CHECK(cudaFree(saved));
    }
    return correct;
}

bool two_graphs_take_turns() {
    cudaStream_t stream = new_stream();
    float *even = filled(0), *odd = filled(0), *source = filled(1);
    cudaGraphExec_t graphs[] = {
        instantiate(capture(stream, [&] { add<<<BLOCKS, THREADS, 0, stream>>>(odd, even, source); })),
        instantiate(capture(stream, [&] { add<<<BLOCKS, THREADS, 0, stream>>>(even, odd, source); })),
    };
    for (int step = 0; step < 50; ++step) CHECK(cudaGraphLaunch(graphs[step % 2], stream));
    return all_equal(even, 50, stream);
}

bool updated_for_each_new_buffer() {
    cudaStream_t stream = new_stream();
    float* output = filled(0);
    cudaGraphExec_t executable = nullptr;
    bool correct = true;
    for (int step = 0; step < 8; ++step) {
        float* input = filled(step);
        cudaGraph_t graph = capture(stream, [&] { scale<<<BLOCKS, THREADS, 0, stream>>>(output, input, step); });
        cudaGraphExecUpdateResultInfo outcome;
        CHECK(executable ? cudaGraphExecUpdate(executable, graph, &outcome) : cudaGraphInstantiate(&executable, graph));
        CHECK(cudaGraphDestroy(graph));
        CHECK(cudaGraphLaunch(executable, stream));
        correct &= all_equal(output, step * step, stream);
        CHECK(cudaFree(input));
    }
    return correct;
}

bool built_by_hand_and_repointed() {
    cudaStream_t stream = new_stream();
    float *output = filled(0), *input = filled(1), factor = 2;
    void* arguments[] = {&output, &input, &factor};
    const cudaKernelNodeParams launch{reinterpret_cast<void*>(scale), BLOCKS, THREADS, 0, arguments, nullptr};
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
    CHECK(cudaGraphInstantiate(&executable, graph));
    bool correct = true;
    for (int step = 1; step < 8; ++step) {
        CHECK(cudaGraphLaunch(executable, stream));
        correct &= all_equal(output, 2 * step, stream);
        float* used = input;
        input = filled(step + 1);
        CHECK(cudaFree(used));
        CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &launch));
    }
    return correct;
}

bool reduces_to_pinned_memory() {
    cudaStream_t stream = new_stream();
    float *values = filled(0), *source = filled(1), *sum = filled(0), *on_host;
    void* workspace = nullptr;
    size_t workspace_bytes = 0;
    CHECK(cudaMallocHost(&on_host, sizeof(float)));
    CHECK(cub::DeviceReduce::Sum(workspace, workspace_bytes, values, sum, COUNT, stream));
    CHECK(cudaMalloc(&workspace, workspace_bytes));
    auto graph = instantiate(capture(stream, [&] {
        add<<<BLOCKS, THREADS, 0, stream>>>(values, values, source);
        CHECK(cub::DeviceReduce::Sum(workspace, workspace_bytes, values, sum, COUNT, stream));
        CHECK(cudaMemcpyAsync(on_host, sum, sizeof(float), cudaMemcpyDeviceToHost, stream));
    }));
    bool correct = true;
    for (int step = 1; step < 10; ++step) {
        CHECK(cudaGraphLaunch(graph, stream));
        CHECK(cudaStreamSynchronize(stream));
        correct &= *on_host == step * COUNT;
    }
    return correct;
}

bool a_graph_on_each_thread() {
    float *source = filled(1), *totals[] = {filled(0), filled(0), filled(0)};
    std::vector<std::thread> threads;
    for (float* total : totals) {
        threads.emplace_back([=] {
            cudaGraph_t graph;
            CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
            add<<<BLOCKS, THREADS, 0, cudaStreamPerThread>>>(total, total, source);
            CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
            cudaGraphExec_t executable = instantiate(graph);
            for (int step = 0; step < 20; ++step) CHECK(cudaGraphLaunch(executable, cudaStreamPerThread));
            CHECK(cudaStreamSynchronize(cudaStreamPerThread));
        });
    }
    for (std::thread& thread : threads) thread.join();
    bool correct = true;
    for (float* total : totals) correct &= all_equal(total, 20, nullptr);
    return correct;
}

bool scratch_inside_the_graph() {
    cudaStream_t stream = new_stream();
    float *total = filled(0), *source = filled(1);
    auto graph = instantiate(capture(stream, [&] {
        float* scratch;
        CHECK(cudaMallocAsync(&scratch, BYTES, stream));
        scale<<<BLOCKS, THREADS, 0, stream>>>(scratch, source, 2);
        add<<<BLOCKS, THREADS, 0, stream>>>(total, total, scratch);
        CHECK(cudaFreeAsync(scratch, stream));
    }));
    for (int step = 0; step < 20; ++step) CHECK(cudaGraphLaunch(graph, stream));
    return all_equal(total, 40, stream);
}

int main() {
    return run_workload({diagnostics_nobody_reads, two_graphs_take_turns, updated_for_each_new_buffer,
                         built_by_hand_and_repointed, reduces_to_pinned_memory, a_graph_on_each_thread,
                         scratch_inside_the_graph});
}

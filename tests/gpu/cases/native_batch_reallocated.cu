/* Each batch is uploaded to a new allocation, and the graph goes on reading the first.

expect: stale-input
result: wrong
limit: an input straight from cudaMalloc
*/

#include "support/native.cuh"

bool run(bool bug) {
    cudaStream_t stream = new_stream();
    float *output = filled(0), *input = filled(1);
    auto graph = instantiate(capture(stream, [&] { scale<<<BLOCKS, THREADS, 0, stream>>>(output, input, 2); }));
    bool correct = true;
    for (int step = 1; step <= 6; ++step) {
        const std::vector<float> batch(COUNT, step);
        if (bug) CHECK(cudaMalloc(&input, BYTES));                                           // <- blame
        CHECK(cudaMemcpyAsync(input, batch.data(), BYTES, cudaMemcpyHostToDevice, stream));  // <- blame
        CHECK(cudaGraphLaunch(graph, stream));
        correct &= all_equal(output, 2 * step, stream);
        if (bug) CHECK(cudaFree(input));
    }
    return correct;
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

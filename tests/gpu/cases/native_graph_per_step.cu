/* Each step captures, instantiates and destroys a graph that never changes.

expect: graph-churn
result: correct
*/

#include "support/native.cuh"

bool run(bool bug) {
    cudaStream_t stream = new_stream();
    float *total = filled(0), *input = filled(1);
    auto step = [&] {
        for (int term = 0; term < 100; ++term) add<<<BLOCKS, THREADS, 0, stream>>>(total, total, input);
    };
    cudaGraphExec_t graph = nullptr;
    for (int index = 0; index < 1000; ++index) {
        if (bug && graph) CHECK(cudaGraphExecDestroy(graph));
        if (bug || !graph) graph = instantiate(capture(stream, step));  // <- blame
        CHECK(cudaGraphLaunch(graph, stream));
        CHECK(cudaStreamSynchronize(stream));
    }
    return all_equal(total, 100000, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

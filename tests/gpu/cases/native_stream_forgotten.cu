/* One launch in a captured step leaves out its stream, so it runs once and is not in the graph.

expect: capture-missed-work
result: wrong
*/

#include "support/native.cuh"

bool run(bool bug) {
    cudaStream_t stream = new_stream();
    float *input = filled(0), *hidden = filled(0), *output = filled(0);
    auto graph = instantiate(capture(stream, [&] {
        add<<<BLOCKS, THREADS, 0, stream>>>(hidden, input, input);
        scale<<<BLOCKS, THREADS, 0, bug ? nullptr : stream>>>(output, hidden, 3);  // <- blame
    }));
    CHECK(cudaDeviceSynchronize());
    fill<<<BLOCKS, THREADS, 0, stream>>>(input, 1);
    CHECK(cudaGraphLaunch(graph, stream));
    return all_equal(output, 6, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

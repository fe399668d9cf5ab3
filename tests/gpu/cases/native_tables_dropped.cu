/* Two stages each free their table once their graph is built, and later allocations take the addresses.

expect: graph-use-after-free
result: wrong
findings: 2
*/

#include "support/native.cuh"

bool run(bool bug) {
    cudaStream_t stream = new_stream();
    float *input = filled(1), *hidden = filled(0), *output = filled(0), *offsets = filled(2), *biases = filled(3);
    auto first = instantiate(capture(stream, [&] { add<<<BLOCKS, THREADS, 0, stream>>>(hidden, input, offsets); }));
    auto second = instantiate(capture(stream, [&] { add<<<BLOCKS, THREADS, 0, stream>>>(output, hidden, biases); }));
    if (bug) {
        CHECK(cudaFree(offsets));  // <- blame
        CHECK(cudaFree(biases));   // <- blame
    }
    float *weights = filled(10), *limits = filled(20);
    for (int step = 0; step < 4; ++step) {
        CHECK(cudaGraphLaunch(first, stream));
        CHECK(cudaGraphLaunch(second, stream));
    }
    return all_equal(output, 6, stream) && all_equal(weights, 10, stream) && all_equal(limits, 20, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

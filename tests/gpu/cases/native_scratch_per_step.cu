/* Each step allocates its scratch buffer and frees it again.

expect: allocator-churn
result: correct
*/

#include "support/native.cuh"

bool run(bool bug) {
    constexpr size_t SCRATCH_BYTES = 64 << 20;
    cudaStream_t stream = new_stream();
    float *total = filled(0), *input = filled(1), *scratch = nullptr;
    if (!bug) CHECK(cudaMalloc(&scratch, SCRATCH_BYTES));
    for (int step = 0; step < 500; ++step) {
        if (bug) CHECK(cudaMalloc(&scratch, SCRATCH_BYTES));  // <- blame
        scale<<<BLOCKS, THREADS, 0, stream>>>(scratch, input, 2);
        add<<<BLOCKS, THREADS, 0, stream>>>(total, total, scratch);
        CHECK(cudaStreamSynchronize(stream));
        if (bug) CHECK(cudaFree(scratch));  // <- blame
    }
    return all_equal(total, 1000, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

/* The result is copied out on a second stream that does not wait for the graph.

expect: unsynchronized-replay
result: wrong
*/

#include "support/native.cuh"

__global__ void slow_fill(float* out, float value) {
    for (int nap = 0; nap < 200; ++nap) __nanosleep(1000000);
    out[element()] = value;
}

bool run(bool bug) {
    cudaStream_t compute = new_stream(), transfer = new_stream();
    cudaEvent_t computed;
    CHECK(cudaEventCreate(&computed));
    float *field = filled(0), *result;
    CHECK(cudaMallocHost(&result, BYTES));
    auto graph = instantiate(capture(compute, [&] {
        slow_fill<<<BLOCKS, THREADS, 0, compute>>>(field, 1);
        scale<<<BLOCKS, THREADS, 0, compute>>>(field, field, 5);
    }));
    CHECK(cudaGraphLaunch(graph, compute));
    CHECK(cudaEventRecord(computed, compute));
    if (!bug) CHECK(cudaStreamWaitEvent(transfer, computed));
    CHECK(cudaMemcpyAsync(result, field, BYTES, cudaMemcpyDeviceToHost, transfer));  // <- blame
    CHECK(cudaDeviceSynchronize());
    return result[0] == 5;
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

/* The time is passed to a kernel by value, so the graph keeps the one it was captured with.

expect: frozen-scalar
result: wrong
*/

#include "support/native.cuh"

__global__ void force_at(float* total, float time) { total[element()] += time; }
__global__ void force_at_clock(float* total, const float* clock) { total[element()] += *clock; }
__global__ void tick(float* clock) { *clock += 1; }

bool run(bool bug) {
    cudaStream_t stream = new_stream();
    float *total = filled(0), *clock = filled(1), time = 1;
    auto step = [&] {
        if (bug) {
            force_at<<<BLOCKS, THREADS, 0, stream>>>(total, time++);  // <- blame
        } else {
            force_at_clock<<<BLOCKS, THREADS, 0, stream>>>(total, clock);
            tick<<<1, 1, 0, stream>>>(clock);
        }
    };
    for (int index = 0; index < 4; ++index) step();
    auto graph = instantiate(capture(stream, step));
    for (int index = 0; index < 6; ++index) CHECK(cudaGraphLaunch(graph, stream));
    return all_equal(total, 55, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

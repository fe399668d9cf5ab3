/* A branch is forked inside a capture and never joined.

expect: capture-unjoined
result: error
*/

#include "support/native.cuh"

bool run(bool bug) {
    cudaStream_t stream = new_stream(), side = new_stream();
    cudaEvent_t forked, finished;
    CHECK(cudaEventCreate(&forked));
    CHECK(cudaEventCreate(&finished));
    float *input = filled(1), *doubled = filled(0), *tripled = filled(0);
    auto graph = instantiate(capture(stream, [&] {
        CHECK(cudaEventRecord(forked, stream));
        CHECK(cudaStreamWaitEvent(side, forked));                // <- blame
        scale<<<BLOCKS, THREADS, 0, side>>>(tripled, input, 3);  // <- blame
        scale<<<BLOCKS, THREADS, 0, stream>>>(doubled, input, 2);
        if (!bug) {
            CHECK(cudaEventRecord(finished, side));
            CHECK(cudaStreamWaitEvent(stream, finished));
        }
    }));
    CHECK(cudaGraphLaunch(graph, stream));
    return all_equal(doubled, 2, stream) && all_equal(tripled, 3, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

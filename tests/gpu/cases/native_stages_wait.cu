/* Two stages each wait for their stream inside a capture. One of them is reached from three places.

expect: capture-unsafe-call
result: error
findings: 2
*/

#include "support/native.cuh"

bool debugging;

void halve(float* values, cudaStream_t stream) {
    scale<<<BLOCKS, THREADS, 0, stream>>>(values, values, 0.5f);
    if (debugging) cudaStreamSynchronize(stream);  // <- blame
}

void triple(float* values, cudaStream_t stream) {
    scale<<<BLOCKS, THREADS, 0, stream>>>(values, values, 3);
    if (debugging) cudaStreamSynchronize(stream);  // <- blame
}

cudaError_t launch_as_graph(void (*stage)(float*, cudaStream_t), float* values, cudaStream_t stream) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    stage(values, stream);
    const cudaError_t status = cudaStreamEndCapture(stream, &graph);
    return status == cudaSuccess ? cudaGraphLaunch(instantiate(graph), stream) : status;
}

bool run(bool bug) {
    debugging = bug;
    cudaStream_t stream = new_stream();
    float *x = filled(2), *y = filled(4), *z = filled(8);
    const cudaError_t statuses[] = {
        launch_as_graph(halve, x, stream),
        launch_as_graph(halve, y, stream),
        launch_as_graph(halve, z, stream),
        launch_as_graph(triple, z, stream),
    };
    for (cudaError_t status : statuses) CHECK(status);
    return all_equal(x, 1, stream) && all_equal(y, 2, stream) && all_equal(z, 12, stream);
}

int main(int argc, char** argv) { return run_case(argc, argv, run); }

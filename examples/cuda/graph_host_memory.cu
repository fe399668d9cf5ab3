// A captured copy reads its host buffer at every launch, not at the capture. Pass --fixed for the fix.
//
//     nvcc -g -o graph_host_memory graph_host_memory.cu

#include <cstdio>
#include <cstdlib>
#include <cstring>

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

__global__ void square(float* value) { *value *= *value; }

int main(int argc, char** argv) {
    const bool fixed = argc > 1 && std::strcmp(argv[1], "--fixed") == 0;
    cudaStream_t stream;
    float *value, *pinned;
    check(cudaStreamCreate(&stream));
    check(cudaMalloc(&value, sizeof(float)));
    check(cudaMallocHost(&pinned, sizeof(float)));

    float host = *pinned = 3;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    if (fixed) {
        check(cudaMemcpyAsync(value, pinned, sizeof(float), cudaMemcpyDefault, stream));  // fix: a buffer of its own
    } else {
        check(cudaMemcpyAsync(value, &host, sizeof(float), cudaMemcpyDefault, stream));  // bug: a stack variable
    }
    square<<<1, 1, 0, stream>>>(value);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph));

    host = 0;  // without a graph, the copy would already have read it
    check(cudaGraphLaunch(executable, stream));
    check(cudaMemcpy(&host, value, sizeof(float), cudaMemcpyDeviceToHost));
    std::printf("expected 9, got %g\n", host);
}

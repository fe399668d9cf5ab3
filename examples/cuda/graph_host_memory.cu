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

static void upload(float* value, float* pinned, cudaStream_t stream) {
    float host = 3;  // without a graph, the copy would have read it before this function returns
    if (pinned) {
        *pinned = host;
        check(cudaMemcpyAsync(value, pinned, sizeof(float), cudaMemcpyDefault, stream));  // fix: a buffer of its own
    } else {
        check(cudaMemcpyAsync(value, &host, sizeof(float), cudaMemcpyDefault, stream));  // bug: a stack variable
    }
}

int main(int argc, char** argv) {
    cudaStream_t stream;
    float *value, *pinned = nullptr, result;
    check(cudaStreamCreate(&stream));
    check(cudaMalloc(&value, sizeof(float)));
    if (argc > 1 && std::strcmp(argv[1], "--fixed") == 0) check(cudaMallocHost(&pinned, sizeof(float)));

    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    upload(value, pinned, stream);
    square<<<1, 1, 0, stream>>>(value);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph));

    check(cudaGraphLaunch(executable, stream));
    check(cudaMemcpy(&result, value, sizeof(float), cudaMemcpyDeviceToHost));
    std::printf("expected 9, got %g\n", result);
}

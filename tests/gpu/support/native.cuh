// What the suite's C++ programs share. The RESULT line is as in the Python ones.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <vector>

#define CHECK(call) exit_unless_success(call, #call)

constexpr int COUNT = 4096, THREADS = 256, BLOCKS = COUNT / THREADS;
constexpr size_t BYTES = COUNT * sizeof(float);

inline void exit_unless_success(cudaError_t status, const char* call) {
    if (status != cudaSuccess) {
        std::printf("RESULT error %s from %s\n", cudaGetErrorName(status), call);
        std::exit(1);
    }
}

__device__ inline int element() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void fill(float* out, float value) { out[element()] = value; }
__global__ void add(float* out, const float* left, const float* right) {
    out[element()] = left[element()] + right[element()];
}
__global__ void scale(float* out, const float* in, float factor) { out[element()] = in[element()] * factor; }

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

inline float* filled(float value) {
    float* buffer;
    CHECK(cudaMalloc(&buffer, BYTES));
    fill<<<BLOCKS, THREADS>>>(buffer, value);
    CHECK(cudaDeviceSynchronize());
    return buffer;
}

inline bool all_equal(const float* buffer, float expected, cudaStream_t stream) {
    std::vector<float> values(COUNT);
    CHECK(cudaMemcpyAsync(values.data(), buffer, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    return values == std::vector<float>(COUNT, expected);
}

inline cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    return executable;
}

template <class Work>
cudaGraph_t capture(cudaStream_t stream, Work work) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

inline int print_result(bool correct) {
    std::printf("RESULT %s\n", correct ? "correct" : "wrong");
    return 0;
}

inline int run_case(int argc, char** argv, bool (*run)(bool bug)) {
    const std::string variant = argc == 2 ? argv[1] : "";
    if (variant != "bug" && variant != "ok") {
        std::fprintf(stderr, "usage: %s bug|ok\n", argv[0]);
        return 2;
    }
    return print_result(run(variant == "bug"));
}

inline int run_workload(std::initializer_list<bool (*)()> scenarios) {
    bool correct = true;
    for (auto scenario : scenarios) {
        const bool passed = scenario();
        std::printf("scenario: %s\n", passed ? "correct" : "wrong");
        correct &= passed;
    }
    return print_result(correct);
}

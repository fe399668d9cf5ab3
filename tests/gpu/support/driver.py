"""A thin layer over the CUDA driver API, for the programs that use no framework."""

import ctypes

import numpy as np
from cuda.bindings import driver as cu
from cuda.bindings import nvrtc

BLOCK = 256
Mode = cu.CUstreamCaptureMode
ARGUMENT_TYPES = {
    cu.CUdeviceptr: (int, ctypes.c_void_p),
    cu.CUgraphConditionalHandle: (int, ctypes.c_ulonglong),
    int: (int, ctypes.c_int),
    float: (float, ctypes.c_float),
}
COMMON_KERNELS = """
#define KERNEL extern "C" __global__ void
#define FOR_EACH(i, n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
KERNEL scale(const float* src, float* dst, float factor, int n) { FOR_EACH(i, n) dst[i] = src[i] * factor; }
KERNEL add(const float* a, const float* b, float* dst, int n) { FOR_EACH(i, n) dst[i] = a[i] + b[i]; }
"""


def check(result):
    status, *values = result
    if int(status) != 0:
        raise RuntimeError(status.name)
    return values[0] if values else None


def random_arrays(count, n):
    return list(np.random.default_rng(0).standard_normal((count, n), dtype=np.float32))


def close(got, want):
    return np.allclose(got, want, rtol=1e-4, atol=1e-5)


def new_stream():
    return check(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))


def record_event(stream):
    event = check(cu.cuEventCreate(int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
    check(cu.cuEventRecord(event, stream))
    return event


def device_floats(n):
    return check(cu.cuMemAlloc(4 * n))


def pinned_floats(n):
    """An array over new pinned memory, which stays allocated until it is passed to cuMemFreeHost."""
    address = int(check(cu.cuMemAllocHost(4 * n)))
    return np.ctypeslib.as_array((ctypes.c_float * n).from_address(address))


def create_memory(size):
    """Physical memory on device 0, for `map_memory`."""
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return check(cu.cuMemCreate(size, properties, 0))


def map_memory(address, size, memory):
    access = cu.CUmemAccessDesc()
    access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    check(cu.cuMemMap(address, size, 0, memory, 0))
    check(cu.cuMemSetAccess(address, size, [access], 1))


def instantiate(graph):
    return check(cu.cuGraphInstantiate(graph, 0))


def _compile(source, device):
    attribute = cu.CUdevice_attribute
    major = check(cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = check(cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    program = check(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture=sm_{major}{minor}".encode()]))
    cubin = b" " * check(nvrtc.nvrtcGetCUBINSize(program))
    check(nvrtc.nvrtcGetCUBIN(program, cubin))
    return cubin


def _pack(arguments):
    kinds = [ARGUMENT_TYPES[type(argument)] for argument in arguments]
    values = tuple(convert(argument) for argument, (convert, _) in zip(arguments, kinds, strict=True))
    return values, tuple(c_type for _, c_type in kinds)


class Gpu:
    """Device 0 with a non-blocking stream, `COMMON_KERNELS` and those of `source`.

    A kernel runs one thread for each element, and its last argument is their number.
    """

    def __init__(self, source=""):
        check(cu.cuInit(0))
        device = check(cu.cuDeviceGet(0))
        self.context = check(cu.cuDevicePrimaryCtxRetain(device))
        check(cu.cuCtxSetCurrent(self.context))
        self.module = check(cu.cuModuleLoadData(_compile(COMMON_KERNELS + source, device)))
        self.stream = new_stream()

    def upload(self, array):
        buffer = check(cu.cuMemAlloc(array.nbytes))
        self.write(buffer, array)
        return buffer

    def write(self, buffer, array):
        check(cu.cuMemcpyHtoDAsync(buffer, array.ctypes.data, array.nbytes, self.stream))

    def read(self, buffer, n):
        array = np.empty(n, dtype=np.float32)
        check(cu.cuMemcpyDtoHAsync(array.ctypes.data, buffer, array.nbytes, self.stream))
        self.wait()
        return array

    def wait(self):
        check(cu.cuStreamSynchronize(self.stream))

    def _kernel(self, name):
        return check(cu.cuModuleGetFunction(self.module, name.encode()))

    def launch(self, name, *arguments, stream=None):
        blocks, stream = -(-arguments[-1] // BLOCK), self.stream if stream is None else stream
        check(cu.cuLaunchKernel(self._kernel(name), blocks, 1, 1, BLOCK, 1, 1, 0, stream, _pack(arguments), 0))

    def node_parameters(self, name, *arguments):
        node = cu.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._kernel(name)
        node.gridDimX, node.gridDimY, node.gridDimZ = -(-arguments[-1] // BLOCK), 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = BLOCK, 1, 1
        node.kernelParams = _pack(arguments)
        return node

    def add_kernel(self, graph, after, name, *arguments):
        return check(cu.cuGraphAddKernelNode(graph, after, len(after), self.node_parameters(name, *arguments)))

    def set_kernel(self, executable, node, name, *arguments):
        check(cu.cuGraphExecKernelNodeSetParams(executable, node, self.node_parameters(name, *arguments)))

    def add_download(self, graph, after, array, buffer):
        copy = cu.CUDA_MEMCPY3D()
        copy.srcMemoryType, copy.srcDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, buffer
        copy.dstMemoryType, copy.dstHost = cu.CUmemorytype.CU_MEMORYTYPE_HOST, array.ctypes.data
        copy.WidthInBytes, copy.Height, copy.Depth = array.nbytes, 1, 1
        return check(cu.cuGraphAddMemcpyNode(graph, after, len(after), copy, self.context))

    def capture(self, enqueue, mode=Mode.CU_STREAM_CAPTURE_MODE_GLOBAL):
        check(cu.cuStreamBeginCapture(self.stream, mode))
        try:
            enqueue()
        finally:
            ended = cu.cuStreamEndCapture(self.stream)
        return check(ended)

    def replay(self, executable):
        check(cu.cuGraphLaunch(executable, self.stream))

    def process(self, executable, src, dst, frames):
        """Replays once for each frame, from `src` to `dst`, and returns the results."""
        results = []
        for frame in frames:
            self.write(src, frame)
            self.replay(executable)
            results.append(self.read(dst, frame.size))
        return results

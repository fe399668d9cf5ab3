"""Runs the scenario in its argument on the stand-in for PyTorch, which lies in ./torch."""

import ctypes
import os
import sys
from ctypes import c_int, c_int64, c_size_t, c_void_p

import simulated

CPU, CUDA = 0, 1
torch = ctypes.PyDLL(os.path.abspath("torch/lib/libtorch_python.so"))
torch.change_memory.argtypes = [c_size_t, c_int64, c_int]
torch.make_tensor.argtypes, torch.make_tensor.restype = [c_size_t, c_int, c_void_p], c_void_p
torch.drop_tensor.argtypes = [c_void_p]


class Tensor:
    def __init__(self, address, device=CUDA):
        self.address = address
        self.implementation = torch.make_tensor(address, device, id(self))

    def view(self):
        return Tensor(self.address)

    def __del__(self):
        torch.drop_tensor(self.implementation)


def without_the_driver():
    for device in (CPU, CUDA, CUDA | 3 << 8):
        torch.change_memory(0x1000, 512, device)
        torch.change_memory(0x1000, -512, device)
    torch.run_out_of_memory(CPU)
    torch.run_out_of_memory(CUDA)
    assert torch.backward() == 81
    torch.fail(b"Cannot access storage of SparseTensorImpl")
    torch.fail(b"Error: accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run.")
    torch.pin_and_drop(c_size_t(0))
    torch.pin_and_drop(c_size_t(1000))
    assert c_int.in_dll(torch, "real_calls").value == 11


def calls():
    simulated.start()
    without_the_driver()


def holders():
    simulated.start()
    graph = simulated.Graph()
    with graph.capture():
        torch.change_memory(0x1000, 512, CUDA)
        Tensor(0x1000)
        torch.change_memory(0x1000, -512, CUDA)
        torch.change_memory(0x2000, 512, CUDA)
        output, _on_the_host = Tensor(0x2000), Tensor(0x3000, CPU)
    graph.replay()
    graph.replay()
    kept = [output]
    graph.replay()
    kept.append(output.view())
    graph.replay()
    kept.clear()
    graph.replay()
    del output
    graph.replay()


globals()[sys.argv[1]]()

#!/usr/bin/env python3
"""Confirms in PyTorch wheels what the adapters rely on: symbols that can be interposed, layouts and one message.

usage: check_wheels.py WHEEL...    (get one with `pip download --no-deps torch==2.8.0`; needs binutils and c++)
The expectations are read from the adapters' source, so the two cannot drift apart.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ADAPTERS = Path(__file__).resolve().parents[2] / "preload/src/adapters"
SOURCE = "\n".join(path.read_text() for path in sorted(ADAPTERS.rglob("*.rs")))

# Each group of hooks, and the library whose calls must reach one of them through the dynamic linker.
CALLERS = {
    "memory_usage": "libc10_cuda.so",
    "out_of_memory": "libc10_cuda.so",
    "backward": "libtorch_python.so",
    "check_failed": "libc10.so",
    "allocator_of_(?:device|cuda)": "libtorch_cuda.so",
    "tensor_wrapped": "libtorch_python.so",
    "tensor_dying": "libc10.so",
}
COMPILED_GRAPHS = "torch/_inductor/cudagraph_trees.py"

LAYOUTS = """
#include <any>
#include <sstream>
#include <variant>
#define private public
#define protected public
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/TensorImpl.h>
#include <cstdio>
#include <cstring>
using namespace c10;
using Block = at::HostBlock<int>;

static_assert(int(DeviceType::CUDA) == DEVICE_CUDA_);
static_assert(offsetof(TensorImpl, storage_) == TENSOR_STORAGE_);
static_assert(offsetof(TensorImpl, pyobj_slot_.pyobj_) == PYTHON_OBJECT_);
static_assert(offsetof(StorageImpl, data_ptr_) == STORAGE_DATA_);
static_assert(offsetof(DataPtr, ptr_.data_) == 0 && offsetof(DataPtr, device_.type_) == 24 && sizeof(DataPtr) == 32);
static_assert(offsetof(Block, size_) == sizeof(pthread_mutex_t) && offsetof(Block, ptr_) == offsetof(Block, size_) + 8);

// A pointer to a virtual member holds its offset in the table.
template <class Member> size_t slot(Member member) {
  size_t offset;
  memcpy(&offset, &member, sizeof offset);
  return offset / sizeof(void *);
}

int main() {
  return slot(&Allocator::allocate) != SLOT_ALLOCATE_ || slot(&TensorImpl::release_resources) != SLOT_RELEASE_RESOURCES_;
}
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbol_problems(libraries):
    relocations = {library: output("readelf", "-rW", libraries / library) for library in set(CALLERS.values())}
    for group, library in CALLERS.items():
        names = re.findall(r'"(_Z\w+)"', "".join(re.findall(rf"\b{group}: ([^;]+);", SOURCE)))
        if not any(f" {name} " in relocations[library] for name in names):
            yield f"{library} calls no hook of {group}"
    if " _ZTVN3c1010TensorImplE\n" not in output("nm", "-D", "--defined-only", libraries / "libc10.so"):
        yield "libc10.so does not export TensorImpl's virtual table"
    code = output("objdump", "-dC", "--no-show-raw-insn", libraries / "libc10.so")
    throwers = re.findall(r"<(c10::\w+::throw_(?:data_ptr|storage)_access_error)\(\) const>:\n(.*?)\n\n", code, re.DOTALL)
    if not throwers:
        yield "libc10.so has none of the functions that throw for an overwritten output"
    for name, body in throwers:
        if not re.search(r"torchCheckFail\(.*string.*@plt", body):
            yield f"{name} does not pass its message to torchCheckFail"


def layout_problems(folder, minor):
    constants = dict(re.findall(r"pub const (\w+): \w+ = (\d+);", SOURCE))
    first_new, old, new = re.search(r"if minor < (\d+) \{ (\d+) \} else \{ (\d+) \}", SOURCE).groups()
    constants["PYTHON_OBJECT"] = old if minor < int(first_new) else new
    defines = [f"-D{name}_={value}" for name, value in constants.items()]
    program = folder / "layouts"
    flags = ["-std=c++20", "-w", "-I", folder / "torch/include", "-Wl,--unresolved-symbols=ignore-all", *defines]
    command = ["c++", *flags, "-o", program, "-xc++", "-"]
    built = subprocess.run(command, input=LAYOUTS, capture_output=True, text=True, check=False)
    if built.returncode:
        yield from [line for line in built.stderr.splitlines() if "error" in line] or [built.stderr]
    elif subprocess.run([program], check=False).returncode:
        yield "a virtual function has moved"


def problems(wheel, folder):
    needed = ("torch/include/c10/", "torch/include/torch/headeronly/", "torch/include/ATen/core/", COMPILED_GRAPHS)
    needed += tuple(f"torch/lib/{library}" for library in CALLERS.values())
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(needed)])
    yield from symbol_problems(folder / "torch/lib")
    yield from layout_problems(folder, minor=int(wheel.name.split(".")[1]))
    if re.search(r'const OVERWRITTEN: &str = ("[^"]+)', SOURCE)[1] not in (folder / COMPILED_GRAPHS).read_text():
        yield "the message for an overwritten output has changed"


def main(wheels):
    failed = False
    for wheel in map(Path, wheels):
        with tempfile.TemporaryDirectory() as folder:
            found = list(problems(wheel, Path(folder)))
        print(f"{wheel.name}: {'FAILED' if found else 'ok'}", *found, sep="\n  ", flush=True)
        failed |= bool(found)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)

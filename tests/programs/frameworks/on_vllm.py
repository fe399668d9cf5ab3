"""Runs the uncompiled pieces of two models the way vLLM does, under stand-ins for its runner and for FX."""

import ctypes
from types import SimpleNamespace

import simulated

SOURCE = """\
def __vllm_inlined_submods__1():
    attention = without_the_gil()

def __vllm_inlined_submods__2():
    attention = without_the_gil()

def execution_fn():
    submod_0 = with_the_gil()
    submod_1 = __vllm_inlined_submods__1()
    submod_3 = __vllm_inlined_submods__2()
"""
# Its call is on the same line, of a file with the same name, as the first piece's.
LAUNCHER = """\
def launcher():
    synchronize()
"""
RUNNER = """\
class Runner:
    def __call__(self):
        return self.optimized_call()
"""


def model():
    first = "self-attention"  # <- self
    second = "cross-attention"  # <- cross
    return first, second


class Module:
    def __init__(self, **fields):
        vars(self).update(fields)

    def __getattr__(self, name):
        print("the recorder ran Python code")
        raise AttributeError(name)


def piece(offset):
    traceback = f'  File "{__file__}", line {model.__code__.co_firstlineno + offset}, in model\n    code\n'
    root = SimpleNamespace(name="", meta={})
    root._next = SimpleNamespace(name="attention", meta={"stack_trace": traceback}, _next=root)
    return Module(_graph=SimpleNamespace(_root=root))


def load(source, path, **names):
    exec(compile(source, path, "exec"), names)  # noqa: S102 - generated code is the subject
    return names


def compiled(*pieces):
    runner = load(RUNNER, "/site-packages/vllm/compilation/caching.py")["Runner"]()
    runner.optimized_call, runner.execution_code = load(SOURCE, "<string>", **calls)["execution_fn"], SOURCE
    runner.submod_names = ["submod_0", "submod_1", "submod_3"]
    runner.vllm_backend = SimpleNamespace(split_gm=Module(_modules=dict(zip(runner.submod_names[1:], pieces))))
    return runner


simulated.start()
calls = {
    "without_the_gil": simulated.cuda.cuCtxSynchronize,
    "with_the_gil": load(LAUNCHER, "<string>", synchronize=ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize)["launcher"],
}
for runner in [compiled(piece(1), piece(2)), compiled(piece(2), Module())]:
    runner()

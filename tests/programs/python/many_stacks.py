"""Makes more distinct stacks than the recorder has room for, and then one call from a new line."""

from ctypes import CDLL

driver = CDLL("libcuda.so.1")
driver.cuInit(0)


def descend(depth: int) -> None:
    if depth:
        descend(depth - 1)
    else:
        driver.cuStreamQuery(None)


for line in range(2400):
    eval(compile("\n" * line + "descend(200)", "<generated>", "eval"))
driver.cuCtxSynchronize()

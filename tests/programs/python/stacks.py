"""Calls the driver from every kind of frame. For each call it prints the stack that Python itself sees, as JSON."""

import asyncio
import json
import sys
import threading

import simulated


def stack():
    frame, frames = sys._getframe(1), []
    while frame:
        file = frame.f_code.co_filename.replace("\udcff", "\ufffd")
        frames.append((file, frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    return frames


def mark(*_):
    print(json.dumps(stack())) or simulated.cuda.cuCtxSynchronize()


class Lifetime:
    def __init__(self):
        mark()

    def __del__(self):
        mark()


def drops_a_local_on_return():
    _local = Lifetime()


def inner_generator():
    try:
        yield mark()
    finally:
        mark()


def outer_generator():
    yield from inner_generator()


async def coroutine():
    await asyncio.sleep(0)
    mark()


def recurse(depth):
    return recurse(depth - 1) if depth else mark()


def traced():
    sys.settrace(mark)
    (lambda: None)()
    sys.settrace(None)


class FileName(str):
    pass


def run_generated(file, blank_lines):
    exec(compile("\n" * blank_lines + "mark()", file, "exec"))


simulated.start()
# Often enough for the interpreter to specialize the calls, which gives constructors a frame of its own making.
for _ in range(100):
    drops_a_local_on_return()
list(outer_generator())
next(outer_generator())
asyncio.run(coroutine())
sorted([1], key=lambda _: [mark() for _ in range(2)])
recurse(400)
traced()
for name in ["café.py", "模型.py", "🐍.py", "bad\udcff.py"]:
    run_generated(name, 70_000)
exec(compile("mark()", "", "exec").replace(co_filename=FileName("subclass.py")))
# Each of these code objects is likely to get the address of the one before.
for index in range(50):
    run_generated(f"generated_{index:02}.py", 0)
for index in range(50):
    run_generated("same_name.py", index)
thread = threading.Thread(target=lambda: simulated.start() or mark())
thread.start()
thread.join()

"""usage: scenarios.py SCENARIO. $DYING is the program that dying.c builds."""

import ctypes
import faulthandler
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

CRASH = [os.environ["DYING"], "null_write"]


def fault():
    ctypes.string_at(8)  # the fault


def fault_with_faulthandler():
    faulthandler.enable()
    fault()


def healthy_children():
    print(subprocess.run(["sh", "-c", "echo out; exit 3"], capture_output=True, check=False))
    print(subprocess.run(["true"], env={}, check=False), os.system("exit 4"))
    try:
        subprocess.run(["no-such-program"], check=False)
    except FileNotFoundError as error:
        print(error)
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, range(-3, 3)))


def by_subprocess():
    subprocess.run(CRASH, check=False)  # by_subprocess


def by_fork():
    subprocess.run(CRASH, preexec_fn=os.getpid, check=False)  # by_fork


def by_posix_spawn():
    child = os.posix_spawn(CRASH[0], CRASH, os.environ)  # by_posix_spawn
    os.waitpid(child, 0)


def through_a_shell():
    subprocess.run(f"{shlex.join(CRASH)} || exit 1", shell=True, check=False)  # through_a_shell


def by_system():
    os.system(f"{shlex.join(CRASH)} || exit 1")  # by_system


def by_multiprocessing():
    worker = multiprocessing.get_context("fork").Process(target=fault)
    worker.start()  # by_multiprocessing
    worker.join()


def compile_with(name):
    compiler = Path(name).absolute()
    if not compiler.exists():
        compiler.symlink_to(os.environ["DYING"])
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "it's a $(kernel).ptx")
        source.write_text("source that crashes the compiler")
        print(
            subprocess.run([compiler, "--compile", source, "-o", f"{folder}/out"], cwd=folder, check=False).returncode
        )


def known_compiler():
    compile_with("ptxas")


def many_crashes():
    for _ in range(20):
        compile_with("ptxas")


def unknown_compiler():
    compile_with("jit-backend")


if __name__ == "__main__":
    globals()[sys.argv[1]]()

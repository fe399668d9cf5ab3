"""usage: native_examples.py BIN. The C++ and Rust examples are blamed by file and line, and their fixes are quiet.

`cargo build --release` leaves the Rust example in BIN. If it or nvcc is missing, the rest is still checked, and the
exit status is 77 (skipped) in place of 0.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from _examples import EXAMPLES, all_hold

CUDA, RUST = EXAMPLES / "cuda/graph_host_memory.cu", EXAMPLES / "rust/graph_use_after_free.rs"


def main(binaries, scratch):
    commands = {}
    if shutil.which("nvcc"):
        subprocess.run(["nvcc", "-g", "-o", scratch / CUDA.stem, CUDA], check=True)
        commands[CUDA] = [scratch / CUDA.stem]
    else:
        print(f"skipped {CUDA.name}: no nvcc")
    if (binaries / RUST.stem).exists():
        commands[RUST] = [binaries / RUST.stem]
    else:
        print(f"skipped {RUST.name}: not built in {binaries}")
    if not all_hold(binaries, commands):
        return 1
    return 0 if set(commands) == {CUDA, RUST} else 77


with tempfile.TemporaryDirectory() as folder:
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(folder)))

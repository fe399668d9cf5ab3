#!/usr/bin/env python3
"""The real driver answers each call in a capture the same with the library preloaded as without it.

usage: capture_matrix.py BINARIES
"""

import difflib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2]


def rows_of(table: str) -> list[str]:
    """One of the driver's log lines quotes an address, which changes from run to run."""
    return re.sub(r"0x[0-9a-f]+", "ADDRESS", table).splitlines()


def print_differences(before: list[str], after: list[str], names: tuple[str, str]) -> None:
    for line in difflib.unified_diff(before, after, *names, n=0, lineterm=""):
        print(line)


def main(binaries: Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        program, trace = Path(folder, "capture_matrix"), Path(folder, "trace.pb")
        build = ["cc", "-g", "-pthread", "-I", TESTS / "sim/include", TESTS / "programs/capture_matrix.c"]
        subprocess.run([*build, "-l:libcuda.so.1", "-o", program], check=True)
        preload = {"LD_PRELOAD": str(binaries / "libgraphwatch.so"), "GRAPHWATCH_OUTPUT": str(trace)}
        bare, watched = (
            rows_of(subprocess.check_output([program], env=os.environ | extra, text=True, timeout=120))
            for extra in ({}, preload)
        )
        recorded = trace.exists()

    # Another driver may answer otherwise than the one that made the table, which is worth seeing but no failure.
    print_differences(rows_of((TESTS / "sim/capture-matrix.tsv").read_text()), bare, ("table", "this driver"))
    print_differences(bare, watched, ("bare", "watched"))
    same = bare == watched
    print(f"{len(bare) - 1} rows, {'the same' if same else 'DIFFERENT'} under the library, trace written: {recorded}")
    return int(not (same and recorded))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve()))

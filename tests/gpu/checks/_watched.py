"""Runs a Python program under the library, and reads the JSON report on it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"


def python(arguments, settings=None, status=0):
    """Returns what the program printed. It must end with `status`."""
    environment = os.environ | (settings or {})
    run = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    if run.returncode != status:
        sys.exit(f"{arguments} with {settings} exited with {run.returncode}:\n{run.stdout}{run.stderr[-3000:]}")
    return run.stdout


def watch(binaries, arguments, settings, status=0):
    """Returns what the program printed, and the report."""
    with tempfile.TemporaryDirectory() as folder:
        trace = settings.get("GRAPHWATCH_OUTPUT", f"{folder}/trace.pb")
        preload = {"LD_PRELOAD": str(binaries / "libgraphwatch.so"), "GRAPHWATCH_OUTPUT": trace}
        printed = python(arguments, preload | settings, status)
        analyze = [binaries / "graphwatch", "analyze", trace, "--format", "json", "--no-perfetto", "--fail-on", "never"]
        return printed, json.loads(subprocess.check_output(analyze))


def run_check(main, usage):
    """`main` takes the folder of the binaries and any further arguments, and returns whether the check holds."""
    if len(sys.argv) < 2:
        sys.exit(usage)
    sys.exit(int(not main(Path(sys.argv[1]).resolve(), *sys.argv[2:])))

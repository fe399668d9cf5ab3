"""Runs a program of examples/ as its README says: the bug must be blamed at its `bug:` line, and the fix be quiet."""

import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


def _watch(binaries, command):
    """Returns what the program printed, and the errors and warnings about it."""
    with tempfile.TemporaryDirectory() as folder:

        def graphwatch(*arguments):
            return subprocess.run(
                [binaries / "graphwatch", *arguments], cwd=folder, capture_output=True, text=True, check=False
            )

        run = graphwatch("run", "-o", "trace.pb", "--", *command)
        print(run.stdout, run.stderr, sep="")
        analysis = graphwatch("analyze", "trace.pb", "--format", "json")
    findings = json.loads(analysis.stdout)["findings"]
    return run.stdout, [finding for finding in findings if finding["severity"] != "note"]


def _bug_is_blamed(binaries, source, command):
    (line,) = (number for number, text in enumerate(source.read_text().splitlines(), 1) if " bug: " in text)
    _, findings = _watch(binaries, command)
    sites = [
        site for finding in findings if finding["rule"] == source.stem.replace("_", "-") for site in finding["sites"]
    ]
    places = {(Path(frame.get("file") or "").name, frame.get("line")) for site in sites for frame in site["stack"]}
    return (source.name, line) in places


def _fix_is_quiet(binaries, _source, command):
    printed, findings = _watch(binaries, [*command, "--fixed"])
    return not findings and re.fullmatch(r"expected (.+), got \1\n", printed) is not None


def all_hold(binaries, commands):
    """`commands` maps each example's source file to the command that runs it."""
    claims = [(claim, source) for source in commands for claim in (_bug_is_blamed, _fix_is_quiet)]
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(claim, binaries, source, commands[source]) for claim, source in claims]
    for (claim, source), future in zip(claims, futures, strict=True):
        print("ok    " if future.result() else "FAILED", source.name, claim.__name__.replace("_", " ").strip())
    return all(future.result() for future in futures)

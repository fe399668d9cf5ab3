"""Tells `graphwatch doctor` what this interpreter has installed, and touches the driver so that the recorder starts.

It imports no framework, which would take seconds. It must also run on interpreters too old to be supported.
"""

from __future__ import annotations

import ctypes
import json
import platform
from importlib import metadata

FRAMEWORKS = ("torch", "triton", "jax", "cupy", "warp-lang", "vllm", "sglang")


def installed_frameworks() -> dict[str, str]:
    versions = {(package.metadata["Name"] or "").lower(): package.version for package in metadata.distributions()}
    return {name: version for name, version in versions.items() if name in FRAMEWORKS or name.startswith("cupy-cuda")}


def installed_cupti() -> dict[str, str]:
    return {
        package.metadata["Name"]: package.version
        for package in metadata.distributions()
        if "cuda-cupti" in (package.metadata["Name"] or "").replace("_", "-")
    }


def driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return str(error)
    if result := driver.cuInit(0):
        return f"cuInit failed with error {result}"
    # The recorder reads a Python stack, and so judges the interpreter, only at a call that it records.
    driver.cuCtxSynchronize()
    return None


def main() -> None:
    report = {
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "frameworks": installed_frameworks(),
        "cupti": installed_cupti(),
        "driver_problem": driver_problem(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()

"""What every program of the GPU suite shares: how it starts, and the `RESULT correct|wrong|error` line that ends it.

cases/ and workloads/ each link to this package, so that their programs run from any directory with no set-up.
"""

import gc
import sys
import traceback


def _outcome(work, *arguments):
    try:
        return "correct" if work(*arguments) else "wrong"
    except Exception as error:  # noqa: BLE001 - any failure is the result
        traceback.print_exc()
        return f"error {type(error).__name__}"


def run_case(main):
    """Runs `main(bug)` for the variant named on the command line. It returns whether its numbers were right."""
    if sys.argv[1:] not in (["bug"], ["ok"]):
        sys.exit(f"usage: {sys.argv[0]} bug|ok")
    print("RESULT", _outcome(main, sys.argv[1] == "bug"), flush=True)


def run_workload(*scenarios):
    """Runs each scenario, or those named on the command line. Each returns whether its numbers were right."""
    by_name = {scenario.__name__: scenario for scenario in scenarios}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"usage: {sys.argv[0]} [{' | '.join(by_name)}]...")
    result = "correct"
    for name in sys.argv[1:] or by_name:
        outcome = _outcome(by_name[name])
        print(f"{name}: {outcome}", flush=True)
        if outcome != "correct":
            result = outcome
        gc.collect()  # or the collector could destroy this scenario's graphs during the next one's capture
    print("RESULT", result, flush=True)

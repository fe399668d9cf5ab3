#!/usr/bin/env python3
"""torchrun with two ranks and DataLoader workers gives one whole trace that has both ranks, and no alarm.

usage: torchrun.py BINARIES [FOLDER_FOR_THE_TRACE]
"""

import socket
from pathlib import Path

from _watched import run_check, watch

REPLAYS = 12


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main(binaries, folder=None):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={free_port()}", Path(__file__).with_name("_ranks.py")]
    settings = {"GLOO_SOCKET_IFNAME": "lo"} | ({"GRAPHWATCH_OUTPUT": f"{folder}/torchrun.pb"} if folder else {})
    printed, report = watch(binaries, launch, settings)
    replays = sorted((process["rank"], process["replays"]) for process in report["processes"] if process["replays"])
    alarms = [finding["message"] for finding in report["findings"] if finding["severity"] != "note"]
    print(f"replays by rank {replays}, alarms {alarms}, losses {report['coverage']['losses']}", printed.splitlines())
    whole = report["coverage"]["complete"] and replays == [(0, REPLAYS), (1, REPLAYS)]
    return whole and not alarms and printed.count("RESULT correct") == 2


run_check(main, __doc__)

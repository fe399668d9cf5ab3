"""Runs a command on a terminal of its own, copies what it prints, and types Ctrl-C once it has printed "ready"."""

import os
import pty
import signal
import sys

child, terminal = pty.fork()
if child == 0:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell starts background jobs with it ignored
    os.execvp(sys.argv[1], sys.argv[1:])

printed = b""
try:
    while piece := os.read(terminal, 4096):
        if b"ready" in printed + piece and b"ready" not in printed:
            os.write(terminal, b"\x03")
        printed += piece
except OSError:  # how Linux says that the terminal has closed
    pass
sys.stdout.buffer.write(printed)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

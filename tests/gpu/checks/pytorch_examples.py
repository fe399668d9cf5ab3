"""usage: pytorch_examples.py BIN. Each PyTorch example is blamed at the right line, and its fix is quiet."""

import sys
from pathlib import Path

from _examples import EXAMPLES, all_hold

commands = {source: [sys.executable, source] for source in sorted(EXAMPLES.glob("pytorch/*.py"))}
sys.exit(0 if all_hold(Path(sys.argv[1]).resolve(), commands) else 1)

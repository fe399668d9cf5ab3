"""The parts of run.py: which runs there are (catalog), making them (execute), and what they showed (judge)."""

"""Checks and measures this machine's GPU. Run `python -m benchmarks.gpu --help`."""

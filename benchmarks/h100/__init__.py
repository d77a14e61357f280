"""Compiles decodelab's programs for an H100 on a machine without one. Run `python -m benchmarks.h100 --help`."""

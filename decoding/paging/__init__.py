"""Sequences over one pool of shared pages, and the scheduler that decides which of them run. It is plain Python."""

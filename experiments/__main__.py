"""`python -m experiments` is the `decodelab` command."""

from experiments.cli import main

main()

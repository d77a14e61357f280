"""Ends the command soon after Ctrl-C or SIGTERM.

Python acts on a signal only between calls into XLA, and one of those can take minutes. So a thread waits for the
signal too, and ends the process if it has not ended by itself. Every folder survives that, as it does a kill.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

STATUS = 130
_SECONDS_TO_END_IN_ORDER = 2
_SECONDS_FOR_A_WRITE = 60
_SHOW_CURSOR = "\x1b[?25h"

_writers: set[int] = set()
message = "Interrupted."


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """The process is not ended while finished rows are stored in here."""
    _writers.add(threading.get_ident())
    try:
        yield
    finally:
        _writers.discard(threading.get_ident())


def explain() -> None:
    """Say `message`, unless the other thread has."""
    global message
    said, message = message, ""
    if said:
        print(said, file=sys.stderr, flush=True)


def watch() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_end_after_a_signal, args=(receiver,), daemon=True).start()


def _end_after_a_signal(receiver: socket.socket) -> None:
    while receiver.recv(1)[0] not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(_SECONDS_TO_END_IN_ORDER)
    deadline = time.monotonic() + _SECONDS_FOR_A_WRITE
    while _writers and time.monotonic() < deadline:
        time.sleep(0.05)
    try:
        if sys.stderr.isatty():
            print(_SHOW_CURSOR, file=sys.__stderr__)  # a progress bar hides it
        explain()
    finally:
        os._exit(STATUS)

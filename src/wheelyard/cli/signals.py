"""Stops a command's work cleanly on Ctrl-C, SIGTERM or a closed terminal."""

import signal
import threading
from collections.abc import Callable

from wheelyard.core.errors import CancelledError, WheelyardError


def stop_on_signals(stop: Callable[[WheelyardError], None]) -> None:
    def interrupt(number: int, _: object) -> None:
        # A second Ctrl-C ends the process at once. A closing terminal may send SIGHUP twice.
        signal.signal(number, signal.SIG_IGN if number == signal.SIGHUP else signal.SIG_DFL)
        # Stop from another thread: this handler has interrupted the main one, perhaps inside the Docker client.
        threading.Thread(target=stop, args=[CancelledError()]).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup asks for the work to go on
        signal.signal(signal.SIGHUP, interrupt)

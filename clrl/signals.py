"""Ctrl-C and SIGTERM, as exceptions that unwind a run, and that can wait a moment for it to save."""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

# How long a signal waits for the next point at which the run can be saved.
PATIENCE_SECONDS = 5.0
# Launchers pass on a signal that their child got too, so two this close together are one.
_ECHO_SECONDS = 0.5


class Terminated(SystemExit):
    """What SIGTERM raises."""


def _stop(number: int, frame: Any = None) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated(128 + number)


@contextmanager
def handling(handler: Callable[[int, Any], None] = _stop) -> Iterator[None]:
    """A program's own handlers stay, as do signals that it ignores. Only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler, _stop):
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


class Interruption:
    """Holds a signal back until the end of the next `saving` block, a second signal, or the end of its patience."""

    def __init__(self) -> None:
        self._number, self._came_at, self._is_saving = 0, 0.0, False
        self._timer = threading.Timer(PATIENCE_SECONDS, self._lose_patience)

    @property
    def is_waiting(self) -> bool:
        return bool(self._number)

    @contextmanager
    def listening(self) -> Iterator[None]:
        try:
            with handling(self._receive):
                yield
        finally:
            self._timer.cancel()
        self._deliver()

    @contextmanager
    def saving(self) -> Iterator[None]:
        self._is_saving = True
        yield
        self._deliver()
        self._is_saving = False

    def _receive(self, number: int, frame: Any) -> None:
        if not self._number:
            self._number, self._came_at = number, time.monotonic()
            self._timer.start()
        elif time.monotonic() - self._came_at > _ECHO_SECONDS:
            _stop(self._number)

    def _lose_patience(self) -> None:
        if not self._is_saving:
            _thread.interrupt_main(signal.Signals(self._number))

    def _deliver(self) -> None:
        if self._number:
            _stop(self._number)

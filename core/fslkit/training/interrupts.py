"""Defers SIGINT and SIGTERM until the current training step is finished and checkpointed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield the signals received so far. The first is delivered when the block ends; a second, at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: each for number, each in handlers.items() if each not in (None, signal.SIG_IGN)}

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def record_signal(number: int, _frame: object) -> None:
        received.append(number)
        restore_handlers()

    for number in handlers:
        signal.signal(number, record_signal)
    try:
        yield received
    finally:
        restore_handlers()
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler returned, but the block was interrupted

"""Keeps the command line's stdout for results, by sending everything else that is printed to stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from typing import TextIO

_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2
_result_stream: ContextVar[TextIO | None] = ContextVar("result_stream", default=None)


def get_result_stream() -> TextIO:
    """Where results go: `sys.stdout`, or within `divert_prints` the stream that it replaced."""
    return _result_stream.get() or sys.stdout


@contextmanager
def divert_prints() -> Iterator[None]:
    """Point `sys.stdout` at stderr for the duration of the context."""
    token = _result_stream.set(get_result_stream())
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _result_stream.reset(token)


@contextmanager
def divert_stdout_descriptor(until_exit: bool) -> Iterator[None]:
    """Point file descriptor 1 at stderr, for native code and child processes, and `sys.stdout` at a duplicate of it.

    With `until_exit`, the diversion also covers exit handlers and threads that print after the context. No-op if
    the host program has replaced `sys.stdout`, or if either stream is closed.
    """
    original = sys.__stdout__
    if original is None or sys.__stderr__ is None or sys.stdout is not original:
        yield
        return
    original.flush()
    results = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "w", encoding=original.encoding, errors=original.errors)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    sys.stdout = results
    try:
        yield
    finally:
        sys.stdout = original
        original.flush()
        if not until_exit:
            os.dup2(results.fileno(), _STDOUT_DESCRIPTOR)
        with suppress(OSError):  # results are flushed as they are written, so a failure has already been raised
            results.close()

"""The events that a run emits to its observers. The engine itself prints nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from fslkit.base.results import Result

T = TypeVar("T")


class Started(NamedTuple):
    """A run begins or resumes. A `start_from` run begins and finishes before this run's first record."""

    folder: Path
    recipe: Mapping[str, Any]


class Finished(NamedTuple):
    folder: Path
    results: "Sequence[Result]"


class Progress(NamedTuple):
    task: str
    done: float
    total: float
    note: str = ""


class Notice(NamedTuple):
    text: str


class Recorded(NamedTuple):
    path: Path
    """The metrics file in the run directory to which `record` was appended."""
    record: Mapping[str, Any]


Event = Started | Progress | Notice | Recorded | Finished
Observer = Callable[[Event], None]

_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_are_plugins_subscribed = ContextVar("are_plugins_subscribed", default=False)


@contextmanager
def subscribe_observer(observer: Observer) -> Iterator[None]:
    """Add `observer` for the duration of the context."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


@contextmanager
def subscribe_plugin_observers(observers: Iterable[tuple[str, Observer]]) -> Iterator[None]:
    """Subscribe the (plugin name, observer) pairs for the duration of the context. No-op when nested.

    An observer that raises is unsubscribed with a notice, and the run continues.
    """
    active = [] if _are_plugins_subscribed.get() else list(observers)

    def dispatch_event(event: Event) -> None:
        for origin, observer in list(active):
            try:
                observer(event)
            except Exception as error:
                active[:] = [each for each in active if each[1] is not observer]
                emit_notice(f"The plugin {origin} failed on an event, and is unsubscribed: {error!r}")

    token = _are_plugins_subscribed.set(True)
    try:
        with subscribe_observer(dispatch_event):
            yield
    finally:
        _are_plugins_subscribed.reset(token)


def emit_event(event: Event) -> None:
    for observer in _observers.get():
        observer(event)


def emit_notice(text: str) -> None:
    """Emit a `Notice`: a message for the user that does not stop the command."""
    emit_event(Notice(text))


def track_progress(items: Iterable[T], task: str, total: int) -> Iterator[T]:
    """Yield `items`, and emit about 500 `Progress` events for `task`."""
    interval = max(1, total // 500)
    for done, item in enumerate(items):
        if done % interval == 0:
            emit_event(Progress(task, done, total))
        yield item
    emit_event(Progress(task, total, total))

"""Displays events on stderr: progress bars in a terminal or notebook, and periodic log lines otherwise."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as rich_progress
from rich.console import Console

from fslkit.base.events import Event, Notice, Progress
from fslkit.registry.hooks import hookimpl, subscribe_plugin

_LOG_INTERVAL_SECONDS = 20


def _shares_display(console: Console) -> bool:
    """Return whether stdout and `console` share a display. Only then may rich redirect stdout above the bars."""
    return console.is_jupyter or (sys.stdout is not None and sys.stdout.isatty())


class _ProgressDisplay:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False)
        self.is_interactive = self.console.is_terminal or self.console.is_jupyter
        self.bars = rich_progress.Progress(
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(bar_width=24),
            rich_progress.TaskProgressColumn(),
            rich_progress.TimeRemainingColumn(),
            rich_progress.TextColumn("left {task.fields[note]}", markup=False),
            console=self.console,
            disable=not self.is_interactive,
            transient=True,
            redirect_stdout=_shares_display(self.console),
            refresh_per_second=4,
            speed_estimate_period=120,
        )
        self.task_ids: dict[str, rich_progress.TaskID] = {}
        self.last_log_time = time.monotonic()

    @hookimpl
    def fsl_event(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.console.print(event.text, soft_wrap=True)
        elif not isinstance(event, Progress):
            return
        elif event.done < event.total:
            self._update_task(event)
        elif event.task in self.task_ids:
            self.bars.remove_task(self.task_ids.pop(event.task))

    def _update_task(self, event: Progress) -> None:
        if event.task not in self.task_ids:
            self.task_ids[event.task] = self.bars.add_task(event.task, completed=int(event.done), note="")
        task_id = self.task_ids[event.task]
        self.bars.update(task_id, completed=event.done, total=event.total, note=event.note)
        if not self.is_interactive and time.monotonic() - self.last_log_time > _LOG_INTERVAL_SECONDS:
            task = next(task for task in self.bars.tasks if task.id == task_id)
            if task.time_remaining is not None:
                self.last_log_time = time.monotonic()
                remaining = timedelta(seconds=task.time_remaining)
                line = f"{event.task}: {task.percentage:.0f}%, {remaining} left {event.note}"
                self.console.print(line.rstrip(), soft_wrap=True)


@contextmanager
def display_progress(enabled: bool) -> Iterator[None]:
    """Display progress and notices for the duration of the context. No-op unless `enabled`."""
    if not enabled:
        yield
        return
    display = _ProgressDisplay()
    with subscribe_plugin(display):
        if display.is_interactive:
            with display.bars:
                yield
        else:
            yield

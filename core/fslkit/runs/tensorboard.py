"""Copies a run's metrics into TensorBoard's event files, in the run directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from fslkit.base.events import Event, Recorded
from fslkit.recipe.tables import flatten_table
from fslkit.registry.hooks import hookimpl, subscribe_plugin

_NON_METRIC_KEYS = ("event", "step")


class _TensorBoardLogger:
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory, self.stack, self.get_writer = directory, stack, cache(self._open_writer)

    def _open_writer(self) -> Any:
        """Called for the first record, by when the run has locked `directory`."""
        from torch.utils.tensorboard.writer import SummaryWriter

        return self.stack.enter_context(SummaryWriter(str(self.directory), flush_secs=10))

    @hookimpl
    def fsl_event(self, event: Event) -> None:
        if isinstance(event, Recorded) and event.path.parent == self.directory:
            group = "" if event.path.stem == "metrics" else f"{event.path.stem}/"
            for name, value in flatten_table(event.record).items():
                if isinstance(value, int | float) and name not in _NON_METRIC_KEYS:
                    self.get_writer().add_scalar(f"{group}{event.record['event']}/{name}", value, event.record["step"])


@contextmanager
def log_to_tensorboard(directory: Path, enabled: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if enabled:
            stack.enter_context(subscribe_plugin(_TensorBoardLogger(directory, stack)))
        yield

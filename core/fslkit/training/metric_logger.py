"""Writes a run's metrics as JSON Lines."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fslkit.base.devices import DeferredValues, defer_values
from fslkit.base.events import Recorded, emit_event

Record = dict[str, Any]


class MetricLogger:
    """Pending values stay on the device until they are written, so that a step needs no host synchronisation."""

    def __init__(self, path: Path, loss_names: Sequence[str], records: list[Record]) -> None:
        """Overwrite the file with `records`, which drops the lines written after the last checkpoint."""
        self.path, self.loss_names, self.records = path, loss_names, records
        self.pending_losses: list[DeferredValues] = []
        self.pending_scalars: dict[str, list[DeferredValues]] = defaultdict(list)
        path.write_text("".join(json.dumps(each) + "\n" for each in records), encoding="utf-8")

    def write_record(self, record: Record) -> None:
        self.records.append(record)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        emit_event(Recorded(self.path, record))

    def add_losses(self, losses: Tensor) -> None:
        self.pending_losses.append(defer_values(losses))

    def add_scalars(self, scalars: Sequence[tuple[str, Tensor]]) -> None:
        for name, value in scalars:
            self.pending_scalars[name].append(defer_values(value[None]))

    def get_pending_scalars(self) -> dict[str, Tensor]:
        """The `[N]` pending values of each scalar."""
        return {name: _stack_values(values)[:, 0] for name, values in sorted(self.pending_scalars.items())}

    def pop_means(self) -> Record:
        """The means of the pending values: `loss`, and `scalars` if there are any. JSON has no NaN, so that is None."""
        means: Record = {
            "loss": dict(zip(self.loss_names, _stack_values(self.pending_losses).mean(dim=0).tolist(), strict=True))
        }
        if scalars := {name: values.mean().item() for name, values in self.get_pending_scalars().items()}:
            means["scalars"] = {name: mean if math.isfinite(mean) else None for name, mean in scalars.items()}
        self.pending_losses.clear()
        self.pending_scalars.clear()
        return means


def _stack_values(values: Sequence[DeferredValues]) -> Tensor:
    return torch.stack(list(map(torch.as_tensor, values)))

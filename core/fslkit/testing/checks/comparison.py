"""Helpers with which checks compare outputs."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fslkit.storage.tensors import load_tensors, save_tensors


def is_close(first: Tensor, second: Tensor) -> bool:
    """Equal up to rounding, relative to the largest finite value, since reordering rows reorders sums."""
    first, second = first.detach().double(), second.detach().double()
    tolerance = 1e-4 * float(first.nan_to_num(0, 0, 0).abs().max())
    return first.shape == second.shape and torch.allclose(first, second, rtol=0, atol=tolerance)


def change_later_rows(values: Tensor, axis: int) -> Tensor:
    """A copy of `values` in which only the first row along `axis` is unchanged."""
    first, rest = values.tensor_split([1], dim=axis)
    return torch.cat([first, 1 - rest**2], dim=axis)


def save_and_load(state: dict[str, Any]) -> dict[str, Any]:
    """Groups of named tensors, after a round trip through the checkpoint format. Empty groups are omitted."""
    with tempfile.TemporaryDirectory() as directory:
        save_tensors(Path(directory, "state"), state)
        return dict(load_tensors(Path(directory, "state"))[0])

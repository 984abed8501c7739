"""Applies a zero-shot run's seen-class bias to those of a model's classes that the run was trained on."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.data.labels import Label
from fslkit.data.names import normalise_name
from fslkit.data.split import Split
from fslkit.inference.network import Network
from fslkit.registry.lookup import Registry
from fslkit.runs.rescoring import get_seen_class_bias
from fslkit.runs.stored import StoredModel

_ROW_TOLERANCE = 0.05
"""The tolerance for rounding, as a fraction of the distance from a training class's row to the nearest other row."""


def compute_class_biases(
    network: Network, classes: Sequence[Label], attributes: Tensor, registry: Registry
) -> Tensor | None:
    """`[W]`, from the scaled `[W, A]` `attributes`. None if the run was trained on all of the classes or on none."""
    run, stored = network.run, network.stored
    assert run is not None
    assert stored is not None
    training = _load_training_split(stored)
    names = set(map(normalise_name, (*stored.seen_images.class_names, *(training.class_names if training else ()))))
    is_seen = torch.tensor([normalise_name(str(label)) in names for label in classes])
    if training and (trained_rows := network.model.scale_attributes(training.attributes)) is not None:
        is_seen |= _match_rows(attributes.cpu().double(), trained_rows.cpu().double())
    elif stored.recipe.evaluate.generalised and not is_seen.any():
        raise FslError(
            f"Cannot tell which classes the run in {run.folder} was trained on: its data set is unavailable, and no "
            "row of --attributes has the name of a recorded class. Restore the data set."
        )
    if is_seen.all() or not is_seen.any():
        return None
    try:
        bias = get_seen_class_bias(run, network.recipe, registry, network.model.device)
    except FslError as error:
        seen = format_list(label for label, each in zip(classes, is_seen.tolist(), strict=True) if each)
        raise FslError(
            f"--attributes mixes new classes with classes that the run was trained on ({seen}), which win unless "
            "their scores are calibrated. Remove those rows, or use a run with evaluate.generalised=true. "
            f"Calibration failed: {error}"
        ) from error
    emit_notice(f"The run was trained on {int(is_seen.sum())} of the classes, whose logits are lowered by {bias:.3g}.")
    return bias * is_seen.float()


def _load_training_split(stored: StoredModel) -> Split | None:
    """None if the data has moved, or would have to be downloaded."""
    with suppress(FslError):
        if stored.recipe.dataset.create().is_local():
            return stored.load_splits(stored.recipe, {}).get_final_split(stored.recipe)
    return None


def _match_rows(rows: Tensor, trained_rows: Tensor) -> Tensor:
    """`[W]`: whether each of the `[W, A]` `rows` is, up to rounding, one of the `[C, A]` `trained_rows`."""
    trained_rows = trained_rows.unique(dim=0)
    gaps = torch.cdist(trained_rows, trained_rows).fill_diagonal_(torch.inf).amin(dim=1).nan_to_num(posinf=0)
    return (torch.cdist(rows, trained_rows) <= _ROW_TOLERANCE * gaps).any(dim=1)

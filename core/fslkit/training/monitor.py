"""Finds the first non-finite value of a run, without host synchronisation at each step."""

import math

import torch
from torch import Tensor

from fslkit.base.devices import DeferredValues, defer_values
from fslkit.base.errors import FslError, format_list
from fslkit.recipe.schema import Recipe


class TrainingMonitor:
    def __init__(self, recipe: Recipe) -> None:
        self._pending: list[tuple[int, list[str], DeferredValues]] = []
        heads = " with the query encoder ".join(
            f"'{each.name}'" for each in (recipe.classifier, recipe.query_encoder) if each
        )
        losses = format_list(f"'{each.name}'" for each in recipe.loss if each.options["weight"])
        augmentations = format_list(each.name for each in recipe.augmentation)
        self._descriptions = {
            "augmentation": f"An image from the augmentations ({augmentations})",
            "backbone": f"A feature from the backbone '{recipe.backbone.name if recipe.backbone else ''}'",
            "classifier": f"An embedding from the classifier '{recipe.classifier.name}'",
            "scores": f"A score from the classifier {heads}",
            **{f"loss.{each.name}": f"The loss '{each.name}'" for each in recipe.loss},
            "gradient": f"The gradient of the losses ({losses})",
        }

    def add_probes(self, step: int, probes: dict[str, Tensor]) -> None:
        """`probes` has one scalar per stage, in order of computation."""
        self._pending.append((step, list(probes), defer_values(torch.stack(list(probes.values())))))

    def check_finite(self) -> None:
        """Raise `FslError` for the first non-finite probe since the last call."""
        pending, self._pending = self._pending, []
        if not pending or torch.cat([torch.as_tensor(values) for *_, values in pending]).isfinite().all():
            return
        for step, stages, values in pending:
            for stage, value in zip(stages, values, strict=True):
                if not math.isfinite(value):
                    raise FslError(
                        f"{self._descriptions[stage]} is not finite at step {step}. Lower train.learning_rate or the "
                        "weight of a loss, or check that component's options."
                    )

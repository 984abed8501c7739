"""The `[train]` table."""

from itertools import pairwise
from typing import Literal

import attrs

from fslkit.base.errors import FslError
from fslkit.base.options import option

_MAX_IMAGE_SIZE = 4096


@attrs.frozen(kw_only=True)
class Train:
    episodes: int = option(1000, "Optimiser steps per round. 0 trains nothing.", at_least=0)
    epochs: int | None = option(
        None, "Passes per round over the classes, or over the images for minibatches. Replaces episodes.", at_least=1
    )
    episodes_per_step: int = option(1, "Episodes whose gradients are averaged in each step.", at_least=1)
    rounds: int = option(1, "A pseudo-labeller relabels the images at the start of each round.", at_least=1)
    optimiser: Literal["adam", "adamw", "sgd", "muon"] = option(
        "adam", "sgd has Nesterov momentum. muon updates the backbone's filters and matrices, and AdamW the rest."
    )
    momentum: float = option(0.9, "The momentum of SGD and Muon, and Adam's first beta.", above=0, at_most=0.999)
    newton_schulz_steps: int = option(5, "Iterations of Muon's orthogonalisation.", at_least=1, at_most=100)
    learning_rate: float = option(0.001, "The peak learning rate.", above=0)
    lr_multipliers: dict[str, float] = option(
        {}, "Factors for the learning rate by parameter-name prefix, as in {backbone = 0.1}.", at_least=0
    )
    weight_decay: float = option(0.0, "Decoupled for adamw and muon, and an L2 penalty otherwise.", at_least=0)
    max_gradient_norm: float | None = option(None, "Clip the gradients' total L2 norm to this.", above=0)
    schedule: Literal["constant", "cosine", "linear", "exponential", "halving"] = option(
        "constant", "The decay of the learning rate."
    )
    schedule_span: Literal["run", "round"] = option("run", "round restarts the schedules in each round.")
    warm_up: float = option(0.0, "The fraction of the span with a linear warm-up.", at_least=0, at_most=1)
    hold: float = option(
        0.0, "The fraction of the span before a cosine, linear or exponential decay.", at_least=0, at_most=0.99
    )
    final_rate: float = option(0.001, "The rate after that decay, as a fraction of the peak.", above=0, at_most=1)
    halve_every: int = option(2000, "Steps between halvings, for the halving schedule.", at_least=1)
    image_size_schedule: tuple[tuple[float, int], ...] = option(
        (), "Pairs of a fraction of the span and the image size to train at from then on, as in [[0, 48], [0.5, 72]]."
    )
    validate_every: int = option(
        0, "Steps between validation scores, which select the weights to keep. 0 keeps the last weights.", at_least=0
    )
    validation_episodes: int = option(200, "Episodes per validation score.", at_least=2)
    refit: bool = option(False, "Then train again on train plus validation, for the best number of steps.")
    augment: Literal["all", "queries"] = option("all", "queries leaves an episode's support images unaugmented.")

    def __attrs_post_init__(self) -> None:
        starts = [start for start, _ in self.image_size_schedule]
        if any(start < 0 for start in starts) or any(start >= end for start, end in pairwise([*starts, 1])):
            raise FslError(f"train.image_size_schedule: the fractions must increase from 0 to below 1, not {starts}.")
        if not all(1 <= size <= _MAX_IMAGE_SIZE for _, size in self.image_size_schedule):
            raise FslError(f"train.image_size_schedule: each size must be from 1 to {_MAX_IMAGE_SIZE} pixels.")

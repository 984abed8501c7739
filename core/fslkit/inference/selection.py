"""Chooses among the classifiers' candidates by cross-validation, and self-trains on unlabelled images."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fslkit.base.errors import FslError
from fslkit.base.events import track_progress
from fslkit.inference.calibration import HeldOutScores, score_held_out
from fslkit.inference.candidates import CandidateSource, FittedClassifier, merge_candidates
from fslkit.inference.examples import Examples
from fslkit.inference.familiarity import Familiarity, fit_familiarity, get_threshold
from fslkit.inference.folds import CopyGroups, Fold, split_folds
from fslkit.inference.guards import check_finite_logits, probe_classifier

_MIN_PROBABILITY, _REJECTION_RATE = 0.7, 0.02
"""An unlabelled image becomes an example if it has this probability, and is not rejected at this rate."""


class Selection(NamedTuple):
    name: str
    classifier: FittedClassifier
    scale: float
    held_out: HeldOutScores | None
    """None if no example could be held out. The scale is then 1."""
    examples: Examples
    """The labelled ones, followed by any unlabelled images that were added."""
    familiarity: Familiarity


class _Trial(NamedTuple):
    name: str
    held_out: HeldOutScores
    scale: float
    loss: float


@torch.no_grad()
def select_classifier(
    examples: Examples,
    sources: Sequence[CandidateSource],
    groups: Tensor,
    unlabelled: Tensor | None = None,
    *,
    is_excluded: Tensor | None = None,
    default_source: CandidateSource | None = None,
) -> Selection:
    """Unlabelled images are used only if they lower the held-out loss. Zero-shot can hold out every example.

    `groups` are the `[N]` ids of `CopyGroups`. Examples in the `[N]` mask `is_excluded` are never held out.
    `default_source` gives the familiarity if the chosen candidate has none of its own.
    """
    copies, is_zero_shot = CopyGroups(examples.labels, groups), sources[0].is_zero_shot
    examples = examples._replace(weights=copies.get_weights())
    is_excluded = torch.zeros(len(groups), dtype=torch.bool) if is_excluded is None else is_excluded
    folds = split_folds(copies, is_excluded, zero_shot=is_zero_shot)
    training_sets = [examples.select_rows(fold.training_rows) for fold in folds]
    candidates = merge_candidates(sources, examples)
    best = _find_best_trial(examples, folds, training_sets, sources, candidates) if folds else None
    name = best.name if best else next(iter(candidates))
    fitted = candidates[name]()
    probe_classifier(fitted, examples.features)

    source, candidate = fitted.source, fitted.spec.candidate
    if default_source is not None and not (is_zero_shot or fitted.has_own_familiarity):
        source, candidate = default_source, default_source.get_default_candidate(examples)
    familiarity = fit_familiarity(examples, copies, is_excluded, source, candidate)
    if unlabelled is not None:
        threshold = get_threshold(familiarity.quantiles, _REJECTION_RATE)
        unlabelled = unlabelled[familiarity.score(unlabelled) > threshold]
    if best is None:
        if unlabelled is not None:
            examples = _add_pseudo_labelled(examples, unlabelled, fitted, 1.0)
            fitted = merge_candidates(sources, examples)[name]()
        return Selection(name, fitted, 1.0, None, examples, familiarity)

    if unlabelled is not None:
        training_sets = [
            _add_pseudo_labelled(each, unlabelled, merge_candidates(sources, each)[name](), best.scale)
            for each in training_sets
        ]
        extended = _add_pseudo_labelled(examples, unlabelled, fitted, best.scale)
        candidates = merge_candidates(sources, extended)
        refined = _find_best_trial(examples, folds, training_sets, sources, candidates)
        if refined.loss < best.loss:
            best, examples, fitted = refined, extended, candidates[refined.name]()
    # A held-out example was scored by a class with one example fewer, which was noisier than the final one.
    class_size = math.inf if is_zero_shot else max(2.0, float(examples.get_class_sizes().median()))
    scale = best.scale / math.sqrt(1 - 1 / class_size)
    return Selection(best.name, fitted, scale, best.held_out, examples, familiarity)


def _find_best_trial(
    examples: Examples,
    folds: Sequence[Fold],
    training_sets: Sequence[Examples],
    sources: Sequence[CandidateSource],
    names: Collection[str],
) -> _Trial:
    """`names` are those of the final fit's candidates. Another must beat the first by its standard error."""
    fold_candidates = [merge_candidates(sources, each) for each in training_sets]
    names = [name for name in names if all(name in each for each in fold_candidates)]
    if not names:
        raise FslError("The classifier's list_candidates must offer at least one name for every support.")
    first_losses = best = None
    for name in track_progress(names, "Choosing a classifier", len(names)):
        held_out = score_held_out((candidates[name]() for candidates in fold_candidates), examples, folds)
        losses = held_out.compute_losses(scale := held_out.fit_scale())
        first_losses = losses if first_losses is None else first_losses
        gains = first_losses - losses
        is_significant = len(gains) > 1 and bool(gains.mean() > gains.std() / math.sqrt(len(gains)))
        if best is None or (is_significant and losses.mean() < best.loss):
            best = _Trial(name, held_out, scale, float(losses.mean()))
    assert best is not None
    return best


def _add_pseudo_labelled(examples: Examples, unlabelled: Tensor, fitted: FittedClassifier, scale: float) -> Examples:
    """Self-training: each of the `[U, D]` features that is predicted confidently joins its predicted class."""
    features, labels, weights = [examples.features], [examples.labels], [examples.get_weights()]
    for batch in unlabelled.split(fitted.batch_size) if len(unlabelled) else ():
        probabilities, predicted = (scale * check_finite_logits(fitted(batch)).cpu()).softmax(dim=1).max(dim=1)
        is_confident = probabilities > _MIN_PROBABILITY
        features.append(batch[is_confident])
        labels.append(predicted[is_confident])
        weights.append(torch.ones(int(is_confident.sum())))
    return Examples(torch.cat(features), torch.cat(labels), examples.ways, torch.cat(weights))

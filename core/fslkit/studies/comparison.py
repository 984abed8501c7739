"""Compares a study's arms with its baseline: paired differences, significance verdicts and explanatory notes."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from fslkit.base.errors import format_list
from fslkit.base.results import Result, compute_skew_factor
from fslkit.evaluation.scores import Scores
from fslkit.studies.statistics import Estimate, adjust_holm
from fslkit.studies.summary import Arm, ArmResult, Difference, Summary

_ALPHA = 0.05
_ONE_SEED_VERDICT, _NOISE_VERDICT = "one seed cannot tell", "within noise"


class ArmScores(NamedTuple):
    """The per-episode scores of one arm at each of its seeds."""

    arm: Arm
    """The arm, with an empty `results` list."""
    scores: dict[int, Scores]
    """By seed, in ascending order. Empty if any seed failed, since the others would be a biased sample."""
    seeded: bool
    """Whether the scores depend on the seed."""

    @property
    def results(self) -> list[Result]:
        """The results of the first seed."""
        return next((scores.results for scores in self.scores.values()), [])

    def get_episode_table(self, task_index: int, seeds: Iterable[int] | None = None) -> NDArray[np.float64]:
        """Return the `[seeds, episodes]` values of one task, for `seeds` or for all seeds."""
        return np.stack([self.scores[seed].values[task_index] for seed in seeds or self.scores])

    def get_class_table(self, task_index: int, seeds: Iterable[int] | None = None) -> NDArray[np.float64] | None:
        """Return `[seeds, classes]` pseudo-values, or None unless the classes were chosen at random."""
        if not all(task_index in scores.class_values for scores in self.scores.values()):
            return None
        return np.stack([self.scores[seed].class_values[task_index] for seed in seeds or self.scores])

    def is_paired_with(self, other: "ArmScores") -> bool:
        """Return whether `other` is another arm that was scored on the same episodes."""
        episode_keys = {scores.episode_key for scores in (*self.scores.values(), *other.scores.values())}
        return self is not other and bool(self.scores and other.scores) and len(episode_keys) == 1

    def get_paired_seeds(self, other: "ArmScores") -> list[int]:
        """Return the seeds shared with `other` or, if there are none, as many own seeds as `other` has."""
        if not (self.seeded and other.seeded):
            return list(self.scores)[: None if self.seeded else 1]
        return [seed for seed in self.scores if seed in other.scores] or list(self.scores)[: len(other.scores)]

    def subtract(self, other: "ArmScores", task_index: int) -> NDArray[np.float64]:
        """Return the `[seeds, episodes]` paired differences from `other` on one task."""
        own_table = self.get_episode_table(task_index, self.get_paired_seeds(other))
        return own_table - other.get_episode_table(task_index, other.get_paired_seeds(self))

    def estimate_difference(self, other: "ArmScores", task_indices: Sequence[int]) -> Estimate:
        """Estimate the mean difference over `task_indices`, with the wider of its episode and class intervals."""
        estimate = Estimate.from_scores(
            np.mean([self.subtract(other, task_index) for task_index in task_indices], axis=0)
        )
        differences = []
        for task_index in task_indices:
            own_table, other_table = (
                a.get_class_table(task_index, a.get_paired_seeds(b)) for a, b in ((self, other), (other, self))
            )
            if own_table is None or other_table is None:
                return estimate
            # A sample of classes with few errors underestimates the variance of a difference, as of each accuracy.
            skew_factor = max(
                compute_skew_factor(arm_estimate.mean, arm_estimate.compute_half_width())
                for arm_estimate in map(Estimate.from_scores, (own_table, other_table))
            )
            differences.append(skew_factor * (own_table - other_table))
        # Tasks that sampled different classes cannot be averaged per class, so the widest interval is used.
        same_classes = len({difference.shape for difference in differences}) == 1
        tables = [np.mean(differences, axis=0)] if same_classes else differences
        candidates = [estimate, *(Estimate.from_scores(table)._replace(mean=estimate.mean) for table in tables)]
        return max(candidates, key=Estimate.compute_half_width)

    def is_testable_against(self, other: "ArmScores") -> bool:
        """Return whether each of the two arms has at least 2 paired seeds or does not depend on the seed."""
        return all(len(a.get_paired_seeds(b)) > 1 for a, b in ((self, other), (other, self)) if a.seeded)


def compare_arms(title: str, arms: Sequence[ArmScores], baseline: str, notes: Sequence[str] = ()) -> Summary:
    """Summarise `arms` against the arm named `baseline`. Arms are ranked only on the validation split."""
    baseline_scores = next(scores for scores in arms if scores.arm.name == baseline)
    others = [scores for scores in arms if scores.is_paired_with(baseline_scores)]
    task_indices = range(len(baseline_scores.results))
    differences = {
        (other.arm.name, task_index): difference
        for task_index in task_indices
        for other, difference in zip(others, _compute_differences(others, baseline_scores, task_index), strict=True)
    }
    pooled_arms = [attrs.evolve(scores.arm, results=_pool_results(scores, differences)) for scores in arms]
    notes = [*_build_notes(arms, baseline_scores, {difference.verdict for difference in differences.values()}), *notes]
    scored_arms = [scores for scores in arms if scores.scores]
    can_rank = len(scored_arms) > 1 and all(
        scores is scored_arms[0] or scores.is_paired_with(scored_arms[0]) for scores in scored_arms
    )
    if not can_rank or scored_arms[0].results[0].split != "validation":
        return Summary(title=title, baseline=baseline, best=None, arms=pooled_arms, notes=notes)
    pooled_arms.sort(key=lambda arm: -sum(result.accuracy for result in arm.results))
    best_scores = next(scores for scores in arms if scores.arm.name == pooled_arms[0].name)
    return Summary(
        title=title,
        baseline=baseline,
        best=best_scores.arm.name,
        arms=pooled_arms,
        notes=[_describe_ranking(best_scores, arms), *notes],
    )


def _pool_results(arm_scores: ArmScores, differences: dict[tuple[str, int], Difference]) -> list[ArmResult]:
    """Return one result per task, averaged over the arm's seeds."""
    results = []
    for task_index, result in enumerate(arm_scores.results):
        table = arm_scores.get_episode_table(task_index)
        estimate = Estimate.from_scores(table)
        is_constant = all(scores.results[task_index].constant_predictions for scores in arm_scores.scores.values())
        pooled = attrs.evolve(
            result,
            accuracy=estimate.mean,
            ci95=estimate.compute_half_width(),
            episode_ci95=None,
            constant_predictions=is_constant,
        )
        if (class_table := arm_scores.get_class_table(task_index)) is not None:
            image_count = next(iter(arm_scores.scores.values())).image_count
            pooled = pooled.with_class_interval(Estimate.from_scores(class_table).compute_half_width(), image_count)
        fields = attrs.asdict(pooled)
        difference = differences.get((arm_scores.arm.name, task_index))
        results.append(ArmResult(**fields, by_seed=table.mean(axis=1).tolist(), difference=difference))
    return results


def _compute_differences(others: Sequence[ArmScores], baseline: ArmScores, task_index: int) -> list[Difference]:
    """Return each arm's difference from `baseline` on one task, with Holm-adjusted p-values."""
    estimates = [other.estimate_difference(baseline, [task_index]) for other in others]
    p_values = {
        index: estimates[index].compute_p_value()
        for index, other in enumerate(others)
        if other.is_testable_against(baseline)
    }
    adjusted_p_values = dict(zip(p_values, adjust_holm(list(p_values.values())), strict=True))
    return [
        Difference(
            mean=estimate.mean,
            ci95=estimate.compute_half_width(),
            p=p_values.get(index),
            p_holm=adjusted_p_values.get(index),
            verdict=_get_verdict(estimate, adjusted_p_values.get(index)),
        )
        for index, estimate in enumerate(estimates)
    ]


def _get_verdict(estimate: Estimate, adjusted_p_value: float | None) -> str:
    if estimate.mean == estimate.compute_half_width() == 0:
        return "identical"
    if adjusted_p_value is None:
        return _ONE_SEED_VERDICT
    if abs(estimate.mean) <= estimate.compute_half_width():
        return _NOISE_VERDICT
    return "perhaps " * (adjusted_p_value > _ALPHA) + ("higher" if estimate.mean > 0 else "lower")


def _build_notes(arms: Sequence[ArmScores], baseline: ArmScores, verdicts: set[str]) -> list[str]:
    seed_counts = sorted({len(scores.scores) for scores in arms if scores.scores and scores.seeded})
    has_single_episode = any(
        result.episodes == 1 and scores.arm.get_metric_options(result.measure) is None
        for scores in arms
        for result in scores.results
    )
    notes, units = [], "classes" if has_single_episode else "episodes"
    if any(result.episode_ci95 is not None for scores in arms for result in scores.results):
        units = "random choices of classes" + " and episodes" * (not has_single_episode)
    if seed_counts and seed_counts[-1] > 1:
        counts = " or ".join(map(str, seed_counts))
        notes.append(f"Intervals are 95%, and cover variation between {counts} seeds and between {units}.")
    elif any(scores.scores for scores in arms):
        notes.append(
            f"Intervals are 95%, and cover variation between {units} only."
            + " No arm depends on the study's seed." * (not seed_counts)
        )
    if verdicts:
        notes.append(f"Differences are from '{baseline.arm.name}', on the same episodes.")
    seeded_arms = [scores for scores in arms if scores.seeded and baseline.seeded and scores.is_paired_with(baseline)]
    if mismatched_names := [
        scores.arm.name for scores in seeded_arms if scores.scores.keys() != baseline.scores.keys()
    ]:
        notes.append(
            "These arms have other seeds than the baseline, so their differences use only the paired seeds: "
            f"{format_list(mismatched_names)}."
        )
    if chance_names := [scores.arm.name for scores in arms if any(result.at_chance for result in scores.results)]:
        notes.append(f"No better than chance: {format_list(chance_names)}.")
    if _ONE_SEED_VERDICT in verdicts:
        notes.append("With one seed, a difference may be due to that seed alone. Use at least 3 seeds.")
    if any(verdict.startswith("perhaps") for verdict in verdicts):
        notes.append("'Perhaps': the interval excludes zero, but not after Holm's correction for the number of arms.")
    if not baseline.scores and len(arms) > 1:
        notes.append("The baseline has no scores, so there are no differences.")
    elif unpaired_names := [
        scores.arm.name
        for scores in arms
        if scores.scores and scores is not baseline and not scores.is_paired_with(baseline)
    ]:
        notes.append(
            f"Scored on other episodes than the baseline, so not compared with it: {format_list(unpaired_names)}."
        )
    return notes


def _describe_ranking(best: ArmScores, arms: Sequence[ArmScores]) -> str:
    """Return a note that names the best arm and the arms that are not significantly worse.

    The best arm was selected on these scores, so each test has a Bonferroni correction for all pairs of arms.
    """
    others = [scores for scores in arms if scores.is_paired_with(best)]
    task_indices, pair_count, tied_names = range(len(best.results)), math.comb(len(others) + 1, 2), []
    for other in others:
        shapes = {best.subtract(other, task_index).shape for task_index in task_indices}
        is_testable = other.is_testable_against(best) and len(shapes) == 1
        if not is_testable or best.estimate_difference(other, task_indices).compute_p_value() * pair_count > _ALPHA:
            tied_names.append(f"'{other.arm.name}'")
    caveat = f" It is not significantly better than {format_list(tied_names)}." if tied_names else ""
    return f"Best on the validation classes, over all tasks: '{best.arm.name}'.{caveat}"

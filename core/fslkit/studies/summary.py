"""The summary of a finished study, as stored in `study.json`."""

from typing import Any

import attrs

from fslkit.base.results import Result
from fslkit.recipe.tables import flatten_table


@attrs.frozen(kw_only=True)
class Difference:
    """An arm's accuracy minus the baseline's, on the same episodes and seeds."""

    mean: float
    ci95: float
    p: float | None
    """The two-sided p-value, or None if an arm that depends on the seed has only one."""
    p_holm: float | None
    """`p` with Holm's adjustment for the number of arms that are compared on this task."""
    verdict: str

    @property
    def formatted_mean(self) -> str:
        """The mean and the half-width of its interval, in percentage points."""
        return f"{100 * self.mean:+.2f} ± {100 * self.ci95:.2f}"


@attrs.frozen(kw_only=True)
class ArmResult(Result):
    """A result averaged over seeds. Its interval covers variation between seeds and between episodes."""

    by_seed: list[float]
    difference: Difference | None = None


@attrs.frozen(kw_only=True)
class Arm:
    name: str
    recipe: dict[str, Any]
    """The resolved recipe of the first seed."""
    runs: list[str]
    """The run directory of each seed. In a study, relative to the study directory."""
    results: list[ArmResult] = attrs.field(factory=list)
    failure: str | None = None

    def get_metric_options(self, measure: str) -> dict[str, Any] | None:
        """Return the options of the metric plugin that computes `measure`, or None for a built-in measure."""
        metrics: dict[str, dict[str, Any]] = self.recipe.get("evaluate", {}).get("metric", {})
        return metrics.get(measure)

    def get_changes_from(self, other: "Arm") -> list[tuple[str, Any, Any]]:
        """Return `(key, value in other, value in self)` for each recipe key that differs. A missing value is None."""
        old, new = _flatten_recipe(other.recipe), _flatten_recipe(self.recipe)
        return [(key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]


@attrs.frozen(kw_only=True)
class Summary:
    title: str
    baseline: str
    best: str | None
    """The name of the best arm, if the validation split was scored. `arms` is then sorted by rank."""
    arms: list[Arm]
    notes: list[str]

    def get_arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    @property
    def failures(self) -> dict[str, str]:
        return {arm.name: arm.failure for arm in self.arms if arm.failure is not None}

    def group_by_task(self) -> dict[str, list[tuple[Arm, ArmResult]]]:
        tasks: dict[str, list[tuple[Arm, ArmResult]]] = {}
        for arm in self.arms:
            for result in arm.results:
                tasks.setdefault(f"{result.task}, {result.split}", []).append((arm, result))
        return tasks


def _flatten_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe's values by dotted key, plus the order of its augmentations, which keys do not record."""
    settings = flatten_table(recipe) | (
        {"augmentation": list(recipe["augmentation"])} if "augmentation" in recipe else {}
    )
    start = _flatten_recipe(recipe["start_from"]) if isinstance(recipe.get("start_from"), dict) else {}
    return settings | {f"start_from.{key}": value for key, value in start.items()}

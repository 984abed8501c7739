"""Validates every arm of a design, and groups the arms that share a training run."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import attrs
import tomli_w

from fslkit.base.digests import compute_digest
from fslkit.base.errors import ErrorCollector, FslError, did_you_mean, format_list
from fslkit.base.events import track_progress
from fslkit.evaluation.splits import Splits
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.schema import HEADS, Recipe
from fslkit.recipe.tables import TableReader
from fslkit.recipe.unused_options import refuse_unused_overrides
from fslkit.registry.lookup import ComponentListing, Registry
from fslkit.runs.experiment import Experiment
from fslkit.studies.design import BASE_ARM, Design


class Trial(NamedTuple):
    """One arm at one seed."""

    recipe: Recipe
    training_recipe: Recipe
    """The recipe of the run whose weights are scored. Equal for arms that differ only at test time."""
    data_key: str

    @property
    def key(self) -> str:
        """A digest that identifies the trial's scores."""
        inputs = self.training_recipe.collect_input_digests() | self.recipe.collect_input_digests()
        return compute_digest(
            self.recipe.to_toml(), self.data_key, *self.recipe.list_code_digests(), *sorted(inputs.items())
        )

    @property
    def run_key(self) -> str:
        """A digest that identifies the trial's training run."""
        return compute_digest(self.training_recipe.to_toml(), self.data_key)


class PlannedArm(NamedTuple):
    trials: list[Trial]
    seeded: bool
    """Whether the scores depend on the seed. If False, there is one trial."""


@attrs.frozen
class Plan:
    title: str
    arms: dict[str, PlannedArm]
    baseline: str
    script_listings: tuple[ComponentListing, ...]

    @property
    def ranks_arms(self) -> bool:
        return self.arms[self.baseline].trials[0].recipe.evaluate.split == "validation"


def plan_study(design: Design, registry: Registry, splits_cache: dict[str, Splits]) -> Plan:
    """Resolve and validate each arm of `design`. Raise one `FslError` for all invalid arms."""
    recipes = _resolve_arms(design, registry)
    changes = [change for arm in design.arms.values() for change in arm]
    refuse_unused_overrides(changes, [first for first, *_ in recipes.values()])
    baseline = design.settings.baseline or next(iter(recipes))
    if baseline in design.arms and baseline not in recipes:  # it is the recipe's own value
        baseline = BASE_ARM
    if baseline not in recipes:
        raise FslError(f"baseline: no arm is named '{baseline}'. {did_you_mean(baseline, recipes)}")
    groups = defaultdict(list)
    for name, (first, *_) in recipes.items():
        groups[_get_training_key(first)].append(name)

    arms, episode_keys, arm_errors = {}, dict[str, str](), dict[str, str]()
    for names in track_progress(groups.values(), "Checking arms", len(groups)):
        training_recipes = [recipe.as_trained() for recipe in recipes[names[0]]]
        variants = {f"arm '{name}'" if len(names) > 1 else "evaluate": recipes[name][0] for name in names}
        try:
            experiment = Experiment(training_recipes[0], registry, splits_cache, variants=variants)
            if experiment.test is None:
                raise FslError("the data set has no labels, so there is no score to compare. Use labelled test data.")
        except FslError as error:
            arm_errors |= dict.fromkeys(names, str(error))
            continue
        data_key = experiment.compute_data_key()
        episode_keys |= dict.fromkeys(names, experiment.test.compute_key())
        for name in names:
            trials = [Trial(*pair, data_key) for pair in zip(recipes[name], training_recipes, strict=True)]
            arms[name] = PlannedArm(trials if experiment.seeded else trials[:1], experiment.seeded)
    _raise_arm_errors(arm_errors, recipes)
    if unpaired_names := [f"'{name}'" for name in recipes if episode_keys[name] != episode_keys[baseline]]:
        raise FslError(
            f"These arms have other test episodes than the baseline: {format_list(unpaired_names)}. Use the same test "
            "data and [evaluate] table in all arms. To score several tasks, list them, as in --set evaluate.shots=1,5."
        )
    return Plan(design.title, {name: arms[name] for name in recipes}, baseline, registry.list_script_listings())


def _resolve_arms(design: Design, registry: Registry) -> dict[str, list[Recipe]]:
    """Return each arm's resolved recipe at each seed."""
    reader, recipes, arm_errors = TableReader(registry), dict[str, list[Recipe]](), {}
    for name, changes in design.arms.items():
        try:
            if any(key == "seed" for key, _ in changes):
                raise FslError("seed: every arm runs with the same seeds. Set their number with --seeds.")
            table = design.build_table(name, reader)
            first = resolve_recipe(table, registry)
        except FslError as error:
            arm_errors[name] = str(error)
            continue
        if BASE_ARM in recipes and first == recipes[BASE_ARM][0] and design.settings.design == "one_at_a_time":
            continue
        seeds = range(first.seed + 1, first.seed + design.settings.seeds)
        recipes[name] = [first, *(resolve_recipe({**table, "seed": seed}, registry) for seed in seeds)]
    _raise_arm_errors(arm_errors, design.arms)
    return recipes


def _get_training_key(recipe: Recipe) -> str:
    """Return a key that is equal for recipes that can share a training run.

    A recipe without training ignores its heads, unless they select which `start_from` weights are loaded.
    """
    table = recipe.as_trained().to_table()
    if not recipe.trains:
        heads = {slot: table.pop(slot, {}).get("name", "") for slot in HEADS}
        table |= heads if recipe.start_from else {}
    return tomli_w.dumps(table)


def _raise_arm_errors(arm_errors: dict[str, str], arm_names: Iterable[str]) -> None:
    """Raise an `FslError` that lists each distinct message of `arm_errors` once, with the arms that it affects."""
    errors = ErrorCollector()
    for message in dict.fromkeys(arm_errors.values()):
        names = [name for name in arm_errors if arm_errors[name] == message]
        location = "" if names == list(arm_names) else format_list((f"arm '{name}'" for name in names), 4)
        errors.add(location, message)
    errors.raise_if_any()

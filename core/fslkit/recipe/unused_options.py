"""Refuses an override that the rest of the recipe would leave without effect.

Values that a recipe file inherits are exempt: a recipe that extends another cannot unset them.
"""

from collections.abc import Iterable, Sequence

from fslkit.base.errors import ErrorCollector
from fslkit.recipe.schema import EPISODE_SHAPE, Recipe
from fslkit.recipe.tables import flatten_table
from fslkit.recipe.train_options import Train

_DEFAULT_TRAIN = Train()


def describe_unmet_condition(condition: str | None) -> str:
    """`condition` is an option, a component or a command that an option needs."""
    fix = "Remove this option here" if condition == "fsl fit" else "Set that too, or remove this option"
    return f"has no effect without {condition}. {fix}."


def refuse_unused_overrides(overrides: Iterable[tuple[str, object]], recipes: Sequence[Recipe]) -> None:
    """`recipes` are those that `overrides` were applied to. Each key must have an effect in at least one."""
    errors = ErrorCollector()
    for key in flatten_table(dict(overrides)):
        if recipes and all(conditions := [_find_unmet_condition(key, recipe) for recipe in recipes]):
            errors.add(key, describe_unmet_condition(conditions[0]))
    errors.raise_if_any()


def _find_unmet_condition(key: str, recipe: Recipe) -> str | None:
    table, _, option = key.partition(".")
    if table == "start_from" and isinstance(recipe.start_from, Recipe):
        return _find_unmet_condition(option, recipe.start_from)
    evaluate, train = recipe.evaluate, recipe.train
    if table == "evaluate" and (
        condition := evaluate.sampler.create(shots=max(evaluate.shots)).get_unused_options().get(option)
    ):
        return condition
    if table == "train":
        option = option.partition(".")[0]  # an entry of a table counts as the table
        if getattr(train, option, None) in (getattr(_DEFAULT_TRAIN, option, None), 0):
            return None
    is_episode_shape = table == "sampler" and option in EPISODE_SHAPE
    if not recipe.loss and (table == "train" or is_episode_shape):
        return "a loss to train with" + f" (evaluate.{option} sizes the test episodes)" * is_episode_shape
    if is_episode_shape and not recipe.sampler.component_class.episodic:
        return f"a sampler that draws episodes, which '{recipe.sampler.name}' does not"
    if table != "train":
        return _find_classifier_condition(key, recipe)
    decay = train.schedule in ("cosine", "linear", "exponential"), "train.schedule=cosine, linear or exponential"
    is_met, condition = {
        "hold": decay,
        "final_rate": decay,
        "halve_every": (train.schedule == "halving", "train.schedule=halving"),
        "newton_schulz_steps": (train.optimiser == "muon", "train.optimiser=muon"),
        "validation_episodes": (train.validate_every > 0, "train.validate_every"),
        "augment": (bool(recipe.augmentation), "an augmentation"),
    }.get(option, (True, ""))
    return None if is_met else condition


def _find_classifier_condition(key: str, recipe: Recipe) -> str | None:
    """What the classifier declares that `key` needs. The scored classifier inherits the trained one's options."""
    table, _, option = key.rpartition(".")
    scored = recipe.as_scored().classifier
    choices = {
        "classifier": [
            each for each in (recipe.classifier, scored) if each.component_class is recipe.classifier.component_class
        ],
        "evaluate.classifier": [scored],
    }
    conditions = [choice.create().get_unused_options().get(option) for choice in choices.get(table, [])]
    return conditions[0] if conditions and all(conditions) else None

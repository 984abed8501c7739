"""Parses a study's design into arms. An arm is a list of changes to one base recipe."""

import json
import math
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from functools import reduce
from itertools import chain, product
from typing import Any, Literal, NamedTuple

import attrs

from fslkit.base.errors import ErrorCollector, FslError, did_you_mean
from fslkit.base.options import option
from fslkit.recipe.edits import Edit, KeyPath, accepts_option, get_changed_options, remove_option, split_edits
from fslkit.recipe.schema import Recipe
from fslkit.recipe.tables import (
    Overrides,
    Table,
    TableReader,
    as_table,
    parse_overrides,
    read_toml,
    refuse_skipped_edits,
)
from fslkit.recipe.values import convert_to_builtin, read_options, split_at_commas
from fslkit.registry.scripts import get_component_class, get_component_name, is_component

Change = tuple[str, object]
Variations = Sequence[str] | Mapping[str, Iterable[object]]
"""`KEY=A,B` strings, or a mapping from dotted keys to their values."""
Axes = dict[str, list[tuple[str, object]]]
"""For each varied key, its `(label, value)` pairs."""

MAX_ARMS = 1000
BASE_ARM = "base"
_VALIDATION_OVERRIDES = {"evaluate.split": "validation", "dataset.train_on_validation": False, "train.refit": False}


@attrs.frozen(kw_only=True)
class StudySettings:
    seeds: int = option(3, "The number of seeds per arm, starting at the recipe's seed.", at_least=1, at_most=100)
    design: Literal["grid", "one_at_a_time"] = option("grid", "Every combination of values, or each change alone.")
    baseline: str | None = option(None, "The arm that the others are compared with. By default, the first.")
    pick: bool = option(False, "Hold out the validation classes, score them, and rank the arms.")


@attrs.frozen
class Design:
    """A base recipe, and the edits that derive each arm from it."""

    title: str
    recipe: Table
    """The base recipe, with the changes that all arms share."""
    arms: dict[str, list[Change]]
    """Each arm's own changes, by arm name."""
    settings: StudySettings
    edits: dict[str, list[Edit]]
    """For each arm, its applicable edits, after any shared edits that must be reapplied to a replaced component."""
    excluded_options: dict[str, list[KeyPath]]
    """For each arm, the shared options that do not apply to it."""

    def build_table(self, arm: str, reader: TableReader) -> Table:
        """Build the unresolved recipe table of `arm`."""
        table = reader.apply_edits(reduce(remove_option, self.excluded_options[arm], self.recipe), self.edits[arm])
        return reader.override(table, _VALIDATION_OVERRIDES) if self.settings.pick else table


class _Factor(NamedTuple):
    """A named arm, or one value of one axis."""

    label: str
    changes: list[Change]
    edits: list[Edit]


def read_design(
    source: str, vary: Variations, overrides: Overrides, settings: Mapping[str, object], reader: TableReader
) -> Design:
    """Read a design from `source`, a study file or a recipe. `vary`, `overrides` and `settings` take precedence."""
    path = reader.find(source, or_study=True)
    study_table = read_toml(path)
    if not study_table.keys() & {"recipe", "arms", "vary"}:
        study_table = {"recipe": str(path)}
    errors = ErrorCollector()
    options = read_options(StudySettings, {**study_table, **settings}, "", errors, ("recipe", "set", "vary", "arms"))
    if not isinstance(study_table.get("recipe"), str):
        errors.add("recipe", 'a study file must name its base recipe, as in recipe = "cdfs_omniglot".')
    shared_table, vary_table, arms_table = (
        as_table(study_table.get(key, {}), key, errors) for key in ("set", "vary", "arms")
    )
    arms = {name: list(as_table(arm_table, f"arms.{name}", errors).items()) for name, arm_table in arms_table.items()}
    for name, changes in arms.items():
        _check_arm_keys(name, changes, errors)
    axes = _read_axes(vary_table, errors) | (
        _read_axes(vary, errors) if isinstance(vary, Mapping) else _parse_axes(vary)
    )
    for key in axes.keys() & (_VALIDATION_OVERRIDES if options["pick"] else ()):
        errors.add(
            f"vary.{key}",
            f"--pick sets it to {format_value(_VALIDATION_OVERRIDES[key])} in every arm. Remove one of the two.",
        )
    errors.raise_if_any()
    if not arms and not axes:
        raise FslError("There is nothing to compare. Add --vary KEY=A,B, or pass a study file with [arms] or [vary].")
    file_table = reader.read(reader.find(study_table["recipe"]))
    shared_edits = split_edits([*shared_table.items(), *parse_overrides(overrides)], reader.registry)
    recipe, _ = reader.try_edits(file_table, shared_edits, {})
    combinations = _expand_combinations(arms, axes, options["design"], reader)
    applied_edits = _select_edits(file_table, shared_edits, combinations, reader)
    arm_changes, arm_edits, excluded_options = {}, {}, {}
    for (named_arm, *variation), edits in zip(combinations, applied_edits, strict=True):
        applied_factors = [named_arm, *(factor for factor in variation if any(edit in edits for edit in factor.edits))]
        name = ", ".join(factor.label for factor in applied_factors if factor.label) or BASE_ARM
        arm_changes[name] = [change for factor in applied_factors for change in factor.changes]
        own_edits = [edit for edit in edits if edit not in shared_edits]
        arm_edits[name] = [
            edit for edit in edits if edit in own_edits or any(own_edit.contains(edit) for own_edit in own_edits)
        ]
        excluded_options[name] = [edit.path for edit in shared_edits if edit.role == "option" and edit not in edits]
    return Design(path.stem, recipe, arm_changes, StudySettings(**options), arm_edits, excluded_options)


def _check_arm_keys(name: str, changes: Sequence[Change], errors: ErrorCollector) -> None:
    """Report an unquoted dot in an arm's name: TOML reads `[arms.power_0.5]` as a table `5` in an arm `power_0`."""
    recipe_keys = attrs.fields_dict(Recipe)
    for key, value in changes:
        if isinstance(value, dict) and key.partition(".")[0] not in recipe_keys:
            full_name = f"{name}.{key}"
            while len(value) == 1 and (part := next(iter(value))) not in recipe_keys and isinstance(value[part], dict):
                full_name, value = f"{full_name}.{part}", value[part]
            message = (
                f"TOML reads a dot as a nested table, and '{key}' is not a recipe key. If the dot is part of the "
                f'arm\'s name, put the name in quotes: [arms."{full_name}"].'
            )
            errors.add(
                f"arms.{full_name}", message if key[:1].isdigit() else f"{message} {did_you_mean(key, recipe_keys)}"
            )


def _read_axes(table: Mapping[str, Any], errors: ErrorCollector, prefix: str = "") -> Axes:
    axes: Axes = {}
    for key, values in table.items():
        values = convert_to_builtin(list(values) if isinstance(values, Iterator | KeysView | ValuesView) else values)
        if isinstance(values, dict):
            axes |= _read_axes(values, errors, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            axes[prefix + key] = [(format_value(value), value) for value in values]
        else:
            errors.add(f"vary.{prefix}{key}", f"expected a list of the values to try, not {values!r}.")
    return axes


def format_value(value: object) -> str:
    """Format an option value compactly, for arm names and reports."""
    if is_component(value):
        changed_options = get_changed_options(value)
        return get_component_name(get_component_class(value)) + format_value(changed_options) * bool(changed_options)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_value, value))}]"
    return json.dumps(value) if isinstance(value, bool) else "none" if value is None else str(value)


def _parse_axes(texts: Sequence[str]) -> Axes:
    axes: Axes = {}
    for text in [texts] if isinstance(texts, str) else texts:
        key, _, values = (part.strip() for part in text.partition("="))
        labels = split_at_commas(values)
        if not key or not all(labels):
            raise FslError(f"'{text}' is not KEY=A,B. Write, for example, --vary sampler.ways=5,20.")
        axes.setdefault(key, []).extend((label, parse_overrides([f"{key}={label}"])[0][1]) for label in labels)
    return axes


def _expand_combinations(
    named_changes: dict[str, list[Change]], axes: Axes, design: str, reader: TableReader
) -> list[tuple[_Factor, ...]]:
    """Return the Cartesian product of `named_changes` and the variations, each as `(named arm, *axis values)`."""

    def create_factor(label: str, changes: list[Change]) -> _Factor:
        return _Factor(label, changes, split_edits(changes, reader.registry))

    axis_sizes = list(map(len, axes.values()))
    arm_count = (math.prod(axis_sizes) if design == "grid" else 1 + sum(axis_sizes)) * max(1, len(named_changes))
    if arm_count > MAX_ARMS:
        raise FslError(
            f"The design has {arm_count:,} arms, and the limit is {MAX_ARMS:,}. "
            "Vary fewer values, or use --one-at-a-time."
        )
    choices = [[create_factor(f"{key}={label}", [(key, value)]) for label, value in axes[key]] for key in axes]
    variations = list(product(*choices)) if design == "grid" else [(), *((factor,) for factor in chain(*choices))]
    named_arms = [create_factor(name, changes) for name, changes in (named_changes or {"": []}).items()]
    return [(named_arm, *variation) for named_arm in named_arms for variation in variations]


def _select_edits(
    table: Table, shared_edits: list[Edit], combinations: list[tuple[_Factor, ...]], reader: TableReader
) -> list[list[Edit]]:
    """Return each arm's edits, without those of a part that it removes or of options that its components lack.

    An edit that applies to no arm raises an error: here if its part is always removed, and otherwise at resolution.
    """
    arms: list[tuple[list[Edit], set[Edit]]] = []
    skip_reasons: dict[Edit, str] = {}
    for named_arm, *variation in combinations:
        varied_edits = _sort_selections_first([edit for factor in variation for edit in factor.edits])
        own_edits = [*named_arm.edits, *varied_edits]
        required_paths = {  # a varied option must not restore a part that its arm removes
            edit: max((own_edit.target for own_edit in own_edits if own_edit.contains(edit)), key=len, default=())
            for edit in varied_edits
        }
        edits = [*shared_edits, *own_edits]
        try:
            edited, skipped = reader.try_edits(table, edits, required_paths)
        except FslError:  # it recurs in `Design.table`, where it is reported with the arm's name
            arms.append((edits, set()))
            continue
        skip_reasons |= skipped
        edits = [edit for edit in edits if edit not in skipped]
        option_edits = (edit for edit in edits if edit.role == "option" and not edit.is_bound)
        arms.append((edits, {edit for edit in option_edits if not accepts_option(edited, edit, reader.registry)}))
    present_edits = {edit for edits, _ in arms for edit in edits}
    refuse_skipped_edits({edit: reason for edit, reason in skip_reasons.items() if edit not in present_edits})
    accepted_edits = {edit for edits, unknown_edits in arms for edit in edits if edit not in unknown_edits}
    return [
        [edit for edit in edits if edit not in unknown_edits or edit not in accepted_edits]
        for edits, unknown_edits in arms
    ]


def _sort_selections_first(edits: list[Edit]) -> list[Edit]:
    """Move each selection before the edits within its part, so that the order of the axes has no effect."""
    ordered: list[Edit] = []
    for edit in edits:
        ordered.insert(next((index for index, other in enumerate(ordered) if edit.contains(other)), len(ordered)), edit)
    return ordered

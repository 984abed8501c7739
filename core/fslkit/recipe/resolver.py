"""Validates a plain table into a `Recipe`, reporting all errors together."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import attrs

from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.base.options import RunReference, get_option_fields, map_values
from fslkit.contracts.component import Component
from fslkit.contracts.slots import CONTRACTS
from fslkit.recipe.component_tables import NestedOption, find_nested_options
from fslkit.recipe.edits import MULTI_COMPONENT_SLOTS, SINGLE_COMPONENT_SLOTS
from fslkit.recipe.schema import (
    EPISODE_SHAPE,
    HEADS,
    INHERITED,
    RECIPE_SLOTS,
    Choice,
    Evaluate,
    Recipe,
    get_default_data_version,
)
from fslkit.recipe.tables import Table, TableReader, as_table
from fslkit.recipe.train_options import Train
from fslkit.recipe.values import read_options
from fslkit.registry.hooks import ComponentListing
from fslkit.registry.lookup import Registry

_SLOTS_WITH_DEFAULTS = ("sampler", "classifier")


def resolve_recipe(table: Table, registry: Registry) -> Recipe:
    return _resolve(table, _Resolver(registry, ("dataset", *_SLOTS_WITH_DEFAULTS)))


def resolve_network(table: Table, registry: Registry) -> Recipe:
    """A recipe with no data set, which serves only to build a model."""
    return _resolve(table, _Resolver(registry, _SLOTS_WITH_DEFAULTS))


def _resolve(table: Table, resolver: "_Resolver") -> Recipe:
    recipe = resolver.resolve_recipe(table, "")
    resolver.errors.raise_if_any()
    assert recipe is not None
    return recipe


def deserialise_recipe(table: Table, registry: Registry) -> Recipe:
    """The inverse of `Recipe.to_table`."""
    return resolve_recipe(TableReader(registry).merge({}, table), registry)


def load_component_class(listing: ComponentListing) -> type[Component]:
    component_class, contract = listing.load(), CONTRACTS[listing.slot]
    if not (isinstance(component_class, type) and issubclass(component_class, contract)):
        raise FslError(f"{listing.entry.target} must be a subclass of fslkit.{contract.__name__}.")
    if component_class.__abstractmethods__:
        raise FslError(f"{listing.entry.target} must implement {format_list(component_class.__abstractmethods__)}.")
    if listing.slot == "dataset" and component_class.start_round is not Component.start_round:
        raise FslError(
            f"{component_class.__name__}.start_round would never be called: a data set has no rounds. Remove it."
        )
    _check_signatures(component_class, contract)
    find_nested_options(component_class)  # raises for an unsupported annotation or default
    return component_class


@lru_cache
def _check_signatures(component_class: type, contract: type) -> None:
    if not _accepts_arguments(
        inspect.getattr_static(component_class, "__init__"), None, **dict.fromkeys(get_option_fields(component_class))
    ):
        raise FslError(
            f"{component_class.__name__} must have no __init__. "
            "Declare settings with fslkit.option, and create layers in build."
        )
    for name, method in inspect.getmembers(contract, inspect.isfunction):
        parameter_names = list(inspect.signature(method).parameters)
        is_contract_method = method.__module__.startswith("fslkit.") and not name.startswith("_")
        override = inspect.getattr_static(component_class, name)
        if is_contract_method and inspect.isfunction(override) and not _accepts_arguments(override, *parameter_names):
            raise FslError(f"{component_class.__name__}.{name} must take ({', '.join(parameter_names)}).")


def _accepts_arguments(function: Callable[..., object], /, *arguments: object, **keywords: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


class _Resolver:
    def __init__(self, registry: Registry, required_slots: tuple[str, ...]) -> None:
        self.registry, self.required_slots = registry, required_slots
        self.errors = ErrorCollector()

    def resolve_recipe(self, table: Table, prefix: str) -> Recipe | None:
        other_keys = (*RECIPE_SLOTS, "start_from", "train", "evaluate")
        if "metric" in table:
            self.errors.add(f"{prefix}metric", f"metrics are part of [evaluate]. Set {prefix}evaluate.metric instead.")
            table = {key: value for key, value in table.items() if key != "metric"}
        fields = read_options(Recipe, table, prefix, self.errors, other_keys)
        for slot in SINGLE_COMPONENT_SLOTS:
            fields[slot] = self.resolve_slot(slot, table, prefix)
        if "data_version" not in table:
            fields["data_version"] = get_default_data_version(fields["dataset"])
        fields |= {
            slot: self.resolve_choices(slot, table, prefix) for slot in RECIPE_SLOTS if slot in MULTI_COMPONENT_SLOTS
        }
        train = self.require_table(table.get("train"), prefix + "train")
        fields["train"] = Train(**read_options(Train, train, prefix + "train.", self.errors))
        evaluate_table = self.require_table(table.get("evaluate"), prefix + "evaluate")
        edited = TableReader(self.registry).merge(
            table, {slot: evaluate_table[slot] for slot in HEADS if slot in evaluate_table}
        )
        heads = {
            slot: self.resolve_slot(slot, edited, prefix + "evaluate.") for slot in HEADS if slot in evaluate_table
        }
        fields["evaluate"] = self.resolve_evaluate(
            evaluate_table, prefix, {k: each for k, each in heads.items() if each != fields[k]}
        )
        start = table.get("start_from")
        if self.errors.found:  # start_from would repeat each error that it inherits
            return None
        if start is not None and not isinstance(start, Path):
            inherited = {key: table[key] for key in INHERITED if key in table}
            start_table = self.require_table(start, prefix + "start_from")
            edits = {
                key: start_table[key]
                for key in inherited
                if isinstance(start_table.get(key), dict) and "name" not in start_table[key]
            }
            edited = TableReader(self.registry).merge({key: inherited[key] for key in edits}, edits)
            start = self.resolve_recipe(inherited | start_table | edited, prefix + "start_from.")
        return Recipe(start_from=start, **fields)

    def resolve_evaluate(self, table: Table, prefix: str, heads: dict[str, Any]) -> Evaluate:
        prefix += "evaluate."
        options = read_options(Evaluate, table, prefix, self.errors, ("sampler", "pseudo_labeller", "metric", *HEADS))
        for key in EPISODE_SHAPE:
            if isinstance(table.get("sampler"), dict) and key in table["sampler"]:
                self.errors.add(f"{prefix}sampler.{key}", f"set {prefix}{key} instead.")
        choices = {slot: self.resolve_slot(slot, table, prefix) for slot in ("sampler", "pseudo_labeller")}
        return Evaluate(heads=heads, metric=self.resolve_choices("metric", table, prefix), **choices, **options)

    def require_table(self, value: object, location: str) -> Table:
        return as_table(value, location, self.errors)

    def resolve_choices(self, slot: str, parent: Table, prefix: str) -> Any:
        return tuple(
            self.resolve_choice(
                slot, name, self.require_table(options, f"{prefix}{slot}.{name}"), f"{prefix}{slot}.{name}"
            )
            for name, options in self.require_table(parent.get(slot), prefix + slot).items()
            if options is not None
        )

    def resolve_slot(self, slot: str, parent: Table, prefix: str) -> Any:
        if parent.get(slot) is None and slot not in self.required_slots:
            return None
        location = prefix + slot
        options = dict(self.require_table(parent.get(slot), location))
        is_removed = slot in parent and parent[slot] is None
        name = options.pop("name", None if is_removed else self.registry.find_default_name(slot))
        return self.resolve_named_table(slot, {**options, "name": name}, location)

    def resolve_named_table(self, slot: str, table: Table, location: str) -> Choice[Any] | None:
        options = dict(table)
        if isinstance(name := options.pop("name", None), str):
            return self.resolve_choice(slot, str(name), options, location)
        names = format_list((listing.entry.name for listing in self.registry.list_slot(slot)), 20)
        self.errors.add(location, f'needs a name, as in [{location}] name = "...". Choose from: {names}.')
        return None

    def resolve_choice(self, slot: str, name: str, table: Table, location: str) -> Choice[Any] | None:
        with self.errors.at(location):
            listing = self.registry.find(slot, name)
            component_class = load_component_class(listing)
            error_count = len(self.errors.found)
            nested = find_nested_options(component_class)
            other_keys = (*nested, "name") if slot in SINGLE_COMPONENT_SLOTS else tuple(nested)
            options = read_options(component_class, table, location + ".", self.errors, other_keys)
            options = map_values(options, RunReference, lambda run: run.with_registry(self.registry))
            for key, nested_option in nested.items():
                if (value := table.get(key, nested_option.default)) is not attrs.NOTHING:
                    with self.errors.at(f"{location}.{key}"):
                        options[key] = self.resolve_nested(nested_option, value, f"{location}.{key}")
            choice = Choice(name, listing, component_class, options, location)
            if len(self.errors.found) == error_count:
                choice.create()  # its __attrs_post_init__ may refuse a combination of options
            return choice
        return None

    def resolve_nested(self, option: NestedOption, value: object, location: str) -> object:
        """A `Choice`, a tuple of them, or None."""
        merged = option.merge_layers(value, self.registry, location, self.errors)
        if merged is None and option.is_optional:
            return None
        if not option.is_list:
            return self.resolve_member(option, merged, location)
        members = {index: each for index, each in enumerate(merged or []) if each is not None}
        if not members and option.default != ():
            raise FslError(f"needs at least one {option.slot}.")
        return tuple(self.resolve_member(option, each, f"{location}.{index}") for index, each in members.items())

    def resolve_member(self, option: NestedOption, value: object, location: str) -> Choice[Any] | None:
        if not isinstance(value, dict | None):
            self.errors.add(location, f"expected the name or table of one {option.slot}, not {value!r}.")
            return None
        choice = self.resolve_named_table(option.slot, value or {}, location)
        if choice is not None and not issubclass(choice.component_class, option.base_class):
            self.errors.add(location, f"'{choice.name}' is not a {option.base_class.__name__}. Choose one that is.")
        return choice

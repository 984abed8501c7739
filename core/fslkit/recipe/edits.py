"""Splits overrides into single edits, and orders them so that no selection of a component discards an option."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from fslkit.base.errors import ErrorCollector, FslError
from fslkit.base.options import get_option_fields
from fslkit.recipe.component_tables import find_member_index, find_nested_options, serialise_component
from fslkit.recipe.option_layers import OptionLayers, merge_options
from fslkit.recipe.schema import HEADS, INHERITED
from fslkit.recipe.values import convert_to_builtin, flatten_table
from fslkit.registry.lookup import Registry
from fslkit.registry.scripts import is_component

KeyPath = tuple[str, ...]

SINGLE_COMPONENT_SLOTS = ("dataset", "pseudo_labeller", "sampler", "backbone", "adapter", "query_encoder", "classifier")
MULTI_COMPONENT_SLOTS = ("augmentation", "loss", "metric")


@attrs.frozen(eq=False)
class Edit:
    """One value for one key path. Edits compare by identity, so that a study can trace each through its arms."""

    path: KeyPath
    value: object
    role: Literal["selection", "option", "other"]
    """A selection names or removes a component, a list of components or `start_from`. An option is a component's."""
    is_bound: bool = False
    """An option given in one table with its component's name. It may be discarded if that name is overridden."""
    fixed_paths: frozenset[KeyPath] = frozenset()
    """The paths of the options that `value` itself sets: a table's entries, or an instance's changed options."""

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def target(self) -> KeyPath:
        """`path`, less the `name` of a selection such as `classifier.name`."""
        is_selection = self.role == "selection" or is_option_path(self.path[:-1])
        is_name = is_selection and self.path[-1] == "name" and len(self.path) > 1
        return self.path[:-1] if is_name else self.path

    def contains(self, other: "Edit") -> bool:
        """Whether this selects a part that `other` edits. An option may select a nested component."""
        depth = len(self.target)
        return self.role != "other" and len(other.target) > depth and other.path[:depth] == self.target


def split_edits(pairs: Iterable[tuple[str, object]], registry: Registry) -> list[Edit]:
    """The edits of dotted keys with their values. A table gives an edit for each entry, its `name` first."""
    return [edit for key, value in pairs for edit in _split_value(tuple(key.split(".")), value, registry)]


def _split_value(path: KeyPath, value: object, registry: Registry, is_bound: bool = False) -> Iterator[Edit]:
    slot, *keys = _split_scope(path)[1] or [""]
    if is_option_path(path):
        table = get_changed_options(value) if is_component(value) else value if isinstance(value, dict) else {}
        fixed = frozenset((*path, *key.split(".")) for key in flatten_table(table))
        yield Edit(path, value, "option", is_bound, fixed)
    elif isinstance(value, dict) and value:
        has_name = slot in SINGLE_COMPONENT_SLOTS and "name" in value
        for key in sorted(value, key=lambda key: not (has_name and key == "name")):
            yield from _split_value((*path, str(key)), value[key], registry, has_name)
    elif isinstance(value, dict) or slot not in ("", *SINGLE_COMPONENT_SLOTS, *MULTI_COMPONENT_SLOTS):
        yield Edit(path, value, "other")
    else:
        fixed_paths: set[KeyPath] = set()
        for component in filter(is_component, (value if isinstance(value, list) else [value]) if slot else []):
            name, _ = serialise_component(slot, component, registry)
            slot_path = path[: len(path) - len(keys)]
            owner_path = (*slot_path, name) if slot in MULTI_COMPONENT_SLOTS else slot_path
            path = owner_path if keys else path  # a component is stored under its own name, whatever the key
            fixed_paths |= {(*owner_path, key) for key in get_changed_options(component)}
        yield Edit(path, value, "selection", fixed_paths=frozenset(fixed_paths))


def is_option_path(path: KeyPath) -> bool:
    """Whether `path` addresses a component's option, or a part of its value."""
    slot, *keys = _split_scope(path)[1] or [""]
    if slot in SINGLE_COMPONENT_SLOTS:
        return keys not in ([], ["name"])
    return slot in MULTI_COMPONENT_SLOTS and len(keys) > 1


def _split_scope(path: KeyPath) -> tuple[KeyPath, KeyPath]:
    """The leading `start_from` and `evaluate` keys of `path`, and the rest."""
    depth = next((index for index, key in enumerate(path) if key != "start_from"), len(path))
    depth += path[depth : depth + 1] == ("evaluate",)
    return path[:depth], path[depth:]


def get_changed_options(component: object) -> dict[str, object]:
    """The options of an instance that differ from their defaults. A class has none."""
    fields = {} if isinstance(component, type) else get_option_fields(type(component))
    values = {key: convert_to_builtin(getattr(component, key)) for key in fields}
    return {key: value for key, value in values.items() if value != convert_to_builtin(fields[key].default)}


def order_edits(edits: Sequence[Edit]) -> dict[Edit, KeyPath | None]:
    """Move each edit after the last selection that would discard it.

    A moved edit maps to the path of the table that the selections must leave for it, and any other edit to None.
    """
    ordered: dict[Edit, KeyPath | None] = {}
    for edit in edits:
        ordered[edit] = None
        is_list = edit.role == "selection" and edit.path[-1] in MULTI_COMPONENT_SLOTS
        for earlier in [each for each in ordered if edit.contains(each)]:
            if is_list and earlier.role != "option":  # the list overrides an earlier choice of its members
                continue
            required_path = ordered.pop(earlier) or ()
            if earlier.path not in edit.fixed_paths:
                ordered[earlier] = max(required_path, earlier.path[: len(edit.target) + is_list], key=len)
    return ordered


def get_nested_value(table: object, path: KeyPath) -> object:
    """The value at `path`, or None."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def remove_option(table: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    """A copy of `table` without the option at `path`, and without the slot's table if that held nothing else."""
    key, rest = path[0], path[1:]
    if rest and isinstance(value := table.get(key), OptionLayers):
        layers = (remove_option(each, rest) if isinstance(each, dict) else each for each in value.layers)
        return {**table, key: OptionLayers(tuple(layers))}
    if rest and not isinstance(table.get(key), dict):
        return table
    if rest and ((child := remove_option(table[key], rest)) or key not in SINGLE_COMPONENT_SLOTS):
        return {**table, key: child}
    return {other: value for other, value in table.items() if other != key}


def accepts_option(table: Mapping[str, Any], edit: Edit, registry: Registry) -> bool:
    """Whether the component that `edit` addresses in `table` has that option.

    True for a component that cannot be loaded, since resolving the recipe reports that.
    """
    scope, (slot, *keys) = _split_scope(edit.path)
    if slot in MULTI_COMPONENT_SLOTS:
        name = keys.pop(0)
        options = get_nested_value(table, (*scope, slot, name))
        component_table = {**(options if isinstance(options, dict) else {}), "name": name}
    else:
        component_table = _find_component_table(table, scope, slot, registry)
    try:
        return _has_option(slot, component_table, keys, registry)
    except FslError:
        return True


def _has_option(slot: str, table: object, keys: Sequence[str], registry: Registry) -> bool:
    """Whether the component of `table` has the option `keys[0]`, and its nested components the other `keys`."""
    if not (isinstance(table, dict) and isinstance(table.get("name"), str)):
        return False
    component_class = registry.find(slot, table["name"]).load()
    if not is_component(component_class):
        return True
    key, *rest = keys
    if not rest or (nested := find_nested_options(component_class).get(key)) is None:
        return key in get_option_fields(component_class)
    value = nested.merge_layers(table.get(key, {}), registry, key, ErrorCollector())
    if nested.is_list:
        try:
            index = find_member_index(value or [], rest.pop(0))
        except FslError:
            return False
        value = value[index]
    return rest in ([], ["name"]) or _has_option(nested.slot, value, rest, registry)


def _find_component_table(table: Mapping[str, Any], scope: KeyPath, slot: str, registry: Registry) -> dict[str, Any]:
    """A slot under `evaluate` or `start_from` that names no component may inherit the enclosing recipe's."""
    own = value if isinstance(value := get_nested_value(table, (*scope, slot)), dict) else {}
    if "name" not in own and scope and slot in (HEADS if scope[-1] == "evaluate" else INHERITED):
        return merge_options(_find_component_table(table, scope[:-1], slot, registry), own)
    return {"name": registry.find_default_name(slot), **own}

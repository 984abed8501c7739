"""Converts and merges the forms of a component (a name, a table, a class, an instance), in slots and in options."""

import types
import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.base.options import describe_type, get_option_fields, is_component_type, is_union, serialise_option
from fslkit.contracts.slots import CONTRACTS
from fslkit.recipe.option_layers import get_layers, is_none, merge_options
from fslkit.recipe.values import CommandText, convert_to_builtin, parse_command_value, split_list
from fslkit.registry.lookup import Registry
from fslkit.registry.scripts import is_component


def serialise_component(slot: str, component: object, registry: Registry) -> tuple[str, dict[str, Any]]:
    """The name of a class, or the name and options of an instance. A run creates its own instance from them."""
    listing = registry.register_component(component)
    if listing.slot != slot:
        raise FslError(f"{slot}: '{listing.entry.name}' is a {listing.slot}. Pass it for that slot.")
    fields = {} if isinstance(component, type) else get_option_fields(type(component))
    return listing.entry.name, {key: serialise_option(convert_to_builtin(getattr(component, key))) for key in fields}


def is_same_name(first: object, second: object) -> bool:
    """Whether two component names are equal, or one is the other as `distribution:name`."""
    if not (isinstance(first, str) and isinstance(second, str)):
        return False
    return first == second or first.endswith(f":{second}") or second.endswith(f":{first}")


def merge_component(slot: str, base: object, value: object, registry: Registry, aliases: Sequence[object] = ()) -> Any:
    """The table `base` edited by `value`, or None if that removes it. An invalid `value` is returned as it is.

    Naming another component drops the options in `base`. If `base` has no name, it is known by those in `aliases`.
    """
    base = base if isinstance(base, dict) else {}
    if is_component(value):
        name, options = serialise_component(slot, value, registry)
        return merge_component(slot, base, name, registry, aliases) | options
    if value is None or isinstance(value, str):
        value = {"name": value}
    if not isinstance(value, dict):
        return value
    if is_none(value.get("name", "")):
        return None
    names = [base["name"]] if "name" in base else aliases
    is_same = "name" not in value or not names or any(is_same_name(value["name"], name) for name in names)
    return merge_options(base, value) if is_same else value


class NestedOption(NamedTuple):
    """An option whose value is a component or a list of components."""

    slot: str
    base_class: type
    is_list: bool
    is_optional: bool
    default: Any

    def merge_layers(self, value: object, registry: Registry, location: str, errors: ErrorCollector) -> Any:
        """A table or None. For a list option, a list of those, with None at the index of a removed member."""
        layers = get_layers(value)
        if _is_unnamed_table(layers[0]) and self.default is not attrs.NOTHING:
            layers = (self.default, *layers)
        merged: Any = None
        edit_errors = ErrorCollector()  # of edits to the current list: replacing the list discards them
        for layer in map(convert_to_builtin, layers):
            if not self.is_list or is_none(layer):
                merged, edit_errors = merge_component(self.slot, merged, layer, registry), ErrorCollector()
            elif _is_unnamed_table(layer):
                merged = list(merged or [])
                for key, edit in layer.items():
                    with edit_errors.at(f"{location}.{key}"):
                        index = find_member_index(merged, str(key))
                        merged[index] = merge_component(self.slot, merged[index], edit, registry)
            else:
                merged, edit_errors = self._replace_members(merged or [], layer, registry), ErrorCollector()
        with errors.at(""):
            edit_errors.raise_if_any()
        return merged

    def _replace_members(self, members: list[Any], value: object, registry: Registry) -> list[Any]:
        """A member that is given by name alone keeps the options of an earlier member of that name."""
        if isinstance(value, CommandText):
            value = [parse_command_value(item) for item in split_list(value) if item]
        unmatched, replaced = list(members), []
        for item in value if isinstance(value, list) else [value]:
            indices = _find_named_indices(unmatched, item)
            replaced.append(merge_component(self.slot, unmatched.pop(indices[0]) if indices else None, item, registry))
        return replaced


def find_nested_options(owner: type) -> dict[str, NestedOption]:
    """The options of `owner` whose values are components, by name."""
    nested = {}
    for name, field in get_option_fields(owner).items():
        if not _mentions_component(field.type):
            continue
        alternatives = typing.get_args(field.type) if is_union(field.type) else (field.type,)
        annotation, *others = (each for each in alternatives if each is not types.NoneType)
        is_list = typing.get_origin(annotation) is tuple and typing.get_args(annotation)[1:] == (...,)
        base_class: Any = typing.get_args(annotation)[0] if is_list else annotation
        slots = [slot for slot, each in CONTRACTS.items() if is_component_type(base_class) and each in base_class.mro()]
        if others or not slots:
            raise FslError(
                f"the option {owner.__name__}.{name} cannot take {describe_type(field.type)}. Annotate it with one "
                "slot's class, as in fslkit.Backbone, fslkit.Backbone | None or tuple[fslkit.Backbone, ...]."
            )
        if any(map(is_component, field.default if isinstance(field.default, tuple | list) else [field.default])):
            raise FslError(
                f"the default of {owner.__name__}.{name} is a class or an instance. Write it as in a recipe: a name, "
                "or a dict with name and options."
            )
        nested[name] = NestedOption(slots[0], base_class, is_list, len(alternatives) > 1, field.default)
    return nested


def find_member_index(members: Sequence[object], key: str) -> int:
    """The index of the member of a list of components that `key` addresses: by index, or by a unique name."""
    indices = [int(key)] if key.isdecimal() and int(key) < len(members) else _find_named_indices(members, key)
    if len(indices) != 1:
        names = [f"{index} ({each.get('name')})" for index, each in enumerate(members) if isinstance(each, dict)]
        advice = f"Use an index: {format_list(names)}." if names else "Set the list itself first."
        raise FslError(f"matches {len(indices)} members of the list. {advice}")
    return indices[0]


def _find_named_indices(members: Sequence[object], name: object) -> list[int]:
    return [
        index for index, each in enumerate(members) if isinstance(each, dict) and is_same_name(each.get("name"), name)
    ]


def _is_unnamed_table(value: object) -> bool:
    return isinstance(value, dict) and "name" not in value


def _mentions_component(annotation: Any) -> bool:
    return is_component_type(annotation) or any(map(_mentions_component, typing.get_args(annotation)))

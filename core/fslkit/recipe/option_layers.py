"""Defers merging the successive values of one option until its type is known.

`{size = 32}` edits a nested component, a list of components or a mapping, each in a different way.
"""

from collections.abc import Mapping
from typing import Any

import attrs

from fslkit.registry.scripts import is_component


@attrs.frozen
class OptionLayers:
    """The values that a recipe, those that it extends, and overrides gave one option, earliest first."""

    layers: tuple[object, ...]


def get_layers(value: object) -> tuple[object, ...]:
    return value.layers if isinstance(value, OptionLayers) else (value,)


def is_none(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.lower() == "none")


def merge_options(base: Mapping[str, Any], edit: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with the values of `edit`. If either value of an option holds a table, both are kept as layers."""
    merged = {**base, **edit}
    for key in base.keys() & edit.keys():
        if not is_none(edit[key]) and (_holds_table(base[key]) or _holds_table(edit[key])):
            merged[key] = OptionLayers((*get_layers(base[key]), *get_layers(edit[key])))
    return merged


def _holds_table(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_holds_table, value))
    return isinstance(value, dict | OptionLayers) or is_component(value) or (isinstance(value, str) and "{" in value)

"""A JSON Schema of recipe files, generated from the same fields that validate them."""

import types
import typing
from contextlib import suppress
from typing import Any, Literal

import attrs

from fslkit.base.errors import FslError
from fslkit.base.options import get_option_fields, is_component_type, is_number_mapping, is_union, serialise_option
from fslkit.contracts.slots import CONTRACTS
from fslkit.recipe.edits import MULTI_COMPONENT_SLOTS
from fslkit.recipe.resolver import load_component_class
from fslkit.recipe.schema import HEADS, RECIPE_SLOTS, Evaluate, Recipe
from fslkit.recipe.train_options import Train
from fslkit.registry.hooks import SLOTS
from fslkit.registry.lookup import Registry

Schema = dict[str, Any]

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number"}
_BOUND_KEYWORDS = {"at_least": "minimum", "above": "exclusiveMinimum", "at_most": "maximum"}
_NONE_SCHEMA = {"const": "none"}


def schema() -> Schema:
    """The schema of recipes over the installed components. No key is required, since `extends` may supply it."""
    registry, component_schemas = Registry.discover(), {slot: dict[str, Schema]() for slot in SLOTS}
    for listing in registry.listings:
        with suppress(FslError):
            table = _build_options_schema(load_component_class(listing)) | {"description": listing.entry.summary}
            component_schemas[listing.slot] |= {listing.entry.name: table, listing.full_name: table}
    slots = {slot: {"$ref": f"#/definitions/{slot}"} for slot in SLOTS}
    evaluate_slots = {slot: slots[slot] for slot in ("sampler", "pseudo_labeller", "metric", *HEADS)}
    other_properties = {
        "extends": {"type": "string", "description": "A recipe whose tables this one inherits."},
        "start_from": {"anyOf": [{"type": "string"}, {"$ref": "#"}], "description": "A recipe or a run directory."},
        "train": _build_options_schema(Train),
        "evaluate": _build_options_schema(Evaluate, evaluate_slots),
    }
    definitions = {_get_definition_name(slot): _build_component_schema(component_schemas[slot]) for slot in SLOTS}
    definitions |= {slot: _build_component_list_schema(component_schemas[slot]) for slot in MULTI_COMPONENT_SLOTS}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "fslkit recipe",
        **_build_options_schema(Recipe, other_properties | {slot: slots[slot] for slot in RECIPE_SLOTS}),
        "definitions": definitions,
    }


def _get_definition_name(slot: str) -> str:
    """The name of the schema of one component. The slot's own name is that of its whole value."""
    return f"one_{slot}" if slot in MULTI_COMPONENT_SLOTS else slot


def _build_object_schema(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _build_component_schema(schemas: dict[str, Schema]) -> Schema:
    """Without its name, a table may hold the options of any of the slot's components."""
    alternatives = [
        table | _build_object_schema({"name": {"const": name}, **table["properties"]})
        for name, table in schemas.items()
    ]
    return {"anyOf": [{"enum": [*schemas, "none"]}, *alternatives]}


def _build_component_list_schema(schemas: dict[str, Schema]) -> Schema:
    members = {name: {"anyOf": [table, _NONE_SCHEMA]} for name, table in schemas.items()}
    return {
        "anyOf": [
            {"type": "string"},
            {"type": "array", "items": {"enum": list(schemas)}},
            _build_object_schema(members),
        ]
    }


def _build_options_schema(owner: type, other_properties: Schema | None = None) -> Schema:
    properties = {}
    for name, field in get_option_fields(owner).items():
        bounds = {_BOUND_KEYWORDS[key]: each for key, each in field.metadata["bounds"].items() if each is not None}
        default = {} if field.default is attrs.NOTHING else {"default": serialise_option(field.default)}
        properties[name] = {**_build_type_schema(field.type, bounds), "description": field.metadata["doc"], **default}
    return _build_object_schema(properties | (other_properties or {}))


def _build_type_schema(annotation: Any, bounds: Schema) -> Schema:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return {"enum": list(arguments)}
    if is_union(annotation):
        return {"anyOf": [_build_type_schema(each, bounds) for each in arguments]}
    if typing.get_origin(annotation) is tuple:
        item = _build_type_schema(arguments[0], bounds)
        if arguments[-1] is ...:
            member_edits = [{"type": "object", "additionalProperties": item}] * is_component_type(arguments[0])
            return {"anyOf": [item, {"type": "array", "items": item}, *member_edits]}
        items = [_build_type_schema(each, bounds) for each in arguments]
        return {"type": "array", "items": items, "minItems": len(arguments), "maxItems": len(arguments)}
    if is_number_mapping(annotation):  # a dotted key is a nested table
        entry = {"anyOf": [_build_type_schema(arguments[1], bounds), _NONE_SCHEMA, {"type": "object"}]}
        return {"anyOf": [{"type": "object", "additionalProperties": entry}, _NONE_SCHEMA]}
    if is_component_type(annotation):
        slot = next(slot for slot, contract in CONTRACTS.items() if issubclass(annotation, contract))
        return {"$ref": f"#/definitions/{_get_definition_name(slot)}"}
    if annotation is types.NoneType:
        return _NONE_SCHEMA
    return {"type": _JSON_TYPES[annotation], **bounds} if annotation in _JSON_TYPES else {"type": "string"}

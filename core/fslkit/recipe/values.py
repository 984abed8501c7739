"""Converts the values of one table to typed options, with no implicit coercion."""

import math
import re
import tomllib
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import cattrs
import numpy as np
import torch

from fslkit.base.errors import ErrorCollector, FslError, did_you_mean
from fslkit.base.options import RunReference, describe_type, get_option_fields, is_number_mapping, is_run_type, is_union
from fslkit.recipe.option_layers import OptionLayers, get_layers, is_none

_MAX_MAGNITUDE = 1e30
BACKSLASH_ADVICE = (
    "Within double quotes, a backslash starts an escape sequence. Write a Windows path with forward slashes "
    "(C:/data), or in TOML's single quotes ('C:\\data'), or as a Python raw string."
)


class FileText(str):
    """A string from a recipe file. As a path, it is relative to that file's directory."""

    directory: Path


class CommandText(str):
    """A value from the command line. The option's type selects among its interpretations."""

    def iterate_interpretations(self) -> Iterator[object]:
        for toml in (self, f"[{self}]"):
            with suppress(tomllib.TOMLDecodeError):
                yield tomllib.loads(f"value = {toml}")["value"]
        with suppress(ValueError):
            yield float(self)  # TOML has no .5
        if self.lower() in ("true", "false"):
            yield self.lower() == "true"
        yield self
        yield [part.strip() for part in self.strip("[]").split(",")]
        if self.lower() == "none":
            yield None


def split_at_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def split_list(text: str) -> list[str]:
    """The items of `a,b` or `[a,b]`."""
    items = split_at_commas(text)
    return split_at_commas(text[1:-1]) if len(items) == 1 and text.startswith("[") and text.endswith("]") else items


def parse_command_value(text: str) -> object:
    """An inline table or a quoted string is parsed as TOML. Other text is kept for its option's type to read."""
    if text[0] not in "{\"'" or split_at_commas(text)[1:]:
        return CommandText(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        raise FslError(f"{text} is not a TOML value: {explain_toml_error(error, text)}") from error


def explain_toml_error(error: tomllib.TOMLDecodeError, text: str) -> str:
    """The parser's message, with the cause and fix if the failing line has a backslash within double quotes."""
    position = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(position[1]) - 1 if position else -1]
    has_escape = re.search(r'"[^"]*\\', line) is not None
    return f"{error}. The line {line.strip()} has a backslash. {BACKSLASH_ADVICE}" if has_escape else f"{error}."


def convert_to_builtin(value: object) -> Any:
    """Replace NumPy scalars, arrays, tensors, ranges and tuples, at any depth, with Python scalars and lists.

    A run becomes its path.
    """
    if isinstance(value, RunReference):
        return value.folder
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, np.floating):
        return float(np.format_float_scientific(value))  # the shortest decimal, so that float32 0.1 stays 0.1
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return convert_to_builtin(list(array) if array.ndim else array[()])
    if isinstance(value, Mapping):
        return {convert_to_builtin(key): convert_to_builtin(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | torch.nn.ModuleList):
        return [convert_to_builtin(each) for each in value]
    return value


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each value by its dotted key. An empty table counts as a value."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, dict) and value
        flat |= flatten_table(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def resolve_path(text: str) -> Path:
    directory = text.directory if isinstance(text, FileText) else Path()
    escape = re.search(r"[\a\b\t\n\v\f\r]", text)
    escape_message = escape and f"the path {text!r} contains the control character {escape[0]!r}. {BACKSLASH_ADVICE}"
    try:
        path = (directory / Path(text).expanduser()).resolve()
        path_exists = path.exists()  # raises for a name that is too long, or a denied permission
    except (OSError, ValueError, RuntimeError) as error:
        raise FslError(escape_message or f"{text!r} is not a usable path: {error}.") from error
    if escape_message and not path_exists:
        raise FslError(escape_message)
    return path


def _structure_exact_type(value: object, annotation: type) -> object:
    if not isinstance(value, annotation) or (isinstance(value, bool) and annotation is not bool):
        raise TypeError
    return str(value) if annotation is str else value


def _structure_float(value: object, _annotation: type) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise TypeError
    if abs(value) > _MAX_MAGNITUDE:
        raise FslError(f"must be within {_MAX_MAGNITUDE:g} of 0, since models compute in float32.")
    return float(value)


def _structure_path(value: object, _annotation: type) -> Path:
    if not isinstance(value, str | Path) or not value:
        raise TypeError
    return resolve_path(value if isinstance(value, str) else str(value))


def _structure_run(value: object, annotation: Any) -> object:
    """The directory need not exist: a finished student's recipe must resolve after its teacher is deleted."""
    return annotation(_structure_path(value, Path))


def _structure_mapping(value: object, annotation: Any) -> dict[str, object]:
    """Nested tables become dotted keys. Each layer edits the earlier ones: "none" removes, and `{}` removes all."""
    entries: dict[str, object] = {}
    for layer in map(convert_to_builtin, get_layers(value)):
        if is_none(layer) or layer == {}:
            entries = {}
        elif isinstance(layer, dict):
            entries |= flatten_table(layer)
        else:
            raise TypeError
    mapping = {}
    for key, number in sorted(entries.items()):
        try:
            if not is_none(number):
                mapping[key] = _structure_value(number, typing.get_args(annotation)[1])
        except FslError as error:
            raise FslError(f"the entry '{key}': {error}") from None
    return mapping


def _structure_union(value: object, annotation: Any) -> object:
    alternatives = typing.get_args(annotation)
    if types.NoneType in alternatives and value in (None, "none"):
        return None
    for alternative in alternatives:
        with suppress(*_TYPE_MISMATCH_ERRORS):
            return _CONVERTER.structure(value, alternative)
    raise TypeError


def _structure_tuple(value: object, annotation: Any) -> tuple[object, ...]:
    """A single value is read as a list of length 1."""
    if isinstance(value, CommandText):
        value = [CommandText(item) for item in split_list(value)]
    values = value if isinstance(value, list | tuple) else [value]
    item_types = typing.get_args(annotation)
    if item_types[-1] is ...:
        item_types = item_types[:1] * max(len(values), 1)
    return tuple(
        _structure_first_interpretation(each, item_type) for each, item_type in zip(values, item_types, strict=True)
    )


def _structure_literal(value: object, annotation: Any) -> object:
    choices = typing.get_args(annotation)
    choice = choices[choices.index(value)]
    return _structure_exact_type(value, type(choice))


def _has_origin(origin: object, annotation: object) -> bool:
    return typing.get_origin(annotation) is origin


_TYPE_MISMATCH_ERRORS = (TypeError, ValueError, OverflowError, RuntimeError, cattrs.StructureHandlerNotFoundError)
_CONVERTER = cattrs.Converter(detailed_validation=False, forbid_extra_keys=True)
for _exact_type in (int, bool, str):
    _CONVERTER.register_structure_hook(_exact_type, _structure_exact_type)
_CONVERTER.register_structure_hook(float, _structure_float)
_CONVERTER.register_structure_hook(Path, _structure_path)
_CONVERTER.register_structure_hook_func(is_union, _structure_union)
_CONVERTER.register_structure_hook_func(is_run_type, _structure_run)
_CONVERTER.register_structure_hook_func(is_number_mapping, _structure_mapping)
_CONVERTER.register_structure_hook_func(partial(_has_origin, tuple), _structure_tuple)
_CONVERTER.register_structure_hook_func(partial(_has_origin, typing.Literal), _structure_literal)


def _structure_first_interpretation(value: object, annotation: Any) -> Any:
    for interpretation in value.iterate_interpretations() if isinstance(value, CommandText) else [value]:
        with suppress(*_TYPE_MISMATCH_ERRORS):
            return _CONVERTER.structure(interpretation, annotation)
    raise TypeError


def _structure_value(value: object, annotation: Any) -> Any:
    last_value = convert_to_builtin(get_layers(value)[-1])
    is_merged = isinstance(value, OptionLayers) and any(
        map(is_number_mapping, (annotation, *typing.get_args(annotation)))
    )
    try:
        return _structure_first_interpretation(value if is_merged else last_value, annotation)
    except TypeError:
        raise FslError(f"expected {describe_type(annotation)}, not {last_value!r}.") from None


def _is_empty_list(value: object) -> bool:
    value = convert_to_builtin(value)
    return is_none(value) or value == [] or (isinstance(value, CommandText) and split_list(value) == [""])


def read_options(
    owner: type, table: Mapping[str, object], prefix: str, errors: ErrorCollector, other_keys: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Every option of `owner`, from the table or by default. `other_keys` are keys that the caller reads."""
    fields = get_option_fields(owner)
    options = {name: field.default for name, field in fields.items()}
    run_defaults = {  # written as paths, so they need converting too
        name: field.default
        for name, field in fields.items()
        if any(map(is_run_type, (field.type, *typing.get_args(field.type)))) and field.default is not attrs.NOTHING
    }
    for key, value in {**run_defaults, **table}.items():
        if key in other_keys:
            continue
        if key not in fields:
            errors.add(prefix + key, f"unknown key. {did_you_mean(key, [*fields, *other_keys])}")
            continue
        with errors.at(prefix + key):
            if fields[key].default == () and _is_empty_list(value) and typing.get_origin(fields[key].type) is tuple:
                continue
            structured = _structure_value(value, fields[key].type)
            if (validator := fields[key].validator) is not None:
                validator(None, fields[key], structured)
            options[key] = structured
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in table:
            errors.add(prefix + name, f"is required. {field.metadata['doc']}")
    return options

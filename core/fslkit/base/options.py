"""Options: the typed, documented attrs fields of components and of recipe tables."""

import types
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import attrs

from fslkit.base.errors import FslError

T = TypeVar("T")

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    types.NoneType: '"none"',
}


class RunReference:
    """What the layers below `runs` know of a `fslkit.Run` that is an option's value."""

    __slots__ = ()
    folder: Path

    def compute_weights_digest(self) -> str | None:
        """A digest of the content of the run's weights, or None if they are absent."""
        raise NotImplementedError

    def with_registry(self, registry: Any) -> Self:
        """The same run, whose components are looked up in `registry`."""
        raise NotImplementedError


def option(
    default: Any = attrs.NOTHING,
    doc: str = "",
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    output: bool = False,
    affects_weights: bool = True,
) -> Any:
    """Declare an option, whose type is the field's annotation. The bounds apply to every number in its value.

    The type is `bool`, `int`, `float`, `str`, `Path`, a `Literal`, a union or tuple of those, or one of these:

    - `dict[str, float]` or `dict[str, int]`, whose keys may contain dots.
    - A slot's class, such as `fslkit.Backbone`, optionally with `| None`, or `tuple[fslkit.Backbone, ...]`. The owner
      gets new, unbuilt instances, and calls their methods itself. To train and store the members of a tuple, it puts
      them in an `nn.ModuleList`. Write `default` as in a recipe: a name, or a dict with `name` and options.
    - `fslkit.Run`, a finished run. Its weights identify the owner's run, and its images count as seen.

    A variable-length tuple may be empty only if `default` is `()`.

    `output` marks a path that the component writes to, whose content then does not identify a run. A backbone's
    option with `affects_weights=False` may differ from that of the run that it starts from.
    """

    def check_bounds(_owner: object, _field: object, value: object) -> None:
        for number in (*find_values(value, int), *find_values(value, float)):
            if at_least is not None and number < at_least:
                raise FslError(f"must be at least {at_least}, not {number}.")
            if above is not None and number <= above:
                raise FslError(f"must be above {above}, not {number}.")
            if at_most is not None and number > at_most:
                raise FslError(f"must be at most {at_most}, not {number}.")

    bounds = {"at_least": at_least, "above": above, "at_most": at_most}
    return attrs.field(
        default=default,
        validator=check_bounds,
        metadata={"doc": doc, "bounds": bounds, "output": output, "affects_weights": affects_weights},
    )


def get_option_fields(owner: type) -> "dict[str, attrs.Attribute[Any]]":
    """The option fields of a class by name, with their annotations evaluated."""
    fields = attrs.fields_dict(owner)
    if any(isinstance(field.type, str) for field in fields.values()):
        attrs.resolve_types(owner)
    return {name: field for name, field in fields.items() if "doc" in field.metadata}


def find_values(value: object, value_type: type[T]) -> Iterator[T]:
    """The instances of `value_type` in `value`, at any depth of its tuples, lists and dicts."""
    if isinstance(value, value_type):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_values(item, value_type)


def map_values(value: Any, value_type: type[T], convert: Callable[[T], object]) -> Any:
    """A copy of `value`, with `convert` applied to each instance of `value_type` in its tuples and dicts."""
    if isinstance(value, value_type):
        return convert(value)
    if type(value) is tuple:
        return tuple(map_values(item, value_type, convert) for item in value)
    if type(value) is dict:
        return {key: map_values(item, value_type, convert) for key, item in value.items()}
    return value


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def is_number_mapping(annotation: Any) -> bool:
    is_mapping = typing.get_origin(annotation) in (dict, Mapping)
    return is_mapping and typing.get_args(annotation) in ((str, float), (str, int))


def is_component_type(annotation: Any) -> bool:
    """Duck-typed, so that this module does not import torch."""
    return isinstance(annotation, type) and hasattr(annotation, "start_round")


def is_run_type(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, RunReference)


def describe_type(annotation: Any) -> str:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return " or ".join(f'"{argument}"' for argument in arguments)
    if is_union(annotation):
        return " or ".join(map(describe_type, arguments))
    if typing.get_origin(annotation) is tuple:
        if arguments[-1] is ...:
            return f"a list, each {describe_type(arguments[0])}"
        if len(set(arguments)) > 1:
            return f"[{', '.join(map(describe_type, arguments))}]"
        return f"a list of {len(arguments)}, each {describe_type(arguments[0])}"
    if is_number_mapping(annotation):
        return f"a table of names, each with {describe_type(arguments[1])}"
    if is_component_type(annotation):
        return f"the name or table of a component ({annotation.__name__})"
    if is_run_type(annotation):
        return "the directory of a finished run"
    return _TYPE_DESCRIPTIONS.get(annotation, str(annotation))


def serialise_option(value: object) -> Any:
    """An option's value in the types of TOML and JSON."""
    if isinstance(value, tuple | list):
        return [serialise_option(item) for item in value]
    if isinstance(value, Mapping):
        return {key: serialise_option(item) for key, item in value.items()}
    if isinstance(value, RunReference):
        return str(value.folder)
    if value is None:
        return "none"
    return str(value) if isinstance(value, Path) else value


class OptionInfo(NamedTuple):
    name: str
    type: str
    default: Any
    """None if the option is required."""
    doc: str


def describe_options(owner: type) -> list[OptionInfo]:
    return [
        OptionInfo(
            name,
            describe_type(field.type),
            None if field.default is attrs.NOTHING else serialise_option(field.default),
            field.metadata["doc"],
        )
        for name, field in get_option_fields(owner).items()
    ]

"""Reads recipe files and overrides into one unvalidated table."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fslkit.base.errors import ErrorCollector, FslError, did_you_mean
from fslkit.recipe.component_tables import is_same_name, merge_component, serialise_component
from fslkit.recipe.edits import (
    MULTI_COMPONENT_SLOTS,
    SINGLE_COMPONENT_SLOTS,
    Edit,
    KeyPath,
    accepts_option,
    get_nested_value,
    is_option_path,
    order_edits,
    split_edits,
)
from fslkit.recipe.option_layers import is_none, merge_options
from fslkit.recipe.schema import HEADS
from fslkit.recipe.values import (
    FileText,
    convert_to_builtin,
    explain_toml_error,
    parse_command_value,
    resolve_path,
    split_at_commas,
)
from fslkit.recipe.values import flatten_table as flatten_table
from fslkit.registry.lookup import Registry
from fslkit.registry.recipe_names import describe_conflict, find_qualified_names
from fslkit.registry.scripts import is_component

Table = dict[str, Any]
Overrides = Sequence[str] | Mapping[str, object]


class TableReader:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    def find(self, name: str, *, or_study: bool = False) -> Path:
        """The file at the path `name` if it exists, or else the installed recipe of that name."""
        path = resolve_path(name)
        if path.is_file():
            return path
        installed = self.registry.index_recipes() | (self.registry.index_studies() if or_study else {})
        # A path into any other directory is never resolved to an installed recipe.
        if Path(name).parent in (Path(), Path("recipes")):
            if Path(name).stem in installed:
                return installed[Path(name).stem]
            if qualified_names := find_qualified_names(Path(name).stem, installed):
                raise FslError(describe_conflict("recipe", name, qualified_names))
        hint = did_you_mean(Path(name).stem, installed)
        raise FslError(f"{path} is not a recipe file, and no installed recipe has that name. {hint}")

    def read(self, path: Path, ancestors: tuple[Path, ...] = (), *, follow_start: bool = True) -> Table:
        """A file's table, merged into the one that it extends, with a `start_from` recipe inlined."""
        if path in ancestors:
            cycle = " -> ".join(each.name for each in (*ancestors[ancestors.index(path) :], path))
            raise FslError(f"Recipes name each other in a cycle: {cycle}. Remove an extends or start_from.")
        table, ancestors = read_toml(path), (*ancestors, path)
        if not follow_start:
            table.pop("start_from", None)
        parent = table.pop("extends", None)
        if parent is not None and not isinstance(parent, str):
            raise FslError(f"extends in {path}: expected one recipe's path or name, not {parent!r}.")
        return self.merge(self.read(self.find(parent), ancestors) if parent else {}, table, ancestors)

    def override(self, table: Table, overrides: Overrides) -> Table:
        """Apply the overrides. An option applies to the component that they finally select, or is refused."""
        return self.apply_edits(table, split_edits(parse_overrides(overrides), self.registry))

    def apply_edits(self, table: Table, edits: Sequence[Edit]) -> Table:
        table, skipped = self.try_edits(table, edits, {})
        refuse_skipped_edits(skipped)
        return table

    def try_edits(
        self, table: Table, edits: Sequence[Edit], required_paths: Mapping[Edit, KeyPath]
    ) -> tuple[Table, dict[Edit, str]]:
        """The edited table, and the reason for each edit that was skipped because its part is absent.

        An edit in `required_paths` is skipped unless there is a table at that path.
        """
        skipped = {}
        for edit, moved_path in order_edits(edits).items():
            required_path = max(moved_path or (), required_paths.get(edit, ()), key=len)
            if reason := _explain_absent_part(table, edit, required_path):
                skipped[edit] = reason
            elif not (edit.is_bound and moved_path) or accepts_option(table, edit, self.registry):
                nested: Any = edit.value
                for key in reversed(edit.path):
                    nested = {key: nested}
                table = self.merge(table, nested)
        return table, skipped

    def merge(self, base: Table, edit: Table, ancestors: tuple[Path, ...] = (), parent: Table | None = None) -> Table:
        """`parent` is the table that holds `base`, whose heads an `evaluate` table edits."""
        merged = dict(base)
        for key, value in edit.items():
            base_table = base[key] if isinstance(base.get(key), dict) else {}
            if key in (*SINGLE_COMPONENT_SLOTS, *MULTI_COMPONENT_SLOTS, "start_from") and is_none(value):
                merged[key] = None
            elif key in SINGLE_COMPONENT_SLOTS:
                merged[key] = self._merge_component(key, base_table, value, parent if key in HEADS else None)
            elif key in MULTI_COMPONENT_SLOTS:
                merged[key] = self._merge_components(key, base_table, value)
            elif key == "start_from" and isinstance(value, str | Path):
                name = value if isinstance(value, str) else str(value)
                merged[key] = (
                    resolve_path(name) if resolve_path(name).is_dir() else self.read(self.find(name), ancestors)
                )
            elif key in ("start_from", "evaluate") and isinstance(value, dict):
                merged[key] = self.merge(base_table, value, ancestors, merged)
            else:
                merged[key] = merge_options(base_table, value) if isinstance(value, dict) else value
        return merged

    def _merge_component(self, slot: str, base_table: Table, value: object, parent: Table | None) -> object:
        default_name = self.registry.find_default_name(slot)
        aliases = [default_name, get_nested_value(parent, (slot, "name"))] if default_name else []
        return merge_component(slot, base_table, value, self.registry, aliases)

    def _merge_components(self, slot: str, base_table: Table, value: object) -> object:
        """A list of names or components replaces all of the slot's components. A table edits them."""
        if isinstance(value, str):
            value = [name.strip("\"' ") for name in split_at_commas(value.strip("[] ")) if name]
        value = [value] if is_component(value) else value
        if isinstance(value, list) and all(isinstance(each, str) or is_component(each) for each in value):
            selected: Table = {}
            for each in value:
                name, options = (each, {}) if isinstance(each, str) else serialise_component(slot, each, self.registry)
                if name in selected:
                    raise FslError(
                        f"{slot}: '{name}' is listed twice, but a recipe holds each {slot} once. Remove one."
                    )
                base_options = next(
                    (base_table[key] for key in (name, *base_table) if key in base_table and is_same_name(name, key)),
                    None,
                )
                selected[name] = options or base_options or {}
            return selected
        if not isinstance(value, dict):
            return value
        merged = dict(base_table)
        for name, options in value.items():
            if is_instance := is_component(options):
                name, options = serialise_component(slot, options, self.registry)
            if isinstance(options, dict) and isinstance(base_table.get(name), dict):
                options = base_table[name] | options if is_instance else merge_options(base_table[name], options)
            merged[name] = None if is_none(options) else options
        return merged


def _explain_absent_part(table: Table, edit: Edit, required_path: KeyPath) -> str | None:
    for depth in range(1, len(edit.path)):
        if edit.path[depth - 1] == "start_from" and isinstance(run := get_nested_value(table, edit.path[:depth]), Path):
            return f"start_from is the finished run {run}, whose settings cannot change. Set it to a recipe instead."
    if not _has_part(table, required_path):
        return f"has no effect, because another override removes {'.'.join(required_path)}. Remove one of the two."
    return None


def _has_part(table: Table, path: KeyPath) -> bool:
    """An option's value is not merged yet, so a part within it is absent only if the whole value is "none"."""
    if is_option_path(path[:-1]):
        return _has_part(table, path[:-1])
    value = get_nested_value(table, path)
    return not is_none(value) if is_option_path(path) else isinstance(value, dict)


def refuse_skipped_edits(skipped: Mapping[Edit, str]) -> None:
    errors = ErrorCollector()
    for edit, reason in skipped.items():
        if not edit.is_bound:
            errors.add(edit.key, reason)
    errors.raise_if_any()


def parse_overrides(overrides: Overrides) -> list[tuple[str, object]]:
    """`KEY=VALUE` strings, or a mapping from dotted keys to values, as pairs."""
    if isinstance(overrides, Mapping):
        return [(str(key), convert_to_builtin(value)) for key, value in overrides.items()]
    pairs: list[tuple[str, object]] = []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, _, value = (part.strip() for part in (text if isinstance(text, str) else "").partition("="))
        if not key or not value:
            raise FslError(f"{text!r} is not KEY=VALUE. Write, for example, --set sampler.ways=5.")
        try:
            pairs.append((key, parse_command_value(value)))
        except FslError as error:
            raise FslError(f"{key}: {error}") from error
    return pairs


def refuse_other_keys(overrides: Overrides, allowed: Sequence[str], advice: str) -> None:
    if isinstance(overrides, Iterator):  # this check would exhaust it, and no override would be applied
        raise FslError("overrides: expected a list or a mapping, not an iterator. Pass list(overrides).")
    errors = ErrorCollector()
    for key, _ in parse_overrides(overrides):
        if key.partition(".")[0] not in allowed:
            errors.add(key, advice)
    errors.raise_if_any()


def as_table(value: object, location: str, errors: ErrorCollector) -> Table:
    if value is not None and not isinstance(value, dict):
        errors.add(location, f"expected a table, as in [{location}], not {value!r}.")
    return value if isinstance(value, dict) else {}


def read_toml(path: Path) -> Table:
    try:
        text = path.read_text(encoding="utf-8-sig")
        table: Table = _attach_directory(tomllib.loads(text), path.parent)
    except UnicodeDecodeError as error:
        raise FslError(f"{path} is not valid TOML in UTF-8: {error}. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise FslError(f"{path} is not valid TOML: {explain_toml_error(error, text)}") from error
    return table


def _attach_directory(value: Any, directory: Path) -> Any:
    """Convert each string to a `FileText` that is relative to `directory`."""
    if isinstance(value, dict):
        return {key: _attach_directory(each, directory) for key, each in value.items()}
    if isinstance(value, list):
        return [_attach_directory(each, directory) for each in value]
    if isinstance(value, str):
        value = FileText(value)
        value.directory = directory
    return value

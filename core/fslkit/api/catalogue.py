"""What is installed: components and recipes. Listing them imports no component."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fslkit.base.errors import FslError, did_you_mean
from fslkit.registry.hooks import ComponentListing
from fslkit.registry.lookup import Registry

if TYPE_CHECKING:
    from fslkit.base.options import OptionInfo


class ComponentInfo(NamedTuple):
    slot: str
    name: str
    summary: str
    origin: str
    options: "list[OptionInfo] | None"
    """Filled in only when the component was imported."""


class Plugins(NamedTuple):
    components: list[ComponentInfo]
    faults: list[str]
    """One line for each defect of a plugin, and each name conflict."""


class RecipeInfo(NamedTuple):
    name: str
    summary: str
    path: Path


def plugins(name: str | None = None, *, check: bool = False) -> Plugins:
    """List the installed components, or those called `name` with their options. `check` imports each of them."""
    registry = Registry.discover()
    matches = [listing for listing in registry.listings if name in (None, listing.entry.name, listing.full_name)]
    if name is not None and not matches:
        hint = did_you_mean(name, {listing.entry.name for listing in registry.listings})
        raise FslError(" ".join([f"No installed component is called '{name}'.", hint, *registry.faults]))
    components, faults = [], [*registry.faults, *registry.list_conflicts()]
    for listing in matches:
        try:
            components.append(_describe_component(listing, with_options=check or name is not None))
        except FslError as error:
            if name is not None and len(matches) == 1:
                raise
            faults.append(f"In the plugin {listing.origin}, {error}")
    return Plugins(components, faults)


def _describe_component(listing: ComponentListing, with_options: bool) -> ComponentInfo:
    options = None
    if with_options:
        from fslkit.base.options import describe_options
        from fslkit.recipe.resolver import load_component_class

        options = describe_options(load_component_class(listing))
    origin = f"{listing.origin} {listing.version}"
    return ComponentInfo(listing.slot, listing.entry.name, listing.entry.summary, origin, options)


def recipes(*, studies: bool = False) -> list[RecipeInfo]:
    """List the recipes, or the studies, that run by name. A summary is the file's opening comment line."""
    descriptions, registry = [], Registry.discover()
    for name, path in (registry.index_studies() if studies else registry.index_recipes()).items():
        first_line = path.read_text(encoding="utf-8-sig").partition("\n")[0]
        descriptions.append(RecipeInfo(name, first_line.lstrip("# ") if first_line.startswith("#") else "", path))
    return descriptions

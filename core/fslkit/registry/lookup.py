"""Looks up components by slot and name."""

import copy
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from fslkit.base.errors import FslError, did_you_mean
from fslkit.registry import recipe_names
from fslkit.registry.hooks import ComponentListing as ComponentListing
from fslkit.registry.hooks import Entry
from fslkit.registry.loading import LoadedPlugins
from fslkit.registry.scripts import SCRIPT, get_component_class, get_component_name, is_component, script_objects


class Registry(LoadedPlugins):
    """The loaded plugins, with lookup by name."""

    recorded_versions: Mapping[str, str] = {}
    """By distribution, the versions that the run, study or model being opened was made with."""

    @classmethod
    def discover(cls) -> "Registry":
        """The installed plugins, and the plugins and components of the enclosing `using` blocks."""
        registry = cls()
        registry.add_installed_plugins()
        for script_object in script_objects.get():
            if is_component(script_object):
                registry.register_component(script_object)
            else:
                registry.add_script_plugin(script_object)
        return registry

    def register_component(self, component: object) -> ComponentListing:
        """The listing of a component's class, which is registered if no plugin lists it."""
        from fslkit.contracts.slots import CONTRACTS
        from fslkit.storage.code_digests import compute_code_digest

        component_class = get_component_class(component)
        class_name = component_class.__name__
        slot = next((slot for slot, contract in CONTRACTS.items() if issubclass(component_class, contract)), None)
        if slot is None:
            raise FslError(f"{class_name} fills no slot. Derive it from a slot's class, such as fslkit.Loss.")
        targets = (component_class, f"{component_class.__module__}:{component_class.__qualname__}")
        for listing in self.listings:
            if listing.entry.target in targets:
                return listing
        name = get_component_name(component_class)
        if name in (listing.entry.name for listing in self.list_slot(slot) if not listing.entry.overridable):
            raise FslError(f"another {slot} is already called '{name}'. Rename the class {class_name}.")
        entry = Entry(name, (component_class.__doc__ or "").strip().partition("\n")[0], component_class)
        self.listings.append(ComponentListing(slot, entry, SCRIPT, "0", True, compute_code_digest(component_class)))
        return self.listings[-1]

    def list_slot(self, slot: str) -> list[ComponentListing]:
        return [listing for listing in self.listings if listing.slot == slot]

    def list_script_listings(self) -> tuple[ComponentListing, ...]:
        """The listings of a script's own components."""
        return tuple(listing for listing in self.listings if listing.origin == SCRIPT)

    def with_script_listings(self, script_listings: Iterable[ComponentListing]) -> "Registry":
        registry = copy.copy(self)
        registry.listings = [*(listing for listing in self.listings if listing.origin != SCRIPT), *script_listings]
        return registry

    def with_recorded_versions(self, versions: Mapping[str, str]) -> "Registry":
        """A copy in which names resolve to the distributions in `versions`, and errors name the missing ones."""
        registry = copy.copy(self)
        registry.recorded_versions = versions
        return registry

    def find(self, slot: str, name: str) -> ComponentListing:
        """Look a component up by `name` or `distribution:name`."""
        matches = [listing for listing in self.list_slot(slot) if name in (listing.entry.name, listing.full_name)]
        recorded = [listing for listing in matches if listing.origin in self.recorded_versions]
        if self.recorded_versions and recorded != matches and (len(matches) > 1 or self._describe_missing_plugins()):
            matches = recorded
        if name in (listing.entry.name for listing in matches) and (matches[1:] or self._describe_missing_plugins()):
            matches = [listing for listing in matches if not listing.entry.overridable]
        if len(matches) > 1:
            raise FslError(recipe_names.describe_conflict(slot, name, [listing.full_name for listing in matches]))
        if not matches:
            names = {listing.entry.name for listing in self.list_slot(slot)}
            hints = self._describe_missing_plugins() or [did_you_mean(name, names)]
            raise FslError(" ".join([f"no installed {slot} is called '{name}'.", *hints, *self.faults]))
        return matches[0]

    def _describe_missing_plugins(self) -> list[str]:
        """How to install each distribution of `recorded_versions` that is missing."""
        hints = []
        for origin in sorted(self.recorded_versions.keys() - {"python", *(each.origin for each in self.listings)}):
            if origin == SCRIPT:
                hints.append("It was made with a script's own component: open it within `with fslkit.using(Class):`.")
            elif not any(metadata.distributions(name=origin)):
                requirement = shlex.quote(f"{origin}=={self.recorded_versions[origin]}")
                hints.append(f"It was made with a plugin that is not installed: pip install {requirement}")
        return hints

    def find_default_name(self, slot: str) -> str | None:
        """The name of the slot's default component, if exactly one entry has `default=True`."""
        defaults = [listing for listing in self.list_slot(slot) if listing.entry.default]
        if len(defaults) != 1:
            return None
        name = defaults[0].entry.name
        is_unique = sum(listing.entry.name == name for listing in self.list_slot(slot)) == 1
        return name if is_unique else defaults[0].full_name

    def list_conflicts(self) -> list[str]:
        """One message for each name that several plugins give a component, a recipe or a study."""
        full_names = defaultdict(list)
        for listing in (each for each in self.listings if not each.entry.overridable):
            full_names[listing.slot, listing.entry.name].append(listing.full_name)
        conflicts = [recipe_names.describe_conflict(*key, names) for key, names in full_names.items() if len(names) > 1]
        return conflicts + recipe_names.list_recipe_conflicts(self)

    def index_recipes(self) -> dict[str, Path]:
        return recipe_names.index_recipes(self)

    def index_studies(self) -> dict[str, Path]:
        return recipe_names.index_studies(self)

    def get_builtin_part(self, name: str) -> Path:
        return recipe_names.find_builtin_part(self, name)

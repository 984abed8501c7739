"""Loads and validates plugins: those of installed distributions, and those that a script passes to `using`."""

import inspect
import json
from importlib import metadata
from pathlib import Path

import pluggy

from fslkit.base.distributions import find_plugin_distributions
from fslkit.base.errors import FslError, did_you_mean
from fslkit.base.events import Observer
from fslkit.registry.hooks import (
    API_VERSION,
    SLOTS,
    ComponentListing,
    Entry,
    Hooks,
    create_observer,
    create_plugin_manager,
)
from fslkit.registry.scripts import SCRIPT

_HOOK_NAMES = [name for name in vars(Hooks) if name.startswith("fsl_")]


class LoadedPlugins:
    """The components, recipe directories and observers of the plugins added so far."""

    def __init__(self) -> None:
        self.listings: list[ComponentListing] = []
        self.recipe_directories: list[tuple[str, Path]] = []
        """Each with its distribution's name."""
        self.observers: list[tuple[str, Observer]] = []
        """Each with its plugin's name."""
        self.faults: list[str] = []
        """One message for each defect of a plugin."""

    def add_installed_plugins(self) -> None:
        """Load each entry point separately, so that a plugin that raises does not affect the others."""
        distributions, faults = find_plugin_distributions()
        self.faults += faults
        for origin, version, distribution in distributions:
            entry_points = {each.value: each for each in distribution.entry_points.select(group="fslkit")}
            for entry_point in entry_points.values():
                try:
                    self.add(entry_point.load(), origin, version, origin != "fslkit" and _is_editable(distribution))
                except (Exception, SystemExit) as error:
                    self.faults.append(f"The plugin {origin} failed to load: {error!r}. Update or uninstall it.")

    def add_script_plugin(self, plugin: object) -> None:
        """The script requested this plugin, so a fault raises `FslError`."""
        fault_count, name = len(self.faults), getattr(plugin, "__name__", type(plugin).__name__)
        try:
            self.add(plugin, SCRIPT, "0", editable=True, plugin_name=name)
        except pluggy.PluginValidationError as error:
            raise FslError(f"A hook of {name} has the wrong arguments. {str(error).splitlines()[-1]}") from error
        if new_faults := self.faults[fault_count:]:
            raise FslError(" ".join(new_faults))

    def add(self, plugin: object, origin: str, version: str, editable: bool = False, plugin_name: str = "") -> None:
        """Call the hooks of `plugin`, a module or an object, which belongs to the distribution `origin`."""
        plugin_name = plugin_name or origin
        if (required_api := getattr(plugin, "FSL_API", 1)) != API_VERSION:
            self.faults.append(
                f"The plugin {plugin_name} needs plugin API {required_api}, and this fslkit has {API_VERSION}. "
                "Upgrade the older of the two."
            )
            return
        manager = create_plugin_manager(plugin)
        marked_names = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
        declared_names = marked_names | {name for name in dir(plugin) if name.startswith("fsl_")}
        if reason := _explain_unusable_plugin(plugin, declared_names):
            self.faults.append(f"The plugin {plugin_name} {reason}")
            return
        for name in sorted(declared_names):
            if name in marked_names and name not in _HOOK_NAMES:
                hint = did_you_mean(name, _HOOK_NAMES)
                self.faults.append(f"The plugin {plugin_name} has no such hook as {name}. {hint}")
            elif name in _HOOK_NAMES and name not in marked_names:
                self.faults.append(
                    f"The plugin {plugin_name} defines {name}, but does not mark it with @fslkit.hookimpl."
                )
        listings = [
            ComponentListing(slot, _convert_entry(entry, slot), origin, version, editable)
            for slot in SLOTS
            for entries in getattr(manager.hook, f"fsl_{slot}")()
            for entry in ([entries] if isinstance(entries, Entry) else entries)
        ]
        self.recipe_directories += [(origin, Path(directory)) for directory in manager.hook.fsl_recipes()]
        self.listings += listings
        if "fsl_event" in marked_names:
            self.observers.append((plugin_name, create_observer(manager)))


def _explain_unusable_plugin(plugin: object, hook_names: set[str]) -> str | None:
    """Why no hook of `plugin` can be called, or None if one can."""
    if isinstance(plugin, type) and any(
        inspect.isfunction(method := inspect.getattr_static(plugin, name, None))
        and "self" in inspect.signature(method).parameters
        for name in hook_names
    ):
        return f"is the class {plugin.__name__}, whose hooks need an instance. Pass an instance of it, or a module."
    if hook_names:
        return None
    if isinstance(plugin, type) or inspect.isroutine(plugin):
        return (
            f"is the {'class' if isinstance(plugin, type) else 'function'} {plugin.__name__}, which has no hooks. "
            "Pass a module or an object with @fslkit.hookimpl functions, such as fsl_loss, that list the components."
        )
    return "has no hooks. Define a function such as fsl_loss, and mark it with @fslkit.hookimpl."


def _convert_entry(entry: Entry, slot: str) -> Entry:
    """A hook may return plain tuples."""
    if isinstance(entry, str):
        raise TypeError(f"fsl_{slot} must return a list of fslkit.Entry(name, summary, target)")
    return Entry(*entry)


def _is_editable(distribution: metadata.Distribution) -> bool:
    return bool(json.loads(distribution.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"))

"""The plugin hooks and their entries. A component's module is imported only when a recipe first uses it."""

import pkgutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import pluggy

from fslkit.base.errors import FslError
from fslkit.base.events import Event, Observer, subscribe_observer

API_VERSION = 1
"""A plugin may set `FSL_API` to the version that it was written for. Incremented only by a breaking change."""

hookspec = pluggy.HookspecMarker("fslkit")
hookimpl = pluggy.HookimplMarker("fslkit")

SLOTS = (
    "dataset",
    "pseudo_labeller",
    "sampler",
    "augmentation",
    "backbone",
    "adapter",
    "query_encoder",
    "classifier",
    "loss",
    "metric",
)


class Entry(NamedTuple):
    """One advertised component."""

    name: str
    summary: str
    target: str | type
    """Its class, as "module:Class". In a script, it may be the class itself."""
    default: bool = False
    """Fill the slot when a recipe names nothing. Only samplers and classifiers have a default."""
    overridable: bool = False
    """Leave `name` to another plugin or a script that also uses it. `distribution:name` still selects this entry."""


class ComponentListing(NamedTuple):
    """An entry, with its slot and the name and version of the distribution that provides it."""

    slot: str
    entry: Entry
    origin: str
    version: str
    editable: bool = False
    """Whether its code can change without a new version."""
    code_digest: str = ""
    """For a script's class, its digest at registration, since the globals that it reads may change later."""

    @property
    def full_name(self) -> str:
        return f"{self.origin}:{self.entry.name}"

    def load(self) -> type:
        target = self.entry.target
        try:
            component_class: type = pkgutil.resolve_name(target) if isinstance(target, str) else target
        except (Exception, SystemExit) as error:
            raise FslError(
                f"the {self.slot} '{self.entry.name}' failed to import ({error!r}). Reinstall or update {self.origin}."
            ) from error
        return component_class


class Hooks:
    """What a plugin may implement. Each hook named for a slot returns its entries."""

    @hookspec
    def fsl_dataset(self) -> Iterable[Entry] | None:
        """Named splits of images or feature vectors."""

    @hookspec
    def fsl_pseudo_labeller(self) -> Iterable[Entry] | None:
        """Features to labels, without seeing the true ones."""

    @hookspec
    def fsl_sampler(self) -> Iterable[Entry] | None:
        """Labels to episodes of indices."""

    @hookspec
    def fsl_augmentation(self) -> Iterable[Entry] | None:
        """A batch of images to a batch of images."""

    @hookspec
    def fsl_backbone(self) -> Iterable[Entry] | None:
        """Images to features."""

    @hookspec
    def fsl_adapter(self) -> Iterable[Entry] | None:
        """An episode's support to adapted weights."""

    @hookspec
    def fsl_query_encoder(self) -> Iterable[Entry] | None:
        """Queries and prototypes to new queries."""

    @hookspec
    def fsl_classifier(self) -> Iterable[Entry] | None:
        """Support and queries to logits."""

    @hookspec
    def fsl_loss(self) -> Iterable[Entry] | None:
        """A training step to a scalar."""

    @hookspec
    def fsl_metric(self) -> Iterable[Entry] | None:
        """Logits or embeddings to one more result."""

    @hookspec
    def fsl_recipes(self) -> Path | None:
        """A directory of recipes that users can run by name. Its `studies` subdirectory holds studies."""

    @hookspec
    def fsl_event(self, event: Event) -> None:
        """Receives each `fslkit.Event` that a command emits."""


def create_plugin_manager(plugin: object) -> pluggy.PluginManager:
    manager = pluggy.PluginManager("fslkit")
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    return manager


def create_observer(manager: pluggy.PluginManager) -> Observer:
    return lambda event: manager.hook.fsl_event(event=event)


def subscribe_plugin(plugin: object) -> AbstractContextManager[None]:
    """Send events to the `fsl_event` hook of `plugin` for the duration of the context."""
    return subscribe_observer(create_observer(create_plugin_manager(plugin)))

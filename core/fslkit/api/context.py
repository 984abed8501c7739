"""The context in which every command runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from fslkit.api.progress import display_progress
from fslkit.base.errors import translate_system_errors
from fslkit.base.events import subscribe_plugin_observers
from fslkit.base.float32 import use_exact_float32
from fslkit.registry.lookup import Registry
from fslkit.storage.cache.management import register_cache_user

AnyPath = str | PathLike[str]


@contextmanager
def enter_command(progress: bool) -> Iterator[Registry]:
    """Discover plugins, and set up error translation, the cache lock, progress, observers and exact float32."""
    registry = Registry.discover()
    with (
        translate_system_errors(),
        register_cache_user(),
        display_progress(progress),
        subscribe_plugin_observers(registry.observers),
        use_exact_float32(),
    ):
        yield registry

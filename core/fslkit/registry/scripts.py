"""Components and plugins that a script or notebook defines for itself."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

SCRIPT = "script"
"""Their `ComponentListing.origin`, instead of a distribution's name."""

script_objects: ContextVar[tuple[object, ...]] = ContextVar("script_objects", default=())


@contextmanager
def using(*objects: object) -> Iterator[None]:
    """Within the block, these component classes and plugins count as installed. `MyLoss` is called `my_loss`."""
    token = script_objects.set((*script_objects.get(), *objects))
    try:
        yield
    finally:
        script_objects.reset(token)


def is_component(value: object) -> bool:
    """Whether `value` is a component class or instance. Duck-typed, so that torch is not imported."""
    return hasattr(value, "start_round")


def get_component_class(component: Any) -> type:
    return component if isinstance(component, type) else type(component)


def get_component_name(component_class: type) -> str:
    """The class name in snake case."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", component_class.__name__).lower()

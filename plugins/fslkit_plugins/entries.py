"""Builds the entries of one slot's package."""

from fslkit import Entry

_OVERRIDABLE_NAMES = (
    "cosine",
    "distillation",
    "dn4",
    "joined",
    "l2_sp",
    "linear",
    "minibatch",
    "momentum_teacher",
    "nearest",
    "open_clip",
)
"""Names that were free in a release with the same plugin API, so that an installed plugin may already use them."""


def create_entries(package: str, *rows: tuple[str, str, str], default: str = "") -> list[Entry]:
    """Each row is a component's name, which is also its module's, its class's name and its summary."""
    return [
        Entry(name, summary, f"{package}.{name}:{class_name}", name == default, name in _OVERRIDABLE_NAMES)
        for name, class_name, summary in rows
    ]

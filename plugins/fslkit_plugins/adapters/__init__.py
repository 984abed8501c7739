"""The built-in adapters."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_adapter() -> list[Entry]:
    return create_entries(__name__, ("maml", "Maml", "Gradient steps on each episode's support, as in MAML and ANIL"))

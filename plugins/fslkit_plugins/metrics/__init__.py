"""The built-in metrics."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_metric() -> list[Entry]:
    return create_entries(__name__, ("top_k", "TopK", "The share of queries whose class is among the k best"))

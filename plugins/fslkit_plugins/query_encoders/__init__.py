"""The built-in query encoders."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_query_encoder() -> list[Entry]:
    return create_entries(
        __name__, ("attention_cnn", "AttentionCnn", "CDFS's attention over prototypes, then a 1-D CNN")
    )

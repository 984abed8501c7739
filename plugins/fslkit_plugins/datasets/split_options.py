"""Refuses the options of random class splits for data that names its own."""

from typing import Any

import attrs

from fslkit import Dataset, FslError, format_list


def check_split_options_unset(dataset: Dataset, source: str) -> None:
    """Raise if `test`, `validation` or `seed` differs from its default. `source` is what names the splits."""
    dataset_class: Any = type(dataset)
    fields = attrs.fields_dict(dataset_class)
    changed = [name for name in ("test", "validation", "seed") if getattr(dataset, name) != fields[name].default]
    if changed:
        raise FslError(
            f"{format_list(f'dataset.{name}' for name in changed)} would have no effect, since {source} names its own "
            "splits. Remove the option, or use data without splits."
        )

"""Writes components.md from the built-ins' own fields.

python docs/write_components.py
"""

import inspect
import json
from collections.abc import Iterable
from pathlib import Path

from fslkit.base.options import OptionInfo, describe_options
from fslkit.contracts.slots import CONTRACTS
from fslkit.registry.lookup import Registry

PAGE = Path(__file__).with_name("components.md")
HEADING = """<!-- Written by docs/write_components.py. Edit the components, not this page. -->
# Components

The built-ins and their options. `fsl plugins NAME` prints the same for any installed component."""


def _render_options_table(options: Iterable[OptionInfo]) -> str:
    rows = [
        f"| `{name}` | {'required' if default is None else f'`{json.dumps(default)}`'} | {type_description} | {doc} |"
        for name, type_description, default, doc in options
    ]
    return "\n".join(["| Option | Default | Takes | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def render() -> str:
    blocks, builtin_listings = [HEADING], [each for each in Registry.discover().listings if each.origin == "fslkit"]
    for slot, contract in CONTRACTS.items():
        common = describe_options(contract)
        blocks += [f"## `{slot}`", "Each has these options:" * bool(common), _render_options_table(common)]
        for listing in (each for each in builtin_listings if each.slot == slot):
            component_class = listing.load()
            description = inspect.cleandoc(component_class.__doc__ or f"{listing.entry.summary}.")
            blocks += [
                f"### `{listing.entry.name}`",
                description,
                _render_options_table(each for each in describe_options(component_class) if each not in common),
            ]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")

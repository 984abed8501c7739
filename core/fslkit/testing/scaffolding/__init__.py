"""Generates a plugin package from this directory's templates. It must not import torch."""

import keyword
import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import jinja2

from fslkit.base.distributions import get_version
from fslkit.base.errors import FslError, did_you_mean, translate_system_errors
from fslkit.registry.hooks import API_VERSION, SLOTS
from fslkit.registry.lookup import Registry
from fslkit.storage.files import replace_atomically
from fslkit.storage.ownership import lock_output


class NewPlugin(NamedTuple):
    folder: Path
    source: Path
    """The component's file."""
    recipe: str
    """The name of its demo recipe, for `fsl run` once it is installed."""


def new_plugin(name: str, slot: str, parent: str | PathLike[str] = ".") -> NewPlugin:
    """Write the package `name` in `parent`. The component's name is `name` without the prefix `fsl-plugin-`."""
    if slot not in SLOTS:
        raise FslError(f"There is no slot '{slot}'. {did_you_mean(slot, SLOTS)}")
    component = re.sub(r"[-_.]+", "_", name.lower()).removeprefix("fsl_plugin_")
    if not re.fullmatch(r"[a-z][a-z0-9_]*(?<!_)", component) or component in ("none", "recipes", "fsl_plugin"):
        raise FslError(
            f"'{name}' cannot name a plugin. Use a letter, then letters, digits and hyphens: fsl-plugin-xyz."
        )
    package = f"fsl_plugin_{component}"
    output_directory = Path(parent).expanduser() / package.replace("_", "-")
    if output_directory.exists() or output_directory.is_symlink():
        raise FslError(f"{output_directory} already exists. Choose another name, or move that directory.")
    for listing in Registry.discover().listings:
        if (listing.slot, listing.entry.name) == (slot, component) and listing.origin != output_directory.name:
            raise FslError(f"{listing.origin} already has a {slot} called '{component}'. Choose another name.")
    module, class_name = (_escape_reserved_name(each) for each in (component, component.title().replace("_", "")))
    output_paths = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        "hooks.py": f"{package}/__init__.py",
        f"slots/{slot}.py": f"{package}/{module}.py",
        "recipe.toml": f"{package}/recipes/{component}_demo.toml",
        "test.py": f"tests/test_{component}.py",
    }
    names = {
        "distribution": output_directory.name,
        "package": package,
        "module": module,
        "name": component,
    }
    variables = {**names, "class_name": class_name, "slot": slot, "api": API_VERSION, "version": get_version("fslkit")}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), keep_trailing_newline=True, trim_blocks=True
    )
    with translate_system_errors():
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            lock_output(output_directory, "the plugin's name"),
            replace_atomically(output_directory) as temporary_directory,
        ):
            for template, path in output_paths.items():
                (temporary_directory / path).parent.mkdir(parents=True, exist_ok=True)
                content = templates.get_template(f"{template}.jinja").render(variables)
                (temporary_directory / path).write_text(content, "utf-8")
    return NewPlugin(output_directory, output_directory / package / f"{module}.py", f"{component}_demo")


def _escape_reserved_name(name: str) -> str:
    """Append `_` to a keyword, or to a name that a template imports."""
    return name + "_" * (keyword.iskeyword(name) or name in ("Tensor", "Path"))

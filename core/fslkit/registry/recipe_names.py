"""Names the recipe and study files that plugins ship."""

from collections.abc import Iterable
from pathlib import Path

from fslkit.base.errors import FslError, format_list
from fslkit.registry.loading import LoadedPlugins


def index_recipes(plugins: LoadedPlugins) -> dict[str, Path]:
    return _index_files(plugins, "*.toml")


def index_studies(plugins: LoadedPlugins) -> dict[str, Path]:
    return _index_files(plugins, "studies/*.toml")


def find_builtin_part(plugins: LoadedPlugins, name: str) -> Path:
    """The path of the built-in `parts/NAME.toml`."""
    if (directory := dict(plugins.recipe_directories).get("fslkit")) is None:
        raise FslError(" ".join(["fslkit's built-in plugin is not installed. Reinstall fslkit.", *plugins.faults]))
    return directory / "parts" / f"{name}.toml"


def list_recipe_conflicts(plugins: LoadedPlugins) -> list[str]:
    """One message for each name that several plugins give a recipe or a study."""
    qualified_names = [name for name in (*index_recipes(plugins), *index_studies(plugins)) if ":" in name]
    names = dict.fromkeys(name.partition(":")[2] for name in qualified_names)
    return [describe_conflict("recipe", name, find_qualified_names(name, qualified_names)) for name in names]


def find_qualified_names(name: str, candidates: Iterable[str]) -> list[str]:
    """Those of `candidates` that are `name` as `distribution:name`."""
    return [candidate for candidate in candidates if candidate.endswith(f":{name}")]


def describe_conflict(category: str, name: str, qualified_names: list[str]) -> str:
    return f"Several plugins offer a {category} called '{name}'. Name one of: {format_list(qualified_names)}."


def _index_files(plugins: LoadedPlugins, pattern: str) -> dict[str, Path]:
    """By file stem or, where plugins share a stem, by `distribution:stem`."""
    files = [(origin, path) for origin, root in plugins.recipe_directories for path in sorted(root.glob(pattern))]
    stems = [path.stem for _, path in files]
    return {path.stem if stems.count(path.stem) == 1 else f"{origin}:{path.stem}": path for origin, path in files}

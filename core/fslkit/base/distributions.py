"""Reads the metadata of installed distributions, in spite of malformed files and the remains of failed upgrades."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from fslkit.base.errors import FslError

_PARSE_ERRORS = (OSError, TypeError, ValueError, AssertionError)
"""What `importlib.metadata` raises for a malformed file, depending on the Python version."""


class InstalledDistribution(NamedTuple):
    name: str
    version: str
    distribution: metadata.Distribution


def find_plugin_distributions() -> tuple[list[InstalledDistribution], list[str]]:
    """Each distribution that has entry points in the group `fslkit`, once, and a message for each unusable one."""
    plugins, errors, backups = dict[str, InstalledDistribution](), list[str](), dict[str, Path]()
    for distribution in metadata.distributions():
        try:
            if not distribution.entry_points.select(group="fslkit"):
                continue
        except _PARSE_ERRORS:
            errors.append(_describe_malformed_file(distribution, "entry_points.txt"))
            continue
        installed = _read_identity(distribution)
        if installed is None:
            errors.append(_describe_malformed_file(distribution, "METADATA"))
        elif (directory := _get_directory(distribution)).name.startswith(("~", "-")):  # how pip renames its backups
            backups[_normalise_name(installed.name)] = directory
        else:
            plugins.setdefault(_normalise_name(installed.name), _find_distribution(installed.name) or installed)
    errors += [
        f"{directory} remains from a failed upgrade of the plugin {name}. Delete that directory, and reinstall {name}."
        for name, directory in backups.items()
        if name not in plugins
    ]
    return list(plugins.values()), list(dict.fromkeys(errors))


def get_version(name: str) -> str:
    """The version of an installed distribution."""
    if (installed := _find_distribution(name)) is None:
        raise FslError(f"The package {name} has no readable metadata. Run: pip install --force-reinstall {name}")
    return installed.version


@contextmanager
def translate_metadata_errors() -> Iterator[None]:
    """Name the malformed `entry_points.txt` behind an error: torch and numba parse every package's, unguarded."""
    try:
        yield
    except _PARSE_ERRORS as error:
        import traceback

        modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
        if metadata.__name__ in modules and (errors := find_plugin_distributions()[1]):
            raise FslError(" ".join(errors)) from error
        raise


def _find_distribution(name: str) -> InstalledDistribution | None:
    """The first on `sys.path` with readable metadata. A failed upgrade can leave an empty directory before it."""
    return next(filter(None, map(_read_identity, metadata.distributions(name=name))), None)


def _read_identity(distribution: metadata.Distribution) -> InstalledDistribution | None:
    try:
        fields = distribution.metadata
    except _PARSE_ERRORS:
        return None
    if not fields or "Name" not in fields or "Version" not in fields:
        return None
    return InstalledDistribution(fields["Name"], fields["Version"], distribution)


def _get_directory(distribution: metadata.Distribution) -> Path:
    """Its `.dist-info` directory, for which `importlib.metadata` has no public accessor."""
    return Path(str(getattr(distribution, "_path", None) or distribution.locate_file("")))


def _describe_malformed_file(distribution: metadata.Distribution, file_name: str) -> str:
    return (
        f"The file {file_name} in {_get_directory(distribution)} is missing or malformed. "
        "Reinstall that package, or delete that directory."
    )


def _normalise_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()

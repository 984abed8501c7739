"""Finds the directory of a recipe's run: an existing one to resume, or a new one."""

import glob
from contextlib import suppress
from os import PathLike
from pathlib import Path

from fslkit.base.errors import FslError
from fslkit.recipe.migration import migrate_recipe
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.tables import Table
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import Run, find_released_runs, index_runs_by_key
from fslkit.runs.experiment import Experiment


def locate_run(
    table: Table, name: str, output_directory: str | PathLike[str] | None, registry: Registry
) -> tuple[Experiment, Run]:
    """The experiment and its run. Unless `table` sets `data_version`, an existing run keeps its own."""
    if output_directory:
        run = Run(output_directory)
        with suppress(FslError, OSError, KeyError):  # `Run.claim` reports a damaged run
            table = {"data_version": run.migrate_recipe(run.recipe)["data_version"], **table}
        return Experiment(resolve_recipe(table, registry), registry), run
    directories = list(Path("runs").glob(f"{glob.escape(name)}-*"))
    if released := find_released_runs(directories):
        recipe = resolve_recipe(migrate_recipe(table, 1), registry)
        if matching := [each for each in released if Run(each).read_current_recipe(registry) == recipe.to_table()]:
            experiment = Experiment(recipe, registry)
            if (directory := index_runs_by_key(matching, registry).get(experiment.compute_key())) and Run(
                directory
            ).has_progress():
                return experiment, Run(directory)
    experiment = Experiment(resolve_recipe(table, registry), registry)
    if not (directory := Path("runs", f"{name}-{experiment.get_directory_key()[:8]}")).exists():
        directory = index_runs_by_key(directories, registry).get(experiment.compute_key(), directory)
    return experiment, Run(directory)

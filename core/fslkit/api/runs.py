"""The commands, as Python functions. Overrides are `KEY=VALUE` strings, or a mapping from dotted keys."""

from os import fspath
from pathlib import Path

from fslkit.api.context import AnyPath, enter_command
from fslkit.base.devices import choose_device
from fslkit.base.errors import ErrorCollector, require_extra
from fslkit.base.events import emit_notice
from fslkit.base.results import Result
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.schema import Recipe
from fslkit.recipe.tables import Overrides, Table, TableReader, parse_overrides
from fslkit.recipe.unused_options import refuse_unused_overrides
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import Run
from fslkit.runs.execution import execute_run
from fslkit.runs.experiment import Experiment
from fslkit.runs.location import locate_run
from fslkit.runs.preflight import check_components
from fslkit.runs.rescoring import rescore_run
from fslkit.runs.tensorboard import log_to_tensorboard


def run(
    recipe: AnyPath,
    overrides: Overrides = (),
    *,
    out: AnyPath | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    progress: bool = True,
) -> Run:
    """Train and score a recipe, given by path or by name. Called again, it resumes.

    Without `out`, the run's directory is under `runs/` and is named for the recipe, its settings and its data.
    """
    with enter_command(progress) as registry:
        torch_device = choose_device(device)
        if tensorboard:
            require_extra("tensorboard")
        experiment, target_run = locate_run(_read_table(recipe, overrides, registry), Path(recipe).stem, out, registry)
        with log_to_tensorboard(target_run.folder, tensorboard):
            return execute_run(experiment, target_run, torch_device).with_registry(registry)


def check(recipe: AnyPath, overrides: Overrides = (), *, progress: bool = True) -> Recipe:
    """Run the checks that `run` runs before it trains, and return the resolved recipe. Downloads nothing."""
    with enter_command(progress) as registry:
        resolved = resolve_recipe(_read_table(recipe, overrides, registry), registry)
        stages = [resolved]
        while isinstance(start := stages[-1].start_from, Recipe):
            stages.append(start)
        if all(stage.dataset.create().is_local() for stage in stages):
            Experiment(resolved, registry)
        else:
            errors = ErrorCollector()
            for stage in stages:
                check_components(stage, errors)
            errors.raise_if_any()
            emit_notice("The data has not been downloaded, so the checks that need it were not made.")
        return resolved


def evaluate(
    run: Run | AnyPath, overrides: Overrides = (), *, device: str = "auto", progress: bool = True
) -> list[Result]:
    """Score a finished run, on other data, episodes or classifiers if the overrides say so."""
    with enter_command(progress) as registry:
        return rescore_run(run if isinstance(run, Run) else Run(run), overrides, registry, choose_device(device))


def _read_table(recipe: AnyPath, overrides: Overrides, registry: Registry) -> Table:
    reader = TableReader(registry)
    table = reader.override(reader.read(reader.find(fspath(recipe))), overrides)
    refuse_unused_overrides(parse_overrides(overrides), [resolve_recipe(table, registry)])
    return table

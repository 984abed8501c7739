"""The Python functions behind `fsl ablate` and `fsl report`."""

from collections.abc import Sequence
from functools import partial
from os import fspath
from pathlib import Path
from typing import Literal

import attrs

from fslkit.api.context import AnyPath, enter_command
from fslkit.base.devices import choose_device
from fslkit.base.errors import FslError, require_extra
from fslkit.evaluation.splits import Splits
from fslkit.executors.processes import run_jobs_in_processes, run_jobs_sequentially
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.schema import Recipe
from fslkit.recipe.tables import Overrides, TableReader
from fslkit.registry.lookup import Registry
from fslkit.reports.page import write_report
from fslkit.reports.sources import read_sources
from fslkit.storage.ownership import remove_output_file, write_output_text
from fslkit.studies.design import Design, Variations, read_design
from fslkit.studies.directory import Study
from fslkit.studies.execution import Runner, execute_study
from fslkit.studies.location import locate_study

DesignKind = Literal["grid", "one_at_a_time"]


def ablate(
    source: AnyPath,
    vary: Variations = (),
    overrides: Overrides = (),
    *,
    seeds: int | None = None,
    design: DesignKind | None = None,
    baseline: str | None = None,
    pick: bool | None = None,
    out: AnyPath | None = None,
    jobs: int = 1,
    ray: str | None = None,
    cpus: int = 1,
    gpus: float | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    progress: bool = True,
) -> Study:
    """Run the arms of a study file, or the variations of a recipe, and compare them.

    A failed arm does not raise an exception: it is listed in `summary.failures`. `seeds`, `design`, `baseline` and
    `pick` default to the values in the study file.
    """
    with enter_command(progress) as registry:
        splits_cache: dict[str, Splits] = {}
        runner = _create_runner(jobs, ray, cpus, gpus, device, splits_cache)
        if tensorboard:
            require_extra("tensorboard")
        study_design = _read_design(
            source, vary, overrides, registry, seeds=seeds, design=design, baseline=baseline, pick=pick
        )
        study_design, plan, study = locate_study(study_design, out, registry, splits_cache)
        with study.claim(plan, registry) as run_directories:
            summary = execute_study(plan, study, run_directories, runner, tensorboard)
            if summary.best is None:
                remove_output_file(study.folder / "best.toml")
            else:
                best_recipe = _build_test_recipe(study_design, summary.best, registry)
                write_output_text(study.folder / "best.toml", best_recipe.to_toml(), "--out")
            write_report(
                summary, study.folder, study.folder / "report.html", registry, choose_device(device), splits_cache
            )
        return study


def check_study(
    source: AnyPath,
    vary: Variations = (),
    overrides: Overrides = (),
    *,
    seeds: int | None = None,
    design: DesignKind | None = None,
    baseline: str | None = None,
    pick: bool | None = None,
    out: AnyPath | None = None,
    jobs: int = 1,
    ray: str | None = None,
    cpus: int = 1,
    gpus: float | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    progress: bool = True,
) -> dict[str, Recipe]:
    """Validate the arguments as `ablate` does, without running anything. Return each arm's recipe by name."""
    with enter_command(progress) as registry:
        _create_runner(jobs, ray, cpus, gpus, device, {})
        if tensorboard:
            require_extra("tensorboard")
        study_design = _read_design(
            source, vary, overrides, registry, seeds=seeds, design=design, baseline=baseline, pick=pick
        )
        _, plan, study = locate_study(study_design, out, registry, {})
        study.check_target(plan, registry)
        return {name: arm.trials[0].recipe for name, arm in plan.arms.items()}


def report(
    *directories: AnyPath,
    out: AnyPath | None = None,
    arms: Sequence[str] = (),
    device: str = "auto",
    progress: bool = True,
) -> Path:
    """Write a self-contained HTML report for one study directory or several run directories, and return its path.

    `arms` names the arms whose embeddings, confusions and neighbours are shown.
    """
    with enter_command(progress) as registry:
        paths = [Path(directory).expanduser() for directory in directories]
        summary, study_directory = read_sources(paths, registry)
        output_path = Path(out).expanduser() if out else (paths[0] if len(paths) == 1 else Path()) / "report.html"
        if study_directory is not None and output_path == study_directory / "report.html":
            Study(study_directory).adopt_released_outputs()
        write_report(summary, study_directory, output_path, registry, choose_device(device), {}, arms)
        return output_path


def _read_design(
    source: AnyPath, vary: Variations, overrides: Overrides, registry: Registry, **settings: object
) -> Design:
    explicit_settings = {key: value for key, value in settings.items() if value is not None}
    return read_design(fspath(source), vary, overrides, explicit_settings, TableReader(registry))


def _build_test_recipe(design: Design, arm: str, registry: Registry) -> Recipe:
    """Return the recipe of `arm` for the test split, without the overrides that `pick` added.

    The validation classes stay held out if the recipe selects a checkpoint on them.
    """
    reader = TableReader(registry)
    table = attrs.evolve(design, settings=attrs.evolve(design.settings, pick=False)).build_table(arm, reader)
    validation_overrides = (
        {"dataset.train_on_validation": False} if resolve_recipe(table, registry).train.validate_every else {}
    )
    return resolve_recipe(reader.override(table, {"evaluate.split": "test", **validation_overrides}), registry)


def _create_runner(
    jobs: int, ray: str | None, cpus: int, gpus: float | None, device: str, splits_cache: dict[str, Splits]
) -> Runner:
    if min(jobs, cpus) < 1 or (gpus is not None and not 0 <= gpus <= 1):
        raise FslError("--jobs and --cpus must be at least 1, and --gpus from 0 to 1.")
    if ray is None:
        if cpus != 1 or gpus is not None:
            raise FslError("--cpus and --gpus apply only to a Ray cluster. Add --ray ADDRESS, or use --jobs instead.")
        choose_device(device)
        return (
            partial(run_jobs_sequentially, device=device, splits_cache=splits_cache)
            if jobs == 1
            else partial(run_jobs_in_processes, device=device, process_count=jobs)
        )
    if jobs != 1:
        raise FslError("--jobs does not apply with --ray. Remove it, and set each run's --cpus and --gpus.")
    if device != "auto":
        raise FslError("--device does not apply with --ray. Remove it, and set --gpus (0 selects the CPU).")
    require_extra("ray")
    from fslkit.executors.ray import run_jobs_on_ray

    return partial(run_jobs_on_ray, address=ray, cpus=cpus, gpus=gpus)

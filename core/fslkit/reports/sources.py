"""Reads a study directory, or several run directories, as one `Summary`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from fslkit.base.devices import get_library_versions
from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError
from fslkit.evaluation.scores import Scores
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import Run
from fslkit.studies.comparison import ArmScores, compare_arms
from fslkit.studies.directory import Study
from fslkit.studies.summary import Arm, Summary


def read_sources(directories: Sequence[Path], registry: Registry) -> tuple[Summary, Path | None]:
    """Return the summary of `directories`, and the study directory, or None if they are run directories."""
    if not directories:
        raise FslError("Pass a study directory, or one or more run directories.")
    if study_directories := [directory for directory in directories if Study(directory).exists]:
        if len(directories) > 1:
            raise FslError(
                f"{study_directories[0]} is a study, which needs its own report. Pass it alone, or pass only runs."
            )
        return Study(study_directories[0]).summary, study_directories[0]
    groups: dict[str, dict[int, Run]] = {}
    for run in map(Run, directories):
        metadata, recipe = run.metadata, run.read_current_recipe(registry)
        unseeded_recipe = tomli_w.dumps({**recipe, "seed": 0})
        arm_key = compute_digest(unseeded_recipe, metadata["data"], _get_code_key(metadata), run.finished)
        runs_by_seed = groups.setdefault(arm_key, {})
        runs_by_seed.setdefault(recipe["seed"], run)  # a repeated seed is not an independent sample
    names = [next(iter(runs_by_seed.values())).folder.resolve().name for runs_by_seed in groups.values()]
    arms = [
        _load_arm_scores(
            name if names.count(name) == 1 else f"{name} ({index + 1})", dict(sorted(runs_by_seed.items())), registry
        )
        for index, (name, runs_by_seed) in enumerate(zip(names, groups.values(), strict=True))
    ]
    return compare_arms(names[0] if len(arms) == 1 else f"{len(directories)} runs", arms, arms[0].arm.name), None


def _get_code_key(metadata: dict[str, Any]) -> object:
    """Return a value that is equal for runs with the same plugin code and option files.

    Format 1 recorded only the plugins' versions.
    """
    plugins = {name: version for name, version in metadata["versions"].items() if name not in get_library_versions()}
    return metadata.get("inputs", plugins)


def _load_arm_scores(name: str, runs: dict[int, Run], registry: Registry) -> ArmScores:
    first_run = next(iter(runs.values()))
    failure = None if first_run.finished else "The run has not finished. Run its command again to resume it."
    directories = [str(run.folder) for run in runs.values()]
    arm = Arm(name=name, recipe=first_run.read_current_recipe(registry), runs=directories, failure=failure)
    scored_runs = runs if first_run.finished and first_run.results else {}
    return ArmScores(
        arm, {seed: Scores.load(run.scores_file) for seed, run in scored_runs.items()}, first_run.metadata["seeded"]
    )

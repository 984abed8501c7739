"""Finds the directory of a design's study: an existing one to extend, or a new one."""

import glob
from contextlib import suppress
from os import PathLike
from pathlib import Path

import attrs

from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError
from fslkit.evaluation.splits import Splits
from fslkit.recipe.migration import migrate_recipe
from fslkit.registry.lookup import Registry
from fslkit.studies.design import Design
from fslkit.studies.directory import Study
from fslkit.studies.planning import Plan, plan_study


def locate_study(
    design: Design, output_directory: str | PathLike[str] | None, registry: Registry, splits_cache: dict[str, Splits]
) -> tuple[Design, Plan, Study]:
    """Return the effective design, its plan and its study. A study of format 1 keeps its `data_version`."""
    migrated = attrs.evolve(design, recipe=migrate_recipe(design.recipe, 1))
    if output_directory:
        design = migrated if (study := Study(output_directory)).has_released_runs() else design
        return design, plan_study(design, registry, splits_cache), study
    if any(Study(path).has_released_runs() for path in Path("studies").glob(f"{glob.escape(design.title)}-*")):
        with suppress(FslError):  # planning it again below reports the error
            plan = plan_study(migrated, registry, splits_cache)
            if (study := _get_default_study(design, plan)).has_released_runs():
                return migrated, plan, study
    plan = plan_study(design, registry, splits_cache)
    return design, plan, _get_default_study(design, plan)


def _get_default_study(design: Design, plan: Plan) -> Study:
    varied_keys = sorted({key for changes in design.arms.values() for key, _ in changes})
    key = compute_digest(design.recipe, varied_keys, design.settings.pick, plan.arms[plan.baseline].trials[0].data_key)
    return Study(Path("studies", f"{plan.title}-{key[:8]}"))

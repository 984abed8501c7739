"""Builds the HTML report of a study or of several runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fslkit.base.errors import FslError, did_you_mean, translate_system_errors
from fslkit.base.events import emit_notice, track_progress
from fslkit.data.items import Vectors
from fslkit.evaluation.splits import Splits
from fslkit.recipe.resolver import deserialise_recipe
from fslkit.registry.lookup import Registry
from fslkit.reports.charts import draw_scatter_chart, get_colour
from fslkit.reports.curves import build_curves
from fslkit.reports.inspection import Inspection
from fslkit.reports.templates import check_page_target, write_html
from fslkit.reports.thumbnails import encode_thumbnail
from fslkit.runs.directory import Run
from fslkit.runs.rescoring import restore_run
from fslkit.runs.stored import StoredModel
from fslkit.studies.design import format_value
from fslkit.studies.summary import Arm, Summary

_MAX_INSPECTED_ARMS = 6


def write_report(
    summary: Summary,
    study_directory: Path | None,
    output_path: Path,
    registry: Registry,
    device: torch.device,
    splits_cache: dict[str, Splits],
    inspected_names: Sequence[str] = (),
) -> None:
    """Write the report of `summary`. `study_directory` is None if it compares runs outside a study.

    `inspected_names` are the arms whose models are loaded and analysed. They default to a study's baseline and best
    arms, or to the first runs.
    """
    check_page_target(output_path)
    runs = {arm.name: _open_runs(arm, study_directory) for arm in summary.arms}
    colours = {arm.name: get_colour(index) for index, arm in enumerate(summary.arms)}
    owners = {run: name for name in reversed(runs) for run in runs[name]}  # a shared run belongs to its first arm
    for name in inspected_names:
        if name not in runs:
            raise FslError(f"No arm is named '{name}'. {did_you_mean(name, runs)}")
    default_names = [name for name in runs if study_directory is None or name in (summary.baseline, summary.best)]
    arms = map(summary.get_arm, inspected_names or default_names[:_MAX_INSPECTED_ARMS])
    inspected_arms = [arm for arm in arms if runs[arm.name] and arm.failure is None]
    write_html(
        output_path,
        "page.html",
        get_colour=get_colour,
        format_value=format_value,
        summary=summary,
        baseline=summary.get_arm(summary.baseline),
        colours=colours,
        legend_names=[name for name in colours if name in owners.values()],
        curves=build_curves([(colours[name], run) for run, name in reversed(owners.items())]),
        inspections=[
            _inspect_arm(arm, runs[arm.name][0], registry, device, splits_cache)
            for arm in track_progress(inspected_arms, "Reporting", len(inspected_arms))
        ],
        metadata=next((run.metadata for run in runs[summary.baseline]), None),
    )


def _open_runs(arm: Arm, study_directory: Path | None) -> list[Run]:
    directories = (Path(study_directory or "", path) for path in arm.runs)
    return [Run(directory) for directory in directories if (directory / "run.json").exists()]


def _inspect_arm(
    arm: Arm, run: Run, registry: Registry, device: torch.device, splits_cache: dict[str, Splits]
) -> dict[str, Any]:
    """Return the template values of the sections that need the model and its data, or an `error` message."""
    try:
        with translate_system_errors():
            registry = registry.with_recorded_versions(run.metadata["versions"])
            table = {key: value for key, value in arm.recipe.items() if key != "start_from"}
            recipe = deserialise_recipe(table, registry)
            if not recipe.dataset.create().is_local():
                raise FslError("The data set has not been downloaded.")
            stored = StoredModel.read(run, registry)
            if stored.load_splits(recipe, splits_cache).fingerprint != run.metadata["splits"]:
                raise FslError("The data has changed since the run.")
            inspection = Inspection(restore_run(stored, recipe, device, splits_cache), recipe, registry)
            return {"arm": arm, "error": None, **_build_inspection_sections(inspection)}
    except FslError as error:
        emit_notice(f"The report omits the model analysis of '{arm.name}': {error}")
        return {"arm": arm, "error": str(error)}


def _build_inspection_sections(inspection: Inspection) -> dict[str, Any]:
    pixels = None if isinstance(inspection.split.items, Vectors) else inspection.loader.pixels
    points, labels = inspection.compute_embedding_map()
    map_labels, groups = np.unique(labels, return_inverse=True) if labels is not None else ((), None)
    return {
        "split_name": inspection.split_name,
        "class_names": inspection.split.class_names,
        "labels": inspection.labels if labels is not None else None,
        "get_thumbnail": None if pixels is None else lambda row: encode_thumbnail(pixels[row].cpu().numpy()),
        "map_image": draw_scatter_chart(points, groups),
        "map_labels": list(map_labels),
        "confusions": inspection.find_confusions(),
        "neighbours": inspection.rank_neighbours(),
    }

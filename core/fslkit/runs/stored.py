"""Reads and writes the trained model in a run's directory."""

from collections.abc import Iterable
from pathlib import Path

import attrs
import torch

from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.base.options import RunReference
from fslkit.evaluation.seen_images import SeenImages
from fslkit.evaluation.splits import ClassesBySplit, Splits
from fslkit.model.data_sizes import DataSizes
from fslkit.model.fitting import build_scoring_model
from fslkit.model.network import Model
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.schema import Precision, Recipe
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import Run
from fslkit.storage.tensors import Tensors, load_tensors, save_tensors


@attrs.frozen(eq=False)
class StoredModel:
    recipe: Recipe
    weights: Tensors
    seen_images: SeenImages
    """The images seen by this run, by its `start_from`, and by the runs in its options."""
    sizes: DataSizes
    classes: ClassesBySplit | None
    """The classes of each split, if they were assigned at random."""

    @classmethod
    def read(cls, run: Run, registry: Registry) -> "StoredModel":
        if run.metadata and not run.weights_file.exists():
            raise FslError(f"The run in {run.folder} has no weights yet. Run its command again to finish it.")
        registry = registry.with_recorded_versions(run.metadata["versions"])
        table = run.migrate_recipe(TableReader(registry).read(run.recipe_file, follow_start=False))
        groups, metadata = load_tensors(run.weights_file, require_checksum=run.metadata["format"] > 1)
        exposure = SeenImages.deserialise(groups["data"], metadata)
        recipe = resolve_recipe(table, registry)
        if run.metadata.get("code", recipe.list_code_digests()) != recipe.list_code_digests():
            emit_notice(
                f"A component's code has changed since the run in {run.folder}. This uses the code as it is now."
            )
        elif changed := run.find_changed_inputs(recipe):
            emit_notice(f"Changed since the run in {run.folder}, and used as it is now: {format_list(changed)}.")
        sizes = DataSizes.from_json(run.metadata["sizes"])
        return cls(recipe, groups.get("model", {}), exposure, sizes, run.metadata.get("classes"))

    def load_splits(self, recipe: Recipe, loaded: dict[str, Splits]) -> Splits:
        """The data of `recipe`. If its data set differs from the run's only in paths, it keeps the run's classes."""
        is_same_dataset = _get_non_path_options(recipe) == _get_non_path_options(self.recipe)
        return Splits.load_cached(recipe, loaded, self.classes if is_same_dataset else None)

    def build_model(self, device: torch.device, precision: Precision | None = None) -> Model:
        recipe = attrs.evolve(self.recipe, precision=precision or self.recipe.precision)
        return Model.restore(recipe, self.sizes, device, self.weights)

    def build_scoring_model(self, device: torch.device) -> Model:
        """The model with the heads that its recipe is scored with."""
        recipe = self.recipe
        return build_scoring_model(
            self.build_model(device), recipe, lambda: self.load_splits(recipe, {}).get_final_split(recipe)
        )


def read_seen_images(references: Iterable[tuple[str, RunReference]], registry: Registry) -> SeenImages:
    """The images seen by the runs of `Recipe.list_referenced_runs`. Raises `FslError` unless all have finished."""
    seen_images, errors = SeenImages(), ErrorCollector()
    for directory, location in {run.folder: location for location, run in references}.items():
        with errors.at(location):
            (run := Run(directory)).check_finished()
            seen_images += StoredModel.read(run, registry).seen_images
    errors.raise_if_any()
    return seen_images


def store_model(run: Run, model: Model, exposure: SeenImages) -> None:
    tensors, metadata = exposure.serialise()
    save_tensors(run.weights_file, {"model": model.collect_weights(), "data": tensors}, metadata)


def _get_non_path_options(recipe: Recipe) -> dict[str, object]:
    options = {key: value for key, value in recipe.dataset.options.items() if not isinstance(value, Path | None)}
    return {"name": recipe.dataset.name, **options}

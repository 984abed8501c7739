"""Opens a finished run to score other data, episodes or classifiers. The run's directory is only read."""

from contextlib import suppress
from typing import NamedTuple

import attrs
import torch

from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.base.options import RunReference
from fslkit.base.results import Result
from fslkit.data.split import Split
from fslkit.evaluation.evaluator import Evaluator
from fslkit.evaluation.protocol import EvaluationProtocol
from fslkit.evaluation.seen_images import SeenImages
from fslkit.evaluation.splits import Splits
from fslkit.model.fitting import build_scoring_model
from fslkit.model.network import Model
from fslkit.recipe.resolver import deserialise_recipe, resolve_recipe
from fslkit.recipe.schema import HEADS, Recipe, get_default_data_version
from fslkit.recipe.tables import Overrides, TableReader, flatten_table, parse_overrides, refuse_other_keys
from fslkit.recipe.unused_options import refuse_unused_overrides
from fslkit.registry.lookup import Registry
from fslkit.runs import preflight
from fslkit.runs.directory import Run
from fslkit.runs.execution import calibrate_seen_class_bias
from fslkit.runs.stored import StoredModel, read_seen_images

_OVERRIDABLE_KEYS = ("dataset", "evaluate", "classifier", "query_encoder", "precision")


class RestoredRun(NamedTuple):
    model: Model
    splits: Splits
    seen_images: SeenImages


def restore_run(stored: StoredModel, recipe: Recipe, device: torch.device, loaded: dict[str, Splits]) -> RestoredRun:
    """The stored model under the recipe's heads, with the recipe's data."""
    errors, splits, exposure = ErrorCollector(), stored.load_splits(recipe, loaded), stored.seen_images
    preflight.check_scoring(attrs.evolve(recipe, pseudo_labeller=None), splits.sizes, errors)
    errors.raise_if_any()
    uses_attributes = "class_vectors" in recipe.as_scored().classifier.create().required_inputs
    if stored.sizes.vector != splits.sizes.vector or (
        uses_attributes and stored.sizes.attributes != splits.sizes.attributes
    ):
        expected, actual = (
            f"{each.vector} features and {each.attributes} attributes" for each in (stored.sizes, splits.sizes)
        )
        errors.add("dataset", f"the run's data had {expected}, and this has {actual}. They must be the same.")
    names, stored_names = splits.sizes.attribute_names, stored.sizes.attribute_names
    if uses_attributes and names and stored_names and names != stored_names:
        errors.add("dataset", f"its attributes must be the run's, in this order: {format_list(stored_names)}.")
    errors.raise_if_any()

    def load_training_split() -> Split:
        nonlocal exposure
        original = stored.load_splits(stored.recipe, loaded)
        exposure += original.get_final_seen_images(stored.recipe)
        return original.get_final_split(stored.recipe)

    if len(exposure.trained) and not exposure.class_names and stored.recipe.dataset.create().is_local():
        with suppress(FslError):  # format 1 recorded no class names, and its data may have moved
            names = tuple(stored.load_splits(stored.recipe, loaded).get_final_split(stored.recipe).class_names)
            exposure = attrs.evolve(exposure, class_names=names)
    if stored.sizes.white_level is None:  # the run's images had 8 bits
        stored = attrs.evolve(stored, sizes=stored.sizes._replace(white_level=splits.sizes.white_level))
    model = build_scoring_model(stored.build_model(device, recipe.precision), recipe, load_training_split)
    return RestoredRun(model, splits, exposure)


def rescore_run(run: Run, overrides: Overrides, registry: Registry, device: torch.device) -> list[Result]:
    advice = f"a finished run can change only {format_list(_OVERRIDABLE_KEYS)}. Use fsl run for the rest."
    refuse_other_keys(overrides, _OVERRIDABLE_KEYS, advice)
    stored = StoredModel.read(run, registry)
    registry = registry.with_recorded_versions(run.metadata["versions"])
    table = TableReader(registry).override(stored.recipe.as_scored().to_table(), overrides)
    recipe, loaded = resolve_recipe(table, registry), dict[str, Splits]()
    _refuse_training_options(overrides, recipe)
    refuse_unused_overrides(parse_overrides(overrides), [recipe])
    if "data_version" in table and stored.load_splits(recipe, loaded).fingerprint != run.metadata["splits"]:
        # The run's version holds for its own data and its preprocessing. Other data gets every guard.
        recipe = attrs.evolve(recipe, data_version=get_default_data_version(recipe.dataset))
    referenced_images = read_seen_images(_list_new_references(run, stored.recipe, recipe), registry)
    model, splits, exposure = restore_run(stored, recipe, device, loaded)
    errors = ErrorCollector()
    with errors.at("evaluate"):
        protocol = EvaluationProtocol.prepare(recipe.evaluate, splits, exposure + referenced_images)
    errors.raise_if_any()
    bias = get_seen_class_bias(run, recipe, registry, device, splits) if recipe.evaluate.generalised else 0.0
    return Evaluator(model, protocol).compute_scores(None, bias).results


def _list_new_references(run: Run, stored_recipe: Recipe, recipe: Recipe) -> list[tuple[str, RunReference]]:
    """The runs that scoring under `recipe` uses, except those whose seen images `run` has stored."""
    changed = run.find_changed_inputs(recipe)
    recorded = {each for _, each in stored_recipe.list_referenced_runs() if str(each.folder) not in changed}
    scored = attrs.evolve(recipe, loss=(), pseudo_labeller=None)
    return [(key, each) for key, each in scored.list_referenced_runs() if each not in recorded]


def _refuse_training_options(overrides: Overrides, recipe: Recipe) -> None:
    keys, errors = flatten_table(dict(parse_overrides(overrides))), ErrorCollector()
    if "evaluate.before" in keys and recipe.evaluate.before:
        errors.add("evaluate.before", "a finished run has only its final weights. Set it in fsl run.")
    if "dataset.train_on_validation" in keys and recipe.dataset.options["train_on_validation"]:
        errors.add("dataset.train_on_validation", "fsl evaluate trains nothing. Set it in fsl run.")
    errors.raise_if_any()


def get_seen_class_bias(
    run: Run, recipe: Recipe, registry: Registry, device: torch.device, splits: Splits | None = None
) -> float:
    """The constant that generalised zero-shot subtracts from the seen classes' logits, under the heads of `recipe`.

    Without `splits`, it is the one that the run recorded, if that is for those heads. Otherwise it is calibrated on
    `splits`, or on the run's own data, and `FslError` is raised if that is missing or has no validation classes.
    """
    registry = registry.with_recorded_versions(run.metadata["versions"])
    trained = deserialise_recipe(run.migrate_recipe(run.recipe), registry)
    heads = {slot: getattr(recipe.as_scored(), slot) for slot in HEADS}
    plan = recipe.evaluate
    if splits is None:
        recorded = run.read_json("results.json").get("seen_class_bias") if run.finished else None
        if recorded is not None and all(getattr(trained.as_scored(), slot) == heads[slot] for slot in HEADS):
            return float(recorded)
        splits, plan = Splits.load_cached(trained, {}, run.metadata.get("classes")), trained.evaluate
    plan = attrs.evolve(plan, heads=heads, generalised=True, ways=("all",), split="test", before=False)
    return calibrate_seen_class_bias(attrs.evolve(trained, evaluate=plan), splits, registry, device)

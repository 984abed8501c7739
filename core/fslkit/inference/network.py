"""Builds the network of the photo commands: the default one, or a trained run's."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import torch

from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.base.seeding import use_seed
from fslkit.contracts.classifier import Classifier
from fslkit.data.image_inputs import ImageInput, measure_white_level
from fslkit.evaluation.seen_images import SeenImages
from fslkit.inference.candidates import CandidateSource
from fslkit.inference.examples import ClassTable
from fslkit.inference.guards import refuse_unsuitable_classifier
from fslkit.model.data_sizes import DataSizes
from fslkit.model.network import Model
from fslkit.recipe.resolver import resolve_network
from fslkit.recipe.schema import HEADS, Choice, Recipe
from fslkit.recipe.tables import Overrides, Table, TableReader, flatten_table, parse_overrides, refuse_other_keys
from fslkit.recipe.unused_options import describe_unmet_condition
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import Run
from fslkit.runs.preflight import check_backbone_options
from fslkit.runs.rescoring import restore_run
from fslkit.runs.stored import StoredModel

_NETWORK_SLOTS = ("backbone", "augmentation", "classifier", "query_encoder")
_TRAINING_OPTIONS = {
    "backbone.frozen": True,
    "backbone.views": "centre",
    "backbone.neck": "none",
    "pseudo_labeller.features_of": "own",
}
"""Options that only training gives an effect, each with the value that describes what the photo commands do."""


class Network(NamedTuple):
    model: Model
    recipe: Recipe
    """With the overrides of slots that are not part of `model`."""
    run: Run | None
    stored: StoredModel | None
    seen_images: SeenImages
    overridden_heads: list[str]
    """The slots of `HEADS` for which the overrides name or configure a component."""


def build_network_table(recipe: Recipe) -> Table:
    table = {key: value for key, value in recipe.to_table().items() if key in ("precision", *_NETWORK_SLOTS)}
    return {**table, "data_version": recipe.data_version}


def use_whole_frame(model: Model) -> None:
    """Pad images to the network's shape, in place of the backbone's own crop."""
    assert model.image is not None
    model.image = attrs.evolve(model.image, fit="pad", crop_share=1.0)


def create_candidate_source(model: Model, choice: Choice[Classifier] | None, table: ClassTable) -> CandidateSource:
    """The model's own heads or, with `choice`, another classifier on the same features."""
    if choice is None:
        return CandidateSource(model.recipe.classifier.name, model.classifier, table, model.query_encoder)
    return CandidateSource.create(choice, attrs.evolve(model.shapes, features=model.feature_size), table, model.device)


def open_network(
    run: Run | None,
    overrides: Overrides,
    images: Sequence[ImageInput],
    registry: Registry,
    device: torch.device,
    *,
    clustering: bool = False,
) -> Network:
    """`images` give the white level, unless the run has one."""
    allowed_keys: tuple[str, ...]
    if clustering:
        allowed_keys = ("precision", "classifier" if run else "backbone", "pseudo_labeller")
    else:
        allowed_keys = ("precision", *HEADS) if run else ("precision", "backbone", "classifier")
    refuse_other_keys(overrides, allowed_keys, f"only these can be set here: {format_list(allowed_keys)}.")
    keys = set(flatten_table(dict(parse_overrides(overrides))))
    reader = TableReader(registry)
    table = reader.read(registry.get_builtin_part("photos"))
    if run is None:
        recipe = resolve_network(reader.override(table, overrides), registry)
        _refuse_training_options(recipe, keys, ("backbone", "pseudo_labeller"))
        if not clustering:
            _check_classifier(recipe.classifier, keys, has_run=False)
        return Network(_build_pretrained_model(recipe, images, device), recipe, None, None, SeenImages(), [])

    stored = StoredModel.read(run, registry)
    if stored.sizes.vector:
        raise FslError(f"The run in {run.folder} was trained on feature vectors, so it cannot embed photos.")
    if stored.recipe.adapter is not None and not clustering:
        raise FslError(
            f"The run in {run.folder} has the adapter '{stored.recipe.adapter.name}', which fit does not run, so its "
            "weights would be used unadapted. Use --from with a run that has no adapter."
        )
    if stored.sizes.white_level is None and stored.recipe.data_version > 1:
        stored = attrs.evolve(stored, sizes=stored.sizes._replace(white_level=measure_white_level(images)))
    # float32, so that a small network's predictions are the same on every machine, and in ONNX
    table |= build_network_table(stored.recipe.as_scored()) | {"precision": "float32"}
    recipe = resolve_network(reader.override(table, overrides), registry)
    _refuse_training_options(recipe, keys, ("pseudo_labeller",))
    if not clustering:
        _check_classifier(recipe.classifier, keys, has_run=True)
        _refuse_missing_class_vectors(recipe.classifier, stored, run)
    model, seen_images = _restore_model(stored, recipe, device)
    if clustering and recipe.classifier != stored.recipe.as_scored().classifier:
        _refuse_same_projection(model, _restore_model(stored, stored.recipe.as_scored(), device)[0])
    slots = {key.partition(".")[0] for key in keys}
    overridden_heads = [slot for slot in HEADS if slot in slots and getattr(recipe, slot)]
    return Network(model, recipe, run, stored, seen_images, overridden_heads)


def _build_pretrained_model(recipe: Recipe, images: Sequence[ImageInput], device: torch.device) -> Model:
    if recipe.backbone is None:
        raise FslError("backbone: photos need one. Keep the default, or name another.")
    model = Model(recipe, DataSizes(0, 0, measure_white_level(images)), device, initialise=True)
    assert model.backbone is not None
    if not model.backbone.pretrained:
        raise FslError(f"backbone: '{recipe.backbone.name}' would have random weights. Train it, then use --from RUN.")
    if list(model.classifier.parameters()):
        raise FslError(
            f"classifier: '{recipe.classifier.name}' would have untrained weights. Train it, then use --from RUN."
        )
    check_backbone_options(model, True, errors := ErrorCollector())
    errors.raise_if_any()
    if recipe.backbone.options.get("crop_share") in (None, 1):  # a smaller one asks for a crop
        use_whole_frame(model)
    return model


def _restore_model(stored: StoredModel, recipe: Recipe, device: torch.device) -> tuple[Model, SeenImages]:
    """The run's model under the heads of `recipe`, and the images that it has seen."""
    model = stored.build_model(device, recipe.precision).with_heads(recipe)
    needs_training_features = "training_features" in model.classifier.required_inputs
    if needs_training_features and recipe.classifier != stored.recipe.classifier:
        run_recipe = attrs.evolve(stored.recipe.as_trained(), precision=recipe.precision).with_heads_of(recipe)
        restored = restore_run(stored, run_recipe, device, {})
        return restored.model, restored.seen_images
    return model, stored.seen_images


def _check_classifier(choice: Choice[Classifier], overridden_keys: set[str], *, has_run: bool) -> None:
    refuse_unsuitable_classifier(choice.name, classifier := choice.create(), has_run=has_run)
    errors = ErrorCollector()
    for name, condition in classifier.get_unused_options().items():
        if f"classifier.{name}" in overridden_keys and condition != "fsl fit":
            errors.add(f"classifier.{name}", describe_unmet_condition(condition))
    errors.raise_if_any()


def _refuse_missing_class_vectors(choice: Choice[Classifier], stored: StoredModel, run: Run) -> None:
    is_overridden = choice != stored.recipe.as_scored().classifier
    if is_overridden and not stored.sizes.attributes and "class_vectors" in choice.create().required_inputs:
        raise FslError(
            f"The classifier '{choice.name}' needs class attributes, and the run in {run.folder} has none. Use --from "
            "with a zero-shot run and add --attributes, or choose another with --set classifier=NAME."
        )


def _refuse_training_options(recipe: Recipe, overridden_keys: set[str], slots: Sequence[str]) -> None:
    errors = ErrorCollector()
    for key, expected in _TRAINING_OPTIONS.items():
        slot, _, name = key.partition(".")
        choice = getattr(recipe, slot) if slot in slots else None
        if choice is None or (value := choice.options.get(name, expected)) == expected:
            continue
        if key in overridden_keys or value != attrs.fields_dict(choice.component_class)[name].default:
            errors.add(
                key,
                f"{value!r} has an effect only in training, and this command trains nothing. Remove it, or train "
                "with fsl run and then use --from RUN.",
            )
    errors.raise_if_any()


def _refuse_same_projection(model: Model, original: Model) -> None:
    with use_seed(0):
        features = torch.randn(4, model.feature_size).to(model.device)
    with model.use_eval_mode(), original.use_eval_mode():
        if torch.equal(model.classifier.project(features), original.classifier.project(features)):
            raise FslError(
                "classifier: clustering uses only a classifier's projection of the features, which these settings do "
                "not change. Remove them."
            )

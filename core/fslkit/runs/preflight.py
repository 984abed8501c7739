"""Checks, before any training, that a recipe's components are compatible."""

import attrs
import numpy as np
import torch
from torch import nn

from fslkit.base.errors import ErrorCollector, did_you_mean
from fslkit.base.seeding import CPU
from fslkit.contracts.classifier import INPUT_NAMES
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.data.items import Vectors
from fslkit.model.data_sizes import DataSizes
from fslkit.model.episodes import ClassDescriptions
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.schema import Recipe
from fslkit.recipe.train_options import Train
from fslkit.training.learner import Learner


def check_components(recipe: Recipe, errors: ErrorCollector) -> None:
    """The checks that need no data."""
    name, required_inputs = recipe.classifier.name, recipe.classifier.create().required_inputs
    for unknown in sorted(required_inputs - set(INPUT_NAMES)):
        errors.add(
            "classifier", f"'{name}' requires the unknown input '{unknown}'. {did_you_mean(unknown, INPUT_NAMES)}"
        )
    is_zero_shot = "shots" not in required_inputs
    shots = {"evaluate.shots": recipe.evaluate.shots}
    if recipe.trains:
        shots["sampler.shots"] = (recipe.sampler.options["shots"],)
    for location, values in shots.items():
        if is_zero_shot and any(values):
            errors.add(location, f"the classifier '{name}' works from class vectors and takes no shots. Set it to 0.")
        if not is_zero_shot and not all(values):
            errors.add(location, f"the classifier '{name}' needs examples. Set 1 or more, or use a zero-shot one.")
    if recipe.pseudo_labeller and required_inputs & {"class_vectors", "training_features"}:
        errors.add("pseudo_labeller", f"the classifier '{name}' needs true classes. Remove one of the two.")
    if recipe.adapter is None and "adapter" in required_inputs:
        errors.add("classifier", f"'{name}' ignores the support unless an adapter fits it. Add an [adapter].")
    if recipe.adapter is not None and is_zero_shot:
        errors.add("adapter", f"it adapts to support images, and the classifier '{name}' takes none. Remove it.")
    if recipe.evaluate.generalised and recipe.evaluate.metric:
        errors.add("evaluate.metric", "generalised zero-shot has its own three measures. Remove one of the two.")
    if recipe.uses_teacher_features and recipe.start_from is None:
        errors.add("pseudo_labeller.features_of", "name the recipe or run that gives them, with start_from.")
    if recipe.evaluate.generalised:
        if not is_zero_shot or recipe.evaluate.ways != ("all",) or recipe.evaluate.split != "test":
            errors.add("evaluate.generalised", 'needs a zero-shot classifier, ways = "all" and split = "test".')
        if recipe.evaluate.before:
            errors.add("evaluate.before", "no class is seen before training, so generalised has no score. Remove one.")
    if recipe.train.epochs and recipe.train.episodes not in (0, Train().episodes):
        errors.add("train.episodes", "train.epochs sizes the rounds instead. Set train.epochs=none to use this.")
    if recipe.train.refit and not recipe.train.validate_every:
        errors.add("train.refit", "needs train.validate_every, to find the best number of steps.")
    if recipe.dataset.options["train_on_validation"] and recipe.train.validate_every:
        errors.add("train.validate_every", "dataset.train_on_validation leaves nothing to validate on. Remove one.")
    if recipe.trains and recipe.evaluate.split == "validation":
        trains_on_validation = {
            "dataset.train_on_validation": recipe.dataset.options["train_on_validation"],
            "train.refit": recipe.train.refit,
        }
        for location in filter(trains_on_validation.get, trains_on_validation):
            errors.add(location, "this trains on the validation classes, which evaluate.split scores. Set it false.")


def check_sizes(recipe: Recipe, sizes: DataSizes, errors: ErrorCollector) -> None:
    has_class_vectors = sizes.attributes or (recipe.backbone is not None and recipe.backbone.create().embeds_text)
    if "class_vectors" in recipe.classifier.create().required_inputs and not has_class_vectors:
        errors.add(
            "classifier",
            f"'{recipe.classifier.name}' needs class attributes, and the data set '{recipe.dataset.name}' has none. "
            "Choose another classifier or data set, or a backbone that embeds the class names.",
        )
    if not sizes.vector and recipe.backbone is None:
        errors.add("backbone", 'images need one, as in [backbone] name = "conv4".')
    for slot in ("backbone", "augmentation"):
        if sizes.vector and getattr(recipe, slot):
            errors.add(slot, f"the data set holds feature vectors, not images. Set {slot}=none.")


def check_backbone_options(model: Model, initialise: bool, errors: ErrorCollector) -> None:
    """Refuse options without effect. `initialise` is false if the backbone starts from stored weights."""
    if model.backbone is None or model.image is None:
        return
    ignored = model.backbone.list_ignored_options(initialise)
    if model.backbone.views == "ten_crops" and model.image.stored_size == (model.image.height, model.image.width):
        ignored["views"] = "the backbone sees the whole image, so the five crops are identical. Set views=flips."
    for name, message in ignored.items():
        errors.add(f"backbone.{name}", message)


def check_scoring(recipe: Recipe, sizes: DataSizes, errors: ErrorCollector) -> None:
    """The same checks, for the heads that the recipe is scored with."""
    scored = attrs.evolve(recipe.as_scored(), loss=())
    check_components(scored, errors)
    check_sizes(scored, sizes, errors)


def run_trial_step(model: Model, sizes: DataSizes, loaded_slots: set[str], errors: ErrorCollector) -> bool:
    """Find components that would stay random, by one step on noise. Returns whether a step changes anything.

    `model` is a temporary copy on the CPU, and `loaded_slots` are those that will start from stored weights.
    """
    recipe = model.recipe
    learner = _run_backward_on_noise(model, sizes) if recipe.trains else None
    for slot, module in model.named_children():
        has_gradient = _list_gradient_flags(module)
        if slot in loaded_slots or all(has_gradient) or (slot == "classifier" and model.needs_fit):
            continue
        if slot != "backbone":
            advice = "Add a loss on the logits" if recipe.train.episodes else "Raise train.episodes from 0"
            name = getattr(recipe, slot).name
            errors.add(slot, f"'{name}' has weights that no loss would train. {advice}, or swap or remove it.")
        elif recipe.train.episodes and not any(has_gradient):
            errors.add(slot, "no loss would train it. Add a loss, or set backbone.frozen=true to use it as it is.")
    return learner is not None and (any(_list_gradient_flags(learner)) or bool(learner.get_loss_optimisers()))


def _list_gradient_flags(module: nn.Module) -> list[bool]:
    """For each trainable parameter, whether it has a gradient."""
    return [each.grad is not None for each in module.parameters() if each.requires_grad]


def _run_backward_on_noise(model: Model, sizes: DataSizes) -> Learner:
    ways, (shots, queries) = 2, (min(model.recipe.sampler.options[key], 2) for key in ("shots", "queries"))
    row_count = ways * (shots + queries)
    generator = torch.Generator().manual_seed(0)
    loader = SplitLoader(Vectors(np.empty((row_count, 0))), model, training=True)
    loader.frozen_views = torch.rand(loader.views, row_count, model.feature_size, generator=generator)
    if model.image is not None:
        shape = (row_count, *model.image.stored_size, model.image.channels)
        loader.pixels = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
    has_vectors = model.shapes.attributes and model.recipe.pseudo_labeller is None
    vectors = torch.rand(ways, model.shapes.attributes, generator=generator) if has_vectors else None
    names = () if model.recipe.pseudo_labeller else [f"class {index}" for index in range(ways)]
    learner = Learner(loader, ClassDescriptions(vectors, names))
    learner.start_round(0, Classes(np.arange(ways).repeat(shots + queries)))
    episode = Episodes.even(np.arange(ways)[None], np.arange(row_count).reshape(1, ways, -1), shots)
    learner.backward(episode.to(CPU), 0, 0)
    return learner

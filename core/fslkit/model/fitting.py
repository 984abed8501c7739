"""Fits and replaces a trained model's heads for scoring."""

from collections.abc import Callable

import torch

from fslkit.data.split import Split
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.schema import Recipe


def fit_classifier(model: Model, split: Split) -> None:
    """Call the classifier's `fit` with the features of `split`, if it requires "training_features"."""
    if model.needs_fit:
        features = SplitLoader(split.items, model).load_features()
        labels = torch.as_tensor(split.labels, device=model.device)
        with model.use_eval_mode():
            model.classifier.fit(features, labels, model.describe_classes(split.class_names, split.attributes).vectors)


def build_scoring_model(model: Model, recipe: Recipe, load_training_split: Callable[[], Split]) -> Model:
    """The model under the heads that the recipe scores with. `load_training_split` is called only to fit one."""
    scorer = model.with_heads(recipe.as_scored())
    if scorer.needs_fit and scorer.recipe.classifier != model.recipe.classifier:
        fit_classifier(scorer, load_training_split())
    return scorer

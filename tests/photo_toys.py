"""Components and images for testing the photo commands without pretrained weights."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

import fslkit
from fslkit import Entry, option


class PhotoToyPlugin:
    @fslkit.hookimpl
    def fsl_backbone(self):
        return [Entry("pooling", "", "photo_toys:Pooling")]

    @fslkit.hookimpl
    def fsl_classifier(self):
        return [Entry("switchable", "", "photo_toys:Switchable"), Entry("ridge", "", "photo_toys:Ridge")]


class Pooling(fslkit.Backbone):
    """The mean colour of each of 8 x 8 regions. Like a library model, it asks for a centre crop."""

    pretrained = True
    crop_share: float | None = option(None, "The share of each side that it sees.")

    def build(self, initialise):
        return fslkit.ImageFormat(height=32, width=32, crop_share=self.crop_share or 0.8, mean=(0.5,))

    def forward(self, images):
        return functional.avg_pool2d(images, 4)


class Switchable(fslkit.Classifier):
    """Tests patch `behaviour`, as an upgrade of a plugin would change its code."""

    behaviour = "inductive"

    def score(self, queries, prototypes, support):
        if self.behaviour == "transductive":
            queries = queries - queries.mean(dim=1, keepdim=True)
        scores = super().score(queries, prototypes, support)
        return scores * torch.nan if self.behaviour == "nan" else scores


class RidgePredictor(fslkit.Predictor):
    def forward(self, queries):
        return queries @ self.weights

    def compute_familiarity(self, queries, logits):
        return -(logits.amax(dim=-1) - 1).abs()


class Ridge(fslkit.Classifier):
    """An outside classifier with candidates and its own familiarity. Only its stored state can reproduce its noise."""

    def build_predictor(self, support, penalty=1e4):
        kernel = support.features @ support.features.mT + penalty * torch.eye(support.labels.shape[1])
        weights = support.features.mT @ torch.linalg.solve(kernel, support.one_hot())
        return RidgePredictor(weights=weights * (1 + 0.01 * torch.randn_like(weights)))

    def list_candidates(self, support):
        return {f"penalty {penalty:g}": partial(self.build_predictor, support, penalty) for penalty in (1e4, 1)}


def draw_scene(seed, class_seed=None):
    """Random colours. Scenes with one `class_seed` are correlated, but are not near-copies."""
    values = np.random.default_rng([0, seed]).normal(size=(12, 12, 3))
    if class_seed is not None:
        values = 0.6 * values + 0.8 * np.random.default_rng([1, class_seed]).normal(size=(12, 12, 3))
    return Image.fromarray((128 + 45 * values).clip(0, 255).astype(np.uint8)).resize((96, 96), Image.Resampling.BICUBIC)


def write_scenes(root, classes, count=4, first_seed=0, transform=lambda image: image):
    """`classes` maps each name to its `class_seed`."""
    for name, class_seed in classes.items():
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = draw_scene(1000 * class_seed + first_seed + index, class_seed)
            transform(image).save(Path(root, name, f"{index}.png"))
    return Path(root)

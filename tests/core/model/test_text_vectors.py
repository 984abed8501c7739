"""Class vectors from class names."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import fslkit
from fslkit import FslError
from fslkit.base.seeding import CPU
from fslkit.model.data_sizes import DataSizes
from fslkit.model.network import Model

COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "cyan": (0, 1, 1), "yellow": (1, 1, 0)}
ZERO_SHOT = {"classifier": "cosine", "loss": "none", "evaluate.shots": 0}


class ColourTowers(fslkit.Backbone):
    """An image's mean colour, and the colour that a name stands for."""

    pretrained = True
    text_size: int = fslkit.option(3, "Any other value breaks the contract.")

    def build(self, initialise):
        return fslkit.ImageFormat(height=4, width=4)

    def forward(self, images):
        return images.mean(dim=(2, 3))

    def embed_text(self, names):
        return torch.tensor([COLOURS[name][: self.text_size] for name in names])


class NamedColours(fslkit.Dataset):
    def load(self):
        labels = np.arange(len(COLOURS)).repeat(4)
        noise = np.random.default_rng(0).integers(0, 50, (len(labels), 4, 4, 3))
        pixels = 200 * np.array(list(COLOURS.values()))[labels, None, None] + noise
        return {"test": fslkit.Split(fslkit.ImageArray(pixels.astype(np.uint8)), labels, list(COLOURS))}


def build_model(recipe_path, overrides, attribute_count=0):
    recipe = fslkit.check(recipe_path, {"backbone": ColourTowers, **overrides}, progress=False)
    return Model(recipe, DataSizes(0, attribute_count), CPU, initialise=True)


def test_classes_are_recognised_from_their_names_alone(tiny):
    overrides = {"dataset": NamedColours, "backbone": ColourTowers, **ZERO_SHOT}
    assert fslkit.run(tiny, overrides, device="cpu", progress=False).results[0].accuracy == 1


def test_names_are_embedded_only_without_attributes_and_for_a_classifier_that_needs_them(tiny):
    names, attributes = ["red", "cyan"], np.eye(2, 3)
    from_names, from_attributes = (build_model(tiny, ZERO_SHOT, count) for count in (0, 3))
    assert from_names.shapes.attributes == 3
    assert from_names.describe_classes(names, None).vectors.tolist() == [[1, 0, 0], [0, 1, 1]]
    assert from_attributes.describe_classes(names, attributes).vectors.tolist() == attributes.tolist()
    few_shot = build_model(tiny, {"loss": "none"})
    assert (few_shot.shapes.attributes, few_shot.describe_classes(names, None).vectors) == (0, None)
    assert few_shot.with_heads(from_names.recipe).describe_classes(names, None).vectors.shape == (2, 3)


def test_class_vectors_of_another_size_are_refused(tiny):
    with pytest.raises(FslError, match=r"embed_text must return \[1, 3\]"):
        build_model(tiny, {**ZERO_SHOT, "backbone.text_size": 2}).describe_classes(["red"], None)
    with pytest.raises(FslError, match="size of the features, 3, and they have 5"):
        build_model(tiny, ZERO_SHOT, attribute_count=5)


def test_cosine_logits_match_torch(tiny):
    classifier, queries, vectors = build_model(tiny, ZERO_SHOT).classifier, torch.randn(2, 4, 3), torch.randn(2, 5, 3)
    support = fslkit.Support(torch.empty(2, 0, 3), torch.empty(2, 0, dtype=torch.int64), 5, vectors)
    expected = 100 * functional.cosine_similarity(queries[:, :, None], vectors[:, None], dim=-1)
    torch.testing.assert_close(classifier.build_predictor(support)(queries), expected, atol=1e-4, rtol=0)


def test_joined_backbone_compares_names_with_its_member_that_embeds_text(tiny):
    members = [{"name": "conv4", "size": 16, "filters": 2, "frozen": True}, "colour_towers"]
    overrides = {"dataset": NamedColours, "backbone": {"name": "joined", "backbones": members}, **ZERO_SHOT}
    with fslkit.using(ColourTowers):
        assert fslkit.run(tiny, overrides, device="cpu", progress=False).results[0].accuracy == 1

"""A backbone's named outputs, as recipes and classifiers select them."""

import numpy as np
import pytest
import torch
from torch import nn

import fslkit
from fslkit.base.seeding import CPU
from fslkit.model import row_storage
from fslkit.model.data_sizes import DataSizes
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from helpers import ablate, have_same_weights, run
from toy_plugin import Blobs

RESNET = {"backbone": "resnet12", "backbone.filters": [4, 4, 4, 6], "backbone.size": 32, "backbone.channels": 1}


class MapPrototype(fslkit.Classifier):
    @property
    def required_inputs(self):
        return frozenset({"shots", "feature_maps"})


class ForwardOnly(fslkit.Backbone):
    """Written for 0.2.0, with a layer that has the name of a later option."""

    flatten: bool = fslkit.option(False, "Return vectors.")

    def build(self, initialise):
        self.output = nn.Conv2d(3, 5, 4, stride=4)
        return fslkit.ImageFormat(height=16, width=16)

    def forward(self, images):
        return self.output(images).flatten(1) if self.flatten else self.output(images)


def build_model(recipe_path, overrides):
    return Model(fslkit.check(recipe_path, overrides, progress=False), DataSizes(0, 0), CPU, initialise=True)


@pytest.mark.parametrize(
    ("overrides", "expected_shape"),
    [
        (RESNET, (6, 1, 1)),
        ({**RESNET, "classifier": MapPrototype}, (6, 2, 2)),
        ({**RESNET, "classifier": MapPrototype, "backbone.output": "layer2"}, (4, 8, 8)),
        ({**RESNET, "backbone.output": "layer2_pooled"}, (4,)),
        ({"backbone": ForwardOnly}, (5, 4, 4)),
        ({"backbone": ForwardOnly, "classifier": MapPrototype}, (5, 4, 4)),
    ],
)
def test_recipe_or_classifier_selects_the_output(tiny, overrides, expected_shape):
    model = build_model(tiny, overrides)
    images = torch.rand(2, model.image.channels, model.image.height, model.image.width)
    assert (model.shapes.feature_map, model.embed(images).shape) == (expected_shape, (2, np.prod(expected_shape)))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"backbone.output": "maps"}, "has no output 'maps'. Did you mean 'map'"),
        ({"backbone": ForwardOnly, "backbone.output": "map"}, "has no output 'map'"),
        ({"backbone": ForwardOnly, "backbone.flatten": True, "classifier": MapPrototype}, "needs feature maps"),
        ({"backbone.output": "pooled", "classifier": MapPrototype}, "needs feature maps"),
        ({**RESNET, "backbone.pooling": "none", "backbone.output": "pooled"}, "backbone.pooling: output='pooled'"),
    ],
)
def test_unavailable_output_is_refused(tiny, overrides, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        fslkit.check(tiny, overrides, progress=False)


def test_feature_vectors_are_refused_for_a_classifier_of_maps(tiny):
    with pytest.raises(fslkit.FslError, match="needs feature maps"):
        fslkit.check(tiny, {"dataset": Blobs, "backbone": "none", "classifier": MapPrototype}, progress=False)


def test_replacement_classifier_gets_the_map_in_evaluate_and_in_a_study(tiny, no_pages, empty_cache):
    options = [f"{key}={value}" for key, value in RESNET.items()] + ["backbone.frozen=true", "loss=none"]
    with fslkit.using(MapPrototype):
        pooled, maps = (run(tiny, *options, *each) for each in ([], ["backbone.pooling=none"]))
        [replaced] = fslkit.evaluate(pooled, ["classifier=map_prototype"], device="cpu", progress=False)
        arms = ablate(tiny, "classifier=prototype,map_prototype", overrides=options, seeds=1).summary.arms
    expected = [each.results[0].accuracy for each in (pooled, maps)]
    assert expected[0] != expected[1] == replaced.accuracy
    assert [arm.results[0].by_seed[0] for arm in arms] == pytest.approx(expected)


def test_features_above_the_memory_limit_are_mapped_and_give_the_same_run(tiny, monkeypatch, empty_cache):
    options = ["backbone.frozen=true", "backbone.output=layer2", "backbone.views=flips", "classifier=relation"]
    options += ["classifier.filters=4", "train.episodes=2", "evaluate.classifier=prototype"]
    resident = run(tiny, *options, out="resident")
    monkeypatch.setattr(row_storage, "MAX_RESIDENT_BYTES", 100)
    mapped = run(tiny, *options, out="mapped")
    assert (have_same_weights(resident, mapped), resident.results) == (True, mapped.results)
    images = fslkit.ImageArray(np.random.default_rng(0).integers(0, 256, (3, 16, 16), np.uint8))
    assert not SplitLoader(images, build_model(tiny, options)).compute_embeddings().untyped_storage().resizable()


def test_host_tensor_copies_the_selected_rows_to_its_device():
    selected = row_storage.HostTensor(torch.rand(2, 5, 3), torch.device("meta"))[torch.tensor([1]), torch.tensor([4])]
    assert (selected.shape, selected.device.type) == ((1, 3), "meta")

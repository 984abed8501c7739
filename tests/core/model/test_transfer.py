"""Which weights `start_from` takes, and which a stored run must have."""

import pytest
import torch
from torch import nn

import fslkit
from fslkit import FslError
from fslkit.base.seeding import CPU
from fslkit.model.data_sizes import DataSizes
from fslkit.model.embedder import Embedder
from fslkit.model.network import Model
from helpers import capture_notices, run, weights


class Perceptron(fslkit.Backbone):
    size: int = fslkit.option(8, "The side of the input.", affects_weights=False)
    width: int = fslkit.option(4, "Hidden units.", affects_weights=False)

    def build(self, initialise):
        self.first = nn.Linear(3 * self.size**2, self.width, bias=False)
        self.second = nn.Linear(self.width, 5, bias=False)
        return fslkit.ImageFormat(height=self.size, width=self.size)

    def forward(self, images):
        return self.second(self.first(images.flatten(1)))


class Offset(fslkit.Augmentation):
    def __attrs_post_init__(self):
        self.offset = nn.Buffer(torch.zeros(()))

    def forward(self, images, draw):
        return self.expected(images)

    def expected(self, images):
        return (images + self.offset).clamp(0, 1)


def build_model(recipe_path, overrides):
    return Model(fslkit.check(recipe_path, overrides, progress=False), DataSizes(0, 0), CPU, initialise=True)


def load_from(recipe_path, source_overrides, overrides):
    """The source, the model that loaded its weights, the slots that are incomplete, and the notices."""
    source = build_model(recipe_path, source_overrides)
    model = build_model(recipe_path, {**source_overrides, "seed": 1, **overrides})
    return source, model, *capture_notices(lambda: model.load(source.state_dict(), source.recipe, report_skipped=True))


def test_pooled_pretraining_starts_a_run_on_maps_of_another_size(tiny):
    backbone = ["backbone=resnet12", "backbone.filters=4,4,4,4", "backbone.size=16", "train.episodes=2"]
    start = run(tiny, *backbone, out="start")
    changes = ["backbone.size=32", "backbone.output=map", "backbone.orientations=2", "backbone.frozen=true"]
    tuned = weights(run(tiny, *backbone, *changes, "start_from=start", "classifier=relation", "classifier.filters=4"))
    assert all(torch.equal(tensor, tuned[name]) for name, tensor in weights(start).items())


def test_tensors_that_do_not_fit_are_named(tiny):
    overrides = {"backbone": Perceptron, "classifier": "relation"}
    source, model, slots, notice = load_from(tiny, overrides, {"backbone.size": 12})
    assert torch.equal(model.backbone.second.weight, source.backbone.second.weight)
    assert slots == {"backbone"}
    assert "Not loaded: backbone.first.weight. Newly initialised: backbone.first.weight." in notice
    assert load_from(tiny, overrides, {})[2:] == (set(), "")
    assert "Newly initialised: classifier." in load_from(tiny, overrides, {"classifier.filters": 3})[3]


@pytest.mark.parametrize(
    ("source_overrides", "overrides", "expected"),
    [
        ({"backbone": Perceptron}, {"backbone.size": 12, "backbone.width": 6}, "another backbone"),
        ({"backbone": Perceptron}, {"backbone.size": 12, "backbone.frozen": True}, "fit the backbone's first.weight"),
        ({}, {"backbone.invert": True}, "another backbone, with invert = False"),
        ({}, {"backbone": Perceptron}, "another backbone"),
    ],
)
def test_other_architecture_or_untrained_remainder_is_refused(tiny, source_overrides, overrides, expected):
    with pytest.raises(FslError, match=expected):
        load_from(tiny, source_overrides, overrides)


def test_augmentation_buffers_are_stored_restored_and_in_the_cache_key(tiny):
    model = build_model(tiny, {"augmentation": Offset})
    initial_key = Embedder(model).key
    model.augmentations[0].offset.fill_(0.25)
    stored = model.collect_weights()
    restored = Model.restore(model.recipe, model.sizes, CPU, stored)
    assert restored.augmentations[0].offset == 0.25
    assert Embedder(restored).key == Embedder(model).key != initial_key
    _, notice = capture_notices(lambda: Model.restore(model.recipe, model.sizes, CPU, model.state_dict()))
    assert "no augmentation tensors" in notice
    for name in ("augmentation.0.offset", "backbone.blocks.0.conv.weight"):
        renamed = {f"{key}_old" if key == name else key: tensor for key, tensor in stored.items()}
        with pytest.raises(FslError, match="are not stored"):
            Model.restore(model.recipe, model.sizes, CPU, renamed)

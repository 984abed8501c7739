import pytest

from fslkit_plugins.backbones.timm import Timm
from fslkit_plugins.backbones.torchvision import Torchvision


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        (Torchvision(model="resnet50", weights="IMAGENET1K_V1", pretrained=False), ["weights"]),
        (Torchvision(model="resnet50", weights="IMAGENET1K_V1"), []),
        (Torchvision(model="resnet50", pretrained=False), []),
        (Torchvision(model="resnet50", neck="batch_norm", frozen=True), ["neck"]),
        (Timm(model="test_resnet", neck="batch_norm", frozen=True), ["neck"]),
        (Timm(model="test_resnet", neck="batch_norm"), []),
    ],
)
def test_options_without_effect_are_listed_unless_weights_are_restored(backbone, expected):
    assert list(backbone.list_ignored_options(initialise=True)) == expected
    assert backbone.list_ignored_options(initialise=False) == {}


def test_options_of_the_pooled_output_are_listed_with_another_output():
    backbone = Timm(model="test_vit", neck="batch_norm", pooling="token_and_mean", output="map")
    assert list(backbone.list_ignored_options(initialise=False)) == ["neck", "pooling"]

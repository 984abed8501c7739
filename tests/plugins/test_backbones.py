import copy
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import models

from fslkit import FslError
from fslkit.data.images.decoding import fit_image
from fslkit.data.images.format import to_unit_range
from fslkit_plugins.backbones import winograd
from fslkit_plugins.backbones.conv4 import Conv4
from fslkit_plugins.backbones.timm import Timm
from fslkit_plugins.backbones.torchvision import Torchvision
from helpers import run


@pytest.mark.parametrize("channels", [1, 3])
def test_conv4_equals_the_textbook_network(channels):
    torch.manual_seed(0)
    fused = Conv4(channels=channels, filters=32)
    fused.build(True)
    for block in fused.double().blocks:
        nn.init.normal_(block.norm.weight)  # negative scales too
        nn.init.normal_(block.norm.bias)
    plain = copy.deepcopy(
        nn.Sequential(*(nn.Sequential(each.conv, each.norm, nn.ReLU(), nn.MaxPool2d(2)) for each in fused.blocks))
    )
    images = torch.randn(6, channels, 28, 28, dtype=torch.float64) + 1
    for training in (True, False):
        outputs = [each.train(training)(images) for each in (fused, plain)]
        assert torch.allclose(*outputs)
        sum(each.square().sum() for each in outputs).backward()
        for actual, expected in zip(fused.parameters(), plain.parameters(), strict=True):
            assert torch.allclose(actual.grad, expected.grad, atol=1e-7)


def preprocess_photo(backbone):
    image_format = backbone.build(False)
    coarse = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    photo = Image.fromarray(coarse).resize((400, 300), Image.Resampling.BICUBIC)
    images = image_format.view(to_unit_range(torch.tensor(fit_image(photo, image_format))[None]))[0]
    mean, std = (torch.tensor(each)[:, None, None] for each in (image_format.mean, image_format.std))
    return (images - mean) / std, photo


def test_preprocessing_matches_timm():
    backbone = Timm(model="resnet18.a1_in1k")
    actual, photo = preprocess_photo(backbone)
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.network))(photo)
    assert (actual - expected).abs().mean() < 0.04


def test_preprocessing_matches_torchvision():
    actual, photo = preprocess_photo(Torchvision(model="resnet18"))
    assert (actual - models.ResNet18_Weights.DEFAULT.transforms()(photo)).abs().mean() < 0.04


@pytest.mark.parametrize(
    ("backbone", "features"),
    [
        (Torchvision(model="resnet18", size=(64, 32), neck="batch_norm"), 512),
        (Torchvision(model="googlenet", size=64), 1024),
        (Torchvision(model="inception_v3", size=96), 2048),
        (Torchvision(model="squeezenet1_1", size=64), 512),
        (Torchvision(model="mobilenet_v3_small", size=32), 1024),
        (Timm(model="vit_tiny_patch16_224", size=32, pooling="token_and_mean"), 384),
    ],
    ids=lambda each: getattr(each, "model", None),
)
def test_library_models_return_pooled_features(backbone, features):
    image = backbone.build(False)
    for training in (True, False):
        assert backbone.train(training)(torch.rand(2, 3, image.height, image.width)).shape == (2, features)


def test_a_library_model_trains_on_ten_crops(tiny):
    model = ["backbone=timm", "backbone.model=test_resnet", "backbone.pretrained=false", "backbone.size=32"]
    finished = run(tiny, *model, "backbone.neck=batch_norm", "backbone.views=ten_crops", "backbone.crop_share=0.9")
    assert finished.results[0].accuracy > 0.5


@pytest.mark.parametrize("sides", [(1, 1), (3, 3), (7, 5), (16, 16), (4, 21)])
def test_winograd_equals_the_direct_convolution(sides):
    torch.manual_seed(0)
    maps, weight = torch.randn(3, 8, *sides, requires_grad=True), torch.randn(5, 8, 3, 3, requires_grad=True)
    outputs = winograd.convolve(maps, weight), nn.functional.conv2d(maps, weight, padding=1)
    assert torch.allclose(*outputs, atol=2e-4)
    upstream = torch.randn_like(outputs[1])
    for actual, expected in zip(
        *(torch.autograd.grad(each, (maps, weight), upstream) for each in outputs), strict=True
    ):
        assert torch.allclose(actual, expected, atol=1e-3)


def test_torchvision_weights_are_loaded_and_stored_ones_give_the_same_features(tmp_path, monkeypatch):
    original = models.googlenet(init_weights=False, transform_input=True).eval()
    cached = tmp_path / "hub" / "checkpoints" / models.GoogLeNet_Weights.DEFAULT.url.rpartition("/")[2]
    cached.parent.mkdir(parents=True)
    torch.save(original.state_dict(), cached)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    original.fc = nn.Identity()
    loaded, restored = Torchvision(model="googlenet", size=64), Torchvision(model="googlenet", size=64)
    loaded.build(True)
    restored.build(False)
    restored.load_state_dict(loaded.state_dict())
    images = torch.rand(2, 3, 64, 64)
    assert torch.equal(loaded.eval()(images), original(images))
    assert torch.equal(restored.eval()(images), original(images))


def build_backbone(backbone, initialise=False):
    backbone.build(initialise)
    return backbone.eval()


@pytest.mark.parametrize(
    ("backbone", "map_shape"),
    [
        (Conv4(size=32, filters=4, orientations=2), (8, 2, 2)),
        (Timm(model="test_resnet", size=32), (96, 1, 1)),
        (Timm(model="test_efficientnet", size=32), (64, 1, 1)),
        (Timm(model="test_vit", size=32), (64, 2, 2)),
        (Torchvision(model="squeezenet1_1", size=32), (512, 1, 1)),
        (Torchvision(model="regnet_y_400mf", size=32), (440, 1, 1)),
    ],
    ids=lambda each: getattr(each, "model", None),
)
def test_every_listed_output_is_computed(backbone, map_shape):
    images = torch.rand(2, 3, 32, 32)
    with torch.no_grad():
        outputs = {name: backbone.compute_output(images, name) for name in build_backbone(backbone).list_outputs()}
    assert outputs["map"].shape[1:] == map_shape
    assert all(each.ndim == (2 if name.endswith("pooled") else 4) for name, each in outputs.items())
    assert torch.equal(outputs["layer1"].mean(dim=(2, 3)), outputs["layer1_pooled"])


def test_map_is_the_input_of_the_pooling():
    images = torch.rand(2, 3, 64, 64)
    for backbone in map(build_backbone, [Timm(model="test_resnet", size=64), Torchvision(model="resnet18", size=64)]):
        torch.testing.assert_close(backbone.compute_output(images, "map").mean(dim=(2, 3)), backbone(images))
    vit = build_backbone(Timm(model="test_vit", size=64))
    patches = vit.network.forward_features(images)[:, 1:]
    torch.testing.assert_close(vit.compute_output(images, "map").flatten(2).mT, patches)


def test_vit_at_another_size_equals_timms_resized_model():
    source = build_backbone(Timm(model="test_vit", size=(32, 64)))
    expected = copy.deepcopy(source.network)
    expected.set_input_size((64, 32))  # in timm 1.0.20, this does not resample if the patch count is unchanged
    expected.pos_embed.data = timm.layers.resample_abs_pos_embed(source.network.pos_embed.detach(), [4, 2], [2, 4])
    images = torch.rand(2, 3, 64, 32)
    torch.testing.assert_close(source(images), expected(images))
    source(images).square().sum().backward()
    assert source.network.pos_embed.grad.any()
    target = build_backbone(Timm(model="test_vit", size=(64, 32)))
    target.load_state_dict(target.convert_weights(source.state_dict(), Timm(model="test_vit", size=(32, 64))))
    torch.testing.assert_close(target(images), source(images))


@pytest.mark.parametrize("filename", ["weights.safetensors", "weights.pt"])
def test_timm_checkpoint_is_loaded_at_another_size(filename):
    original = timm.create_model("test_vit", img_size=32, num_classes=7).eval()
    if filename.endswith(".pt"):
        state = {f"module.{name}": tensor for name, tensor in original.state_dict().items()}
        torch.save({"state_dict": state, "epoch": 3}, filename)
    else:
        safetensors.torch.save_file(original.state_dict(), filename)
    original.set_input_size((48, 48))
    original.reset_classifier(0)
    loaded = build_backbone(Timm(model="test_vit", size=48, checkpoint_path=Path(filename)), initialise=True)
    images = torch.rand(2, 3, 48, 48)
    torch.testing.assert_close(loaded(images), original(images))


def test_torchvision_checkpoint_is_loaded_and_is_not_needed_to_restore():
    original, path = models.squeezenet1_1(num_classes=3).eval(), Path("weights.pt")
    build_backbone(Torchvision(model="squeezenet1_1", size=32, checkpoint_path=path))
    torch.save(original.state_dict(), path)
    loaded = build_backbone(Torchvision(model="squeezenet1_1", size=32, checkpoint_path=path), initialise=True)
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(loaded.compute_output(images, "map"), original.features(images))


@pytest.mark.parametrize(
    ("edit_state", "expected"),
    [
        (lambda state: {name: each for name, each in state.items() if name != "bn1.bias"}, "It lacks bn1.bias"),
        (lambda state: {**state, "extra": torch.ones(1)}, "unknown tensors extra"),
        (lambda state: {**state, "bn1.bias": torch.ones(1)}, "other shapes for bn1.bias"),
        (lambda state: {"model": state, "arguments": Namespace()}, "objects other than tensors"),
        (lambda state: {"teacher": state}, "holds no state dict"),
        (None, "is not a file"),
    ],
)
def test_mismatched_checkpoint_is_refused(edit_state, expected):
    if edit_state:
        torch.save(edit_state(timm.create_model("test_resnet").state_dict()), "weights.pt")
    with pytest.raises(FslError, match=expected):
        Timm(model="test_resnet", size=32, checkpoint_path=Path("weights.pt")).build(True)

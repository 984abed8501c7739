import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fslkit import FslError
from fslkit.data.images.decoding import fit_image
from fslkit.data.images.format import to_unit_range
from fslkit.testing import check_component
from fslkit_plugins.backbones.open_clip import OpenClip

open_clip = pytest.importorskip("open_clip")

CONFIG = {
    "embed_dim": 6,
    "vision_cfg": {"image_size": 16, "layers": 2, "width": 8, "head_width": 4, "patch_size": 4},
    "text_cfg": {"context_length": 12, "vocab_size": 49408, "width": 4, "heads": 1, "layers": 1},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A randomly initialised model, its preprocessing, and the path of its weights."""
    directory = tmp_path_factory.mktemp("open_clip")
    (directory / "tiny.json").write_text(json.dumps(CONFIG))
    open_clip.add_model_config(directory)
    model, _, transform = open_clip.create_model_and_transforms("tiny")
    torch.save(model.state_dict(), directory / "weights.pt")
    return model.eval(), transform, directory / "weights.pt"


def test_both_towers_and_the_preprocessing_match_the_library(original):
    model, transform, path = original
    backbone = OpenClip(model="tiny", checkpoint_path=path, prompt="a {} scene")
    image_format = backbone.build(True)
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 4, 3), dtype=np.uint8)).resize((64, 64))
    mean, std = (torch.tensor(each)[:, None, None] for each in (image_format.mean, image_format.std))
    images = (to_unit_range(torch.tensor(fit_image(photo, image_format))[None]) - mean) / std
    assert (images - transform(photo)).abs().mean() < 0.04
    torch.testing.assert_close(backbone.eval()(images), model.encode_image(images))
    expected = model.encode_text(open_clip.tokenize(["a golf course scene", "a river scene"], 12), normalize=True)
    torch.testing.assert_close(backbone.embed_text(["golf_course", "river"]), expected)
    assert list(backbone.state_dict()) == [f"network.{name}" for name in model.visual.state_dict()]


def test_checkpoint_is_resampled_to_another_size(original):
    backbone = OpenClip(model="tiny", checkpoint_path=original[2], size=24)
    backbone.build(True)
    assert backbone.compute_output(torch.rand(2, 3, 24, 24), "map").shape == (2, 8, 6, 6)


def test_backbone_keeps_its_contract(original):
    check_component(OpenClip(model="tiny", checkpoint_path=original[2]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model": "ViT-B-33"}, "has no model 'ViT-B-33'. Did you mean"),
        ({"model": "ViT-B-32"}, "set weights to a tag of 'ViT-B-32': .*openai"),
        ({"model": "ViT-B-32", "weights": "open_ai"}, "Did you mean 'openai'"),
        ({"model": "coca_ViT-B-32"}, "not a pair of image and text towers"),
        ({"model": "tiny", "pretrained": False, "prompt": "a photo"}, "prompt must contain"),
        ({"model": "tiny", "pretrained": False}, "leaves the text tower random"),
        ({"model": "tiny", "pretrained": False, "checkpoint_path": Path("weights.pt")}, "would ignore checkpoint_path"),
    ],
)
def test_unusable_options_are_refused(original, options, expected):
    with pytest.raises(FslError, match=expected):
        OpenClip(**options).embed_text(["river"])

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import fslkit
from fslkit import FslError
from fslkit.data.images.decoding import fit_image
from fslkit.data.images.format import to_unit_range
from fslkit_plugins.backbones.conv4 import Conv4
from fslkit_plugins.backbones.joined import Joined
from fslkit_plugins.backbones.timm import Timm
from helpers import weights


class Pixels(fslkit.Backbone):
    """Returns its normalised input."""

    size: int = fslkit.option(16, "The side of the input.")
    channels: int = fslkit.option(3, "1 is grey.")
    crop_share: float = fslkit.option(1.0, "The share of each side that it sees.")

    def build(self, initialise):
        sizes = {"height": self.size, "width": self.size, "channels": self.channels, "crop_share": self.crop_share}
        return fslkit.ImageFormat(**sizes, mean=(0.4 * self.crop_share,), std=(0.3,))

    def forward(self, images):
        return images


def embed_photo(backbone, photo):
    image_format = backbone.build(True)
    images = image_format.view(to_unit_range(torch.tensor(fit_image(photo, image_format))[None]))
    return backbone((images - image_format.mean[0]) / image_format.std[0]).flatten(1)


def test_each_member_gets_its_own_preprocessing_and_unit_length():
    coarse = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    photo = Image.fromarray(coarse).resize((200, 150), Image.Resampling.BICUBIC)
    members = (Pixels(size=32, crop_share=0.5), Pixels(size=16, channels=1), Pixels(size=24, crop_share=0.75))
    joined = embed_photo(Joined(backbones=members), photo)
    expected = [functional.normalize(embed_photo(member, photo)) for member in members]
    for actual, alone in zip(joined.split([each.shape[1] for each in expected], dim=1), expected, strict=True):
        assert (actual - alone).norm() < 0.03


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        (Conv4(views="flips"), "Set views on the joined backbone"),
        (Conv4(output="layer5"), "backbones.1 has no output 'layer5'"),
        (Timm(model="test_resnet", size=(32, 64)), "different aspect ratios"),
    ],
)
def test_member_option_that_cannot_work_is_refused(member, expected):
    with pytest.raises(FslError, match=expected):
        Joined(backbones=(Conv4(), member)).build(False)


def test_joined_backbone_trains_its_unfrozen_members_and_starts_another_run(tiny):
    members = [{"name": "conv4", "size": 16, "filters": 4}, {"name": "conv4", "size": 20, "filters": 2, "frozen": True}]
    overrides = {"backbone": {"name": "joined", "backbones": members}, "train.episodes": 2}
    start = weights(fslkit.run(tiny, overrides, out="start", device="cpu", progress=False))
    assert [bool(start[f"backbone.members.{index}.blocks.1.norm.running_mean"].any()) for index in (0, 1)] == [
        True,
        False,
    ]
    overrides |= {"start_from": "start", "backbone.frozen": True, "backbone.backbones.0.output": "layer3_pooled"}
    loaded = weights(fslkit.run(tiny, overrides, device="cpu", progress=False))
    assert all(torch.equal(tensor, loaded[name]) for name, tensor in start.items())
    with pytest.raises(FslError, match="another backbone, with backbones.0.invert = False"):
        fslkit.check(tiny, {**overrides, "backbone.backbones.0.invert": True}, progress=False)

import pytest
import torch
from torchvision.transforms.v2 import functional

from fslkit import Draw
from fslkit.registry.lookup import Registry
from fslkit_plugins.augmentations.affine import Affine
from fslkit_plugins.augmentations.colour import Colour
from fslkit_plugins.augmentations.crop import Crop
from fslkit_plugins.augmentations.elastic import Elastic
from fslkit_plugins.augmentations.flip import Flip
from fslkit_plugins.augmentations.new_classes import NewClasses
from helpers import DEVICES

ALL = [each.load() for each in Registry.discover().listings if each.slot == "augmentation"]
IMAGES = torch.rand(2, 3, 12, 20, generator=torch.Generator().manual_seed(0))


def create_draw(labels):
    return Draw(torch.Generator(labels.device).manual_seed(0), labels)


class MaximumDraw:
    """Always draws the top of the range."""

    def uniform(self, low, high, *shape):
        return torch.full((2, *shape), float(high))

    def chance(self, probability, *shape):
        return self.uniform(0, 1, *shape) <= probability


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", ALL)
def test_each_image_gets_its_own_seeded_draw(kind, channels, device):
    images = IMAGES[:1, :channels, :, :12].repeat(16, 1, 1, 1).to(device)
    original, labels = images.clone(), torch.arange(16, device=device)
    changed = kind()(images, create_draw(labels))
    assert torch.equal(images, original)
    assert torch.equal(changed, kind()(images, create_draw(labels)))
    assert changed.shape == images.shape
    assert 0 <= changed.min() <= changed.max() <= 1
    assert len(changed.unique(dim=0)) > 1


@pytest.mark.parametrize(
    "augmentation",
    [
        Affine(degrees=0, shear=0, zoom=0, shift=0),
        Elastic(strength=0),
        Crop(area=1, stretch=1),
        Flip(probability=0),
        Colour(brightness=0, contrast=0, saturation=0),
    ],
    ids=repr,
)
def test_no_strength_is_no_change(augmentation):
    assert torch.allclose(augmentation(IMAGES, create_draw(torch.arange(2))), IMAGES, atol=1e-5)


def test_a_rotation_of_a_non_square_image_matches_torchvision():
    actual = Affine(degrees=20, shear=0, zoom=0, shift=0)(IMAGES, MaximumDraw())
    expected = functional.rotate(IMAGES, 20, functional.InterpolationMode.BILINEAR)
    assert torch.allclose(actual[..., 4:8, 6:14], expected[..., 4:8, 6:14], atol=1e-4)


@pytest.mark.parametrize("augmentation", [Crop(), Flip()], ids=repr)
def test_forward_at_size_matches_resizing_afterwards(augmentation):
    ramps = torch.stack(torch.meshgrid(torch.linspace(0, 1, 40), torch.linspace(0, 1, 60), indexing="ij"))
    images, labels = ramps.repeat(6, 1, 1, 1), torch.arange(6)
    expected = torch.nn.functional.avg_pool2d(augmentation(images, create_draw(labels)), 2)
    actual = augmentation.forward_at_size(images, create_draw(labels), (20, 30))
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)


def test_colour_matches_torchvision():
    expected = functional.adjust_saturation(
        functional.adjust_contrast(functional.adjust_brightness(IMAGES, 1.4), 1.4), 1.4
    )
    assert torch.allclose(Colour()(IMAGES, MaximumDraw()), expected, atol=1e-3)


def test_new_classes_treats_a_class_alike_and_has_eight_forms():
    changed = NewClasses()(IMAGES[:1, :, :, :12].repeat(200, 1, 1, 1), create_draw(torch.arange(100).repeat(2)))
    assert torch.equal(changed[:100], changed[100:])
    assert len(changed.unique(dim=0)) == 8


def test_unaugmented_images_are_blurred_as_much_as_a_warp_blurs():
    dot = torch.zeros(1, 1, 9, 9).index_fill(2, torch.tensor(4), 1) * (torch.arange(9) == 4)
    moved = Affine(degrees=0, shear=0, zoom=0, shift=1 / 9)(dot.repeat(4000, 1, 1, 1), create_draw(torch.arange(4000)))

    def variance(images):
        profile, positions = images.sum(dim=(1, 2)), torch.arange(9.0)
        return (profile @ positions**2 - (profile @ positions) ** 2).mean().item()

    assert variance(Affine().expected(dot)) == pytest.approx(variance(moved), rel=0.03)
    assert torch.equal(Flip().expected(dot), dot)

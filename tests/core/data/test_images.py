import numpy as np
import pytest
from PIL import Image, ImageOps

import fslkit
from fslkit import FslError, ImageFiles, ImageFormat, find_images
from fslkit.data.images.decoding import read_image

IMAGE_FORMAT = ImageFormat(height=24, width=16)
RAMP = np.linspace(0, 255, 24 * 16).reshape(24, 16).astype(np.uint8)


def save_and_read(image, path, **options):
    image.save(path, **options)
    return read_image(path, IMAGE_FORMAT).astype(int)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("RGBA", "png"), ("CMYK", "tiff"), ("RGB", "bmp"), ("RGB", "webp")],
)
def test_each_kind_of_file_gives_the_same_pixels(tmp_path, mode, suffix):
    best = {"quality": 100} if suffix == "webp" else {}
    pixels = save_and_read(Image.fromarray(RAMP).convert(mode), tmp_path / f"x.{suffix}", **best)
    assert np.abs(pixels - RAMP[..., None]).max() <= 3


def test_sixteen_bits_are_scaled(tmp_path):
    assert (save_and_read(Image.fromarray(RAMP.astype(np.uint16) * 257), tmp_path / "x.png") == RAMP[..., None]).all()


def test_rotated_phone_photo_is_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = save_and_read(Image.fromarray(np.rot90(RAMP)), tmp_path / "x.jpg", exif=exif, quality=100)
    assert np.abs(pixels - RAMP[..., None]).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_as_pillow_shows_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = save_and_read(Image.fromarray(RAMP).convert("RGB"), tmp_path / f"x.{suffix}", exif=exif.tobytes())
    with Image.open(tmp_path / f"x.{suffix}") as image:
        assert (pixels == np.asarray(ImageOps.fit(ImageOps.exif_transpose(image), (16, 24)))).all()


def test_transparency_becomes_white(tmp_path):
    assert (save_and_read(Image.new("RGBA", (9, 9), (0, 0, 0, 0)), tmp_path / "x.png") == 255).all()


def test_every_unreadable_image_is_named(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "good.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:60])
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(FslError, match=r"Cannot read 2 .*cut\.png.*empty\.jpg"):
        list(ImageFiles(find_images(tmp_path)).read(IMAGE_FORMAT))


def test_system_files_are_skipped_and_links_do_not_loop(tmp_path):
    for name in ("a.JPG", "deep/é b.png", "._a.JPG", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "up").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "a.JPG", tmp_path / "deep" / "é b.png"]


def test_reading_from_a_row_keeps_a_subclasss_own_data_in_step(photos):
    class Numbered(fslkit.ImageFiles):
        def read(self, image_format):
            return (np.full_like(each, row) for row, each in enumerate(super().read(image_format)))

    images = Numbered(fslkit.find_images(photos)[:5])
    assert [each.max() for each in images.read_from(3, ImageFormat(height=4, width=4))] == [3, 4]

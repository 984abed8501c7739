"""The decoder gives the pixels that a viewer shows, and `decoder_version=1` those of 0.2.0."""

import struct
import zlib
from pathlib import Path

import attrs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from fslkit import FslError, ImageArray, ImageFiles, ImageFormat
from fslkit.data import items
from fslkit.data.images import files as image_files
from fslkit.data.images import white_levels
from fslkit.data.images.colour_profiles import get_srgb_conversion
from fslkit.data.images.decoding import fit_image, read_image
from fslkit.data.images.files import find_page, list_pages
from fslkit.data.items import JoinedImages

FORMAT = ImageFormat(height=24, width=16)
VERSION_1 = attrs.evolve(FORMAT, decoder_version=1)
GREY = np.linspace(0, 255, 24 * 16).reshape(24, 16).astype(np.uint8)
COLOUR = np.random.default_rng(0).integers(0, 256, (24, 16, 3), np.uint8)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PRIMARIES = {  # the columns are red, green and blue in XYZ, adapted to D50
    "srgb": [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]],
    "display_p3": [[0.51512, 0.29198, 0.15710], [0.24120, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]],
    "adobe_rgb": [[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]],
}


def save_image(image, path, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def read_files(*paths):
    images = ImageFiles(paths)
    return [each.astype(int) for each in images.read(attrs.evolve(FORMAT, white_level=images.measure_white_level()))]


def get_max_error(pixels, expected):
    return np.abs(pixels.astype(int) - np.atleast_3d(expected)).max()


def write_png16(path, samples):
    height, width, channel_count = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channel_count], 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    chunks = (b"IHDR" + header, b"IDAT" + data, b"IEND")
    body = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


def write_tiff(path, *pages, byte_order="<", deflate=False):
    """Each page is an array, or a pair of an array and a dictionary of extra tags."""
    content, pointer = bytearray((b"II*\0" if byte_order == "<" else b"MM\0*") + bytes(4)), 4
    for page in pages:
        samples, extra_tags = page if isinstance(page, tuple) else (page, {})
        height, width, channel_count = np.atleast_3d(samples).shape
        data = samples.astype(samples.dtype.newbyteorder(byte_order)).tobytes()
        data = zlib.compress(data) if deflate else data
        tags = {256: width, 257: height, 258: 8 * samples.itemsize, 259: 8 if deflate else 1}
        tags |= {262: 2 if channel_count > 2 else 1, 273: len(content), 277: channel_count, 278: height}
        tags |= {279: len(data), 339: "uif".index(samples.dtype.kind) + 1} | extra_tags
        content += data + bytes(len(data) % 2)
        content[pointer : pointer + 4] = struct.pack(byte_order + "I", len(content))
        content += struct.pack(byte_order + "H", len(tags))
        content += b"".join(struct.pack(byte_order + "HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
        pointer = len(content)
        content += bytes(4)
    path.write_bytes(content)
    return path


def write_ppm16(path, samples):
    path.write_bytes(b"P6 16 24 65535\n" + samples.astype(">u2").tobytes())
    return path


def build_profile(colour_space, tags, device_class=b"mntr", connection_space=b"XYZ "):
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI", 128 + len(table) + len(body), 0x02100000) + device_class + colour_space
    header += connection_space + bytes(12) + b"acsp" + bytes(28) + struct.pack(">3i", 63190, 65536, 54061)
    return header.ljust(128, b"\0") + table + body


def build_curve(gamma):
    return b"curv" + struct.pack(">4xIH", 1, round(256 * gamma))


def build_rgb_profile(primaries, gamma):
    columns = np.rint(65536 * np.array(PRIMARIES[primaries]).T).astype(int)
    names = (b"r", b"g", b"b")
    tags = {name + b"XYZ": b"XYZ " + struct.pack(">4x3i", *column) for name, column in zip(names, columns, strict=True)}
    return build_profile(b"RGB ", tags | {name + b"TRC": build_curve(gamma) for name in names})


def encode_srgb(linear):
    linear = linear.clip(0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


DEEP_WRITERS = {
    "grey.png": (GREY, lambda path, samples: save_image(samples, path)),
    "grey.tif": (GREY, write_tiff),
    "signed.tif": (GREY, lambda path, samples: write_tiff(path, samples.astype(np.int32))),
    "grey_alpha.png": (GREY, lambda path, samples: write_png16(path, np.dstack([samples, samples | 65535]))),
    "colour.png": (COLOUR, write_png16),
    "colour_alpha.png": (
        COLOUR,
        lambda path, samples: write_png16(path, np.dstack([samples, samples[..., 0] | 65535])),
    ),
    "colour.tif": (COLOUR, write_tiff),
    "big_endian.tif": (COLOUR, lambda path, samples: write_tiff(path, samples, byte_order=">")),
    "deflate.tif": (COLOUR, lambda path, samples: write_tiff(path, samples, deflate=True)),
    "colour.ppm": (COLOUR, write_ppm16),
}


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", DEEP_WRITERS)
def test_sensor_data_in_16_bit_files_keeps_its_levels(tmp_path, name, bit_depth):
    expected, write = DEEP_WRITERS[name]
    bright = write(tmp_path / name, expected.astype(np.uint16) << bit_depth - 8)
    dark = write(tmp_path / f"dark_{name}", expected.astype(np.uint16) // 8 << bit_depth - 8)
    assert ImageFiles([bright, dark]).measure_white_level() == 2**bit_depth - 1
    bright_pixels, dark_pixels = read_files(bright, dark)
    assert get_max_error(bright_pixels, expected) == get_max_error(dark_pixels, expected // 8) == 0


@pytest.mark.parametrize("expected", [GREY, COLOUR])
def test_uint16_arrays_are_measured_through_selections_and_joins(expected):
    samples = np.stack([expected, expected // 8]).astype(np.uint16) << 4
    images = JoinedImages(ImageArray(samples), ImageArray(expected[None]))
    assert images.measure_white_level() == 4095
    assert images.select(np.array([False, False, True])).measure_white_level() is None
    pixels = list(images.read(attrs.evolve(FORMAT, white_level=4095)))
    assert list(map(get_max_error, pixels, [expected, expected // 8, expected])) == [0, 0, 0]


def test_image_above_the_white_level_is_not_saturated(tmp_path):
    path = save_image(GREY.astype(np.uint16) << 6, tmp_path / "x.png")
    assert get_max_error(read_image(path, attrs.evolve(FORMAT, white_level=1023)), GREY) <= 2


def test_one_full_range_file_does_not_set_the_white_level(tmp_path):
    paths = [save_image(GREY.astype(np.uint16) << (8 if i == 0 else 2), tmp_path / f"{i}.png") for i in range(8)]
    assert max(get_max_error(pixels, GREY) for pixels in read_files(*paths)) <= 2


@pytest.mark.parametrize("hot_value", [256, 65535])
def test_one_hot_pixel_does_not_darken_an_image(tmp_path, hot_value):
    samples, expected = GREY.astype(np.int32), GREY.copy()
    samples[0, 0], expected[0, 0] = hot_value, 255
    path = save_image(samples, tmp_path / "x.tif")
    assert get_max_error(read_files(path)[0], expected) == get_max_error(read_image(path, FORMAT), expected) == 0


@pytest.mark.parametrize(
    "page",
    [
        (65535 - GREY.astype(np.uint16) * 257, {262: 0}),
        (255 - GREY, {262: 0}),
        (1 - GREY.astype(np.float32) / 255, {262: 0}),
        GREY.astype(np.float32) / 255,
        GREY.astype(np.float32),
        np.where(GREY == 0, np.nan, GREY / 255).astype(np.float32),
        GREY.astype(np.float32) / 127.5 - 1,
        GREY.astype(np.uint32) << 24,
        (GREY.astype(np.int32) * 257 - 32768).astype(np.int16),
    ],
    ids=["inverted16", "inverted8", "inverted_float", "unit", "float255", "nan", "negative", "uint32", "int16"],
)
def test_tiff_sample_types_match_a_viewer(tmp_path, page):
    assert get_max_error(read_files(write_tiff(tmp_path / "x.tif", page))[0], GREY) <= 1


def test_measuring_decodes_only_deep_files_and_only_once(tmp_path, monkeypatch):
    paths = [save_image(GREY, tmp_path / f"x.{suffix}") for suffix in ("png", "jpg", "tif")]
    deep_path, decoded = save_image(GREY.astype(np.uint16) << 4, tmp_path / "deep.png"), []
    load_raster = white_levels.load_raster
    monkeypatch.setattr(white_levels, "load_raster", lambda image: decoded.append(image) or load_raster(image))
    assert ImageFiles(paths).measure_white_level() is None
    assert [ImageFiles([*paths, deep_path]).measure_white_level() for _ in range(2)] == [4095, 4095]
    assert len(decoded) == 1
    monkeypatch.setattr(items, "_MIN_CACHED_FILE_COUNT", 1)
    ImageFiles([*paths, deep_path]).measure_white_level()
    monkeypatch.setattr(items, "measure_file_levels", None)
    assert ImageFiles([*paths, deep_path]).measure_white_level() == 4095


def draw_cutout(foreground):
    alpha = np.zeros((24, 16), np.uint8)
    alpha[4:20, 4:12] = 255
    return Image.fromarray(np.dstack([np.broadcast_to(np.uint8(foreground), (24, 16))] * 3 + [alpha]))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "gif"])
@pytest.mark.parametrize(("foreground", "background"), [(255, 0), (235, 0), (210, 0), (128, 255), (0, 255)])
def test_flat_drawing_is_visible_against_its_background(tmp_path, mode, foreground, background):
    image = draw_cutout(foreground)
    path = (
        save_image(image, tmp_path / "x.gif") if mode == "gif" else save_image(image.convert(mode), tmp_path / "x.png")
    )
    pixels = read_image(path, FORMAT)
    assert (pixels[12, 8, 0], pixels[0, 0, 0]) == (foreground, background)


def test_shaded_and_outlined_white_objects_stay_on_white():
    outlined = np.zeros((24, 16))
    outlined[5:19, 5:11] = 255
    for foreground in (outlined, 190 + GREY // 4):
        assert fit_image(draw_cutout(foreground), FORMAT)[0, 0, 0] == 255


def test_white_logo_with_a_dark_detail_is_on_black():
    foreground = np.full((24, 16), 255)
    foreground[8:12, 6:10] = 60
    assert fit_image(draw_cutout(foreground), FORMAT)[0, 0, 0] == 0


@pytest.mark.parametrize("size", [(96, 24), (25, 97), (33, 32), (7, 5), (50, 50)])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_padding_equals_imageops_pad_whatever_the_crop_share(size, channel_count):
    image = Image.fromarray(COLOUR).resize(size).convert("L" if channel_count == 1 else "RGB")
    image_format = ImageFormat(height=32, width=32, channels=channel_count, fit="pad", crop_share=0.875)
    expected = ImageOps.pad(image, (32, 32), color=(128,) * channel_count)
    assert get_max_error(fit_image(image, image_format), np.asarray(expected)) == 0


def test_padding_equals_cropping_for_a_square_image_and_keeps_a_thin_strip():
    padded, square = ImageFormat(height=32, width=32, fit="pad"), Image.fromarray(COLOUR).resize((75, 75))
    assert (fit_image(square, padded) == fit_image(square, attrs.evolve(padded, fit="crop"))).all()
    assert (fit_image(Image.new("L", (5000, 2)), padded) == 0).sum() == 32 * 3


@pytest.mark.parametrize(("primaries", "gamma"), [("srgb", 1), ("display_p3", 2.25), ("adobe_rgb", 2.25)])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_rgb_profiles_are_converted_to_srgb(tmp_path, primaries, gamma, mode):
    source = 96 + COLOUR // 3
    matrix = np.linalg.solve(PRIMARIES["srgb"], PRIMARIES[primaries])
    expected, image = encode_srgb((source / 255) ** gamma @ matrix.T), Image.fromarray(source).convert(mode)
    if mode == "RGBA":
        image.putpixel((0, 0), (0, 0, 0, 0))
        expected[0, 0] = 255
    path = save_image(image, tmp_path / "x.png", icc_profile=build_rgb_profile(primaries, gamma))
    assert get_max_error(read_image(path, FORMAT), expected) <= 2


def test_linear_grey_profiles_and_png_gamma_are_converted_to_srgb(tmp_path):
    (metadata := PngImagePlugin.PngInfo()).add(b"gAMA", struct.pack(">I", 100_000))
    profiles = build_profile(b"GRAY", {b"kTRC": build_curve(1)}), build_rgb_profile("srgb", 1)
    for options in ({"pnginfo": metadata}, *({"icc_profile": profile} for profile in profiles)):
        pixels = read_image(save_image(GREY, tmp_path / "x.png", **options), attrs.evolve(FORMAT, channels=1))
        assert get_max_error(pixels[1:], encode_srgb(GREY / 255)[1:]) <= 2


def test_cmyk_profile_is_applied(tmp_path):
    """The profile maps every ink combination without black to L* = 50, which is 119 in sRGB."""
    ramp, matrix = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    table = (
        b"mft1" + struct.pack(">4x3Bx", 4, 3, 2) + matrix + 4 * ramp + bytes([128] * 3 + [0, 128, 128]) * 8 + 3 * ramp
    )
    profile = build_profile(b"CMYK", {b"A2B0": table}, b"prtr", b"Lab ")
    path = save_image(Image.new("CMYK", (32, 48), (255, 0, 0, 0)), tmp_path / "x.tif", icc_profile=profile)
    assert get_max_error(read_image(path, FORMAT), 119) <= 2


def test_srgb_needs_no_conversion():
    for metadata in ({"icc_profile": SRGB_PROFILE}, {"gamma": 0.45455}, {"gamma": 1.0, "srgb": 0}):
        (image := Image.fromarray(COLOUR)).info = metadata
        assert get_srgb_conversion(image) is None


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_each_tiff_page_is_an_item(tmp_path, options):
    first, *rest = (Image.fromarray(each) for each in (GREY, COLOUR, 255 - GREY))
    path = save_image(first, tmp_path / "x.tif", save_all=True, append_images=rest, **options)
    files = ImageFiles([save_image(GREY, tmp_path / "x.png"), path])
    with pytest.raises(FslError, match="3 pages"):
        list(files.read(FORMAT))
    assert get_max_error(list(files.read(VERSION_1))[1], GREY) == 0
    pages, indices = files.expand_pages()
    assert (indices.tolist(), len(set(pages.digests)), pages.name(2)) == ([0, 1, 1, 1], 4, f"{path}#page=2")
    assert list(map(get_max_error, pages.read(FORMAT), [GREY, GREY, COLOUR, 255 - GREY])) == [0] * 4
    assert find_page(Path(pages.name(2))) == pages.paths[2]


def test_deep_colour_pages_keep_their_levels(tmp_path):
    path = write_tiff(tmp_path / "x.tif", *(each.astype(np.uint16) << 4 for each in (COLOUR, ~COLOUR)), byte_order=">")
    assert list(map(get_max_error, read_files(*list_pages(path)), [COLOUR, ~COLOUR])) == [0, 0]


def test_thumbnails_pyramid_levels_and_animations_are_not_pages(tmp_path):
    small, frames = GREY[::2, ::2], {"save_all": True, "append_images": [Image.fromarray(~GREY)]}
    paths = [
        write_tiff(tmp_path / "thumbnail.tif", GREY, (small, {254: 1})),
        write_tiff(tmp_path / "thumbnail_first.tif", (small, {254: 1}), GREY),
        write_tiff(tmp_path / "pyramid.tif", GREY, (small, {322: 16, 323: 16})),
        save_image(GREY, tmp_path / "phone.jpg", format="MPO", quality=100, **frames),
        save_image(GREY, tmp_path / "animation.gif", **frames),
    ]
    assert [list_pages(path) for path in paths] == [[path] for path in paths]
    assert max(get_max_error(pixels, GREY) for pixels in read_files(*paths)) <= 2


@pytest.mark.parametrize("image_format", [FORMAT, VERSION_1])
def test_malformed_or_large_metadata_is_ignored(tmp_path, image_format):
    (metadata := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 3_000_000, zip=True)
    for name, options in {
        "exif.jpg": {"exif": b"Exif\0\0" + bytes(32), "dpi": (72, 72), "quality": 100},
        "exif.png": {"exif": b"Exif\0\0" + bytes(32)},
        "profile.png": {"icc_profile": bytes(1_500_000)},
        "text.png": {"pnginfo": metadata},
    }.items():
        assert get_max_error(read_image(save_image(GREY, tmp_path / name, **options), image_format), GREY) <= 2


def test_200_megapixel_jpeg_is_read_and_pillow_limits_are_restored(tmp_path, recwarn):
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    path = save_image(Image.new("L", (16320, 12240), 90), tmp_path / "x.jpg")
    assert get_max_error(read_image(path, FORMAT), 90) == 0
    assert limits == (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK)
    assert not recwarn.list


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [25_000, 60_000])
def test_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "x.pgm").write_bytes(b"P5 %d %d 255\n" % (side, side))
    with pytest.raises(FslError, match=f"more than {image_files.MAX_PIXEL_COUNT:,} pixels"):
        read_image(tmp_path / "x.pgm", FORMAT)


def test_rotated_heic_photo_is_upright():
    assert get_max_error(read_image(Path(__file__).with_name("rotated_ramp.heic"), FORMAT), GREY) <= 3


def test_decoder_version_1_keeps_its_pixels(tmp_path):
    deep_grey, deep_colour = GREY.astype(np.uint16) << 4, COLOUR.astype(np.uint16) << 4
    expected_by_path = {
        save_image(deep_grey, tmp_path / "grey.png"): GREY >> 4,
        write_png16(tmp_path / "colour.png", deep_colour): COLOUR >> 4,
        write_tiff(tmp_path / "inverted.tif", (deep_grey, {262: 0})): GREY >> 4,
        save_image(GREY.astype(np.int32), tmp_path / "int32.tif"): GREY,
        save_image(draw_cutout(255), tmp_path / "white.png"): 255,
        save_image(COLOUR, tmp_path / "linear.png", icc_profile=build_rgb_profile("srgb", 1)): COLOUR,
    }
    for path, expected in expected_by_path.items():
        assert get_max_error(read_image(path, attrs.evolve(VERSION_1, white_level=4095)), expected) == 0

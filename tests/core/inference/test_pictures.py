"""Every image gets its own prediction, however the caller supplies it."""

import base64
import io
import tracemalloc
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import fslkit
from fslkit import FslError, ImageFormat
from fslkit.data.image_inputs import iterate_images, materialise_images, measure_white_level, read_image_input
from fslkit.inference.clustering import ClusterAssignment
from fslkit.model.embedder import Embedder
from fslkit.model.network import Model
from fslkit.reports.galleries import write_clusters
from helpers import Page, fit

FORMAT = ImageFormat(height=16, width=16)


@pytest.fixture
def model(trained, examples):
    return fit(examples, run=trained)


@pytest.fixture
def frames(examples):
    """One image of each class."""
    return [np.array(Image.open(path)) for path in sorted(examples.glob("*/0.png"))]


def write_pages(frames, path):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest)
    return path


def reuse_array(frames):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        yield buffer


def reuse_tensor(frames):
    return map(torch.from_numpy, reuse_array(frames))


def reuse_batch(frames):
    return ([buffer[None]] for buffer in reuse_array(frames))


def reuse_pil_image(frames):
    image = Image.fromarray(frames[0])
    for frame in frames:
        image.paste(Image.fromarray(frame))
        yield image


def close_files(frames):
    for frame in frames:
        Image.fromarray(frame).save("frame.png")
        with Image.open("frame.png") as image:
            yield image


def iterate_pages(frames):
    with Image.open(write_pages(frames, Path("pages.tif"))) as pages:
        yield from ImageSequence.Iterator(pages)


def write_tiff(frames):
    return write_pages(frames, Path("pages.tif"))


@pytest.mark.parametrize(
    "supply", [reuse_array, reuse_tensor, reuse_batch, reuse_pil_image, close_files, iterate_pages, write_tiff]
)
def test_each_frame_has_its_own_prediction(model, frames, trained, supply):
    assert [each.label for each in model.predict(supply(frames))] == model.classes
    assert np.array_equal(model.features(supply(frames)), model.features(frames))
    assert np.array_equal(
        [read_image_input(each, FORMAT) for each in iterate_images(materialise_images(supply(frames)))], frames
    )
    refitted = fit({"first": supply(frames[:2]), "second": frames[2:]}, run=trained)
    assert len(refitted.examples.features.unique(dim=0)) == 4


@pytest.mark.parametrize("supply", [reuse_array, reuse_batch, close_files, iterate_pages])
def test_each_labelled_frame_is_its_own_example(frames, trained, supply):
    model = fit(supply(frames), list("abcd"), run=trained)
    assert [each.label for each in model.predict(frames)] == list("abcd")


def test_each_page_is_an_example_and_is_clustered(frames, trained, tmp_path):
    for name, pages in {"first": frames[:2], "second": frames[2:]}.items():
        (tmp_path / "stacks" / name).mkdir(parents=True)
        write_pages(pages, tmp_path / "stacks" / name / "pages.tif")
    assert len(fit(tmp_path / "stacks", run=trained).description.examples) == 4
    images, overrides = (
        [tmp_path / "stacks", reuse_array(frames)],
        ["pseudo_labeller=kmeans", "pseudo_labeller.clusters=4"],
    )
    clusters = [each.cluster for each in fslkit.cluster(images, run=trained, overrides=overrides, progress=False)]
    assert (clusters[:4], len(set(clusters))) == (clusters[4:], 4)


def test_pages_are_named_and_a_name_selects_its_page(model, frames):
    predictions = model.predict(write_pages(frames, Path("pages.tif")))
    assert [each.path for each in predictions] == [f"pages.tif#page={number}" for number in (1, 2, 3, 4)]
    assert [each.label for each in model.predict(predictions[2].path)] == [model.classes[2]]


def test_file_that_a_generator_rewrites_is_refused(frames):
    def rewrite_file():
        for size, frame in enumerate(frames, 8):
            Image.fromarray(frame[:size]).save("frame.bmp")
            yield "frame.bmp"

    with pytest.raises(FslError, match="rewritten"):
        list(iterate_images(rewrite_file()))


def test_closed_or_truncated_pil_image_gets_an_error_row(model, examples):
    with Image.open(path := examples / "class00" / "0.png") as closed:
        pass
    truncated = Image.open(io.BytesIO(path.read_bytes()[:100]))
    predictions = model.predict([closed, iter([truncated, path])])
    assert "closed" in predictions[0].error
    assert "truncated" in predictions[1].error
    assert predictions[2].label == "class00"


def test_stream_holds_few_full_size_frames(model):
    frame, thread_count = np.zeros((600, 600, 3), np.uint8), torch.get_num_threads()
    model.predict(frame)
    tracemalloc.start()
    try:
        assert sum(1 for _ in model.stream(frame for _ in range(70))) == 70
        assert tracemalloc.get_traced_memory()[1] < (2 * thread_count + 6) * frame.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "value",
    [
        *map(np.zeros, [(64, 64, 6), (64, 64, 2), (48, 64, 31), (28, 28, 28), (3, 64, 64), (2, 3, 64, 64)]),
        *map(np.zeros, [(), (0,), (5,), (0, 0), (8, 0, 3)]),
        np.zeros((8, 8), complex),
        np.zeros((8, 8), object),
        np.zeros((8, 8), "datetime64[s]"),
        np.array(None),
        torch.zeros(8, 8).to_sparse(),
        torch.zeros(8, 8, device="meta"),
        b"\x89PNG",
        io.BytesIO(),
    ],
)
def test_ambiguous_shapes_and_other_types_are_refused(value):
    with pytest.raises(FslError):
        list(iterate_images(value))


@pytest.mark.parametrize(
    ("shape", "count"), [((8, 9), 1), ((8, 9, 4), 1), ((100, 28, 28), 100), ((2, 8, 9, 1), 2), ((0, 8, 8, 3), 0)]
)
def test_unambiguous_shapes_are_split_into_images(shape, count):
    assert len(list(iterate_images(np.zeros(shape, np.uint8)))) == count


def test_bfloat16_tensors_are_read_and_nan_is_named(frames):
    [image] = iterate_images((torch.from_numpy(frames[0]) / 255).bfloat16())
    assert np.abs(read_image_input(image, FORMAT).astype(int) - frames[0]).max() <= 1
    with pytest.raises(FslError, match="NaN"):
        read_image_input(np.full((8, 8), np.nan), FORMAT)


def test_white_level_is_measured_for_every_kind_of_image(frames):
    samples = frames[0][..., 0].astype(np.uint16) << 4
    Image.fromarray(samples).save("deep.png")
    for value in (samples, samples.astype(">u2"), Image.fromarray(samples), iter([Image.open("deep.png")]), "deep.png"):
        images = list(iterate_images([frames[1], value]))
        assert measure_white_level(images) == 4095
        assert (read_image_input(images[1], attrs.evolve(FORMAT, white_level=4095)) == frames[0][..., :1]).all()
    assert measure_white_level(frames) is None


def test_single_photo_is_embedded_alone_and_its_prediction_agrees_to_rounding(model, frames, monkeypatch):
    frames = [frame[1:] for frame in frames]  # not in the feature cache
    model.embedder.batch_size = (1 << 23) // (16 * 16)  # as on a GPU
    in_batch, batch_sizes, embed = model.predict(frames)[0], [], Model.embed
    monkeypatch.setattr(Model, "embed", lambda self, images: batch_sizes.append(len(images)) or embed(self, images))
    [alone] = model.predict(frames[0])
    model.features(frames[0])
    assert batch_sizes == [1, 1]
    assert (alone.label, alone.familiarity) == (in_batch.label, pytest.approx(in_batch.familiarity, abs=1e-3))


def test_feature_cache_key_covers_decoding(model):
    network, keys = model.network, set()
    base_format = attrs.evolve(network.image, fit="crop")
    for changes in ({}, {"fit": "pad"}, {"white_level": 1023}, {"decoder_version": 1}):
        network.image = attrs.evolve(base_format, **changes)
        keys.add(Embedder(network).key)
    assert len(keys) == 4


@pytest.mark.parametrize(("fit_mode", "shows_edge"), [("pad", True), ("crop", False)])
def test_gallery_shows_the_frame_that_the_network_saw(tmp_path, fit_mode, shows_edge):
    (wide := np.zeros((32, 128), np.uint8))[:, :32] = 255
    write_clusters(
        tmp_path / "x.html", [ClusterAssignment("x", 1, 1.0, None)], [wide], attrs.evolve(FORMAT, fit=fit_mode)
    )
    [address] = (each for each in Page(tmp_path / "x.html").addresses if each.startswith("data:image/webp"))
    assert (np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1])))).max() > 200) == shows_edge


def test_predict_writes_a_row_for_each_page_and_frame(model, frames):
    images = [write_pages(frames, Path("pages.tif")), reuse_array(frames)]
    fslkit.predict(model, images, out="x.csv", report="x.html", progress=False)
    rows = Path("x.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert [row.split(",")[1] for row in rows] == 2 * model.classes

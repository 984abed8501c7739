import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import fslkit
from fslkit import FslError, Progress
from fslkit.base.events import subscribe_observer
from fslkit.data import items
from fslkit.model.network import Model
from fslkit.storage import content_digests as digests
from fslkit.storage.cache import arrays
from helpers import fsl, have_same_weights, run, write_classes

FROZEN = ["backbone.frozen=true", "loss=none"]


@pytest.fixture
def count_work(monkeypatch, empty_cache):
    """Runs a recipe, and returns the numbers of images that it decoded and embedded."""
    counts = {}
    read_image, embed = items.read_image, Model.embed

    def counted_read(path, image_format):
        counts["decoded"] += [path] * (image_format.height <= 20)  # the signatures of near-copies use a larger one
        return read_image(path, image_format)

    def counted_embed(model, images):
        counts["embedded"] += 0 if model.training else int(images.flatten(1).any(dim=1).sum())  # without padding
        return embed(model, images)

    monkeypatch.setattr(items, "read_image", counted_read)
    monkeypatch.setattr(Model, "embed", counted_embed)

    def count_work(*arguments):
        counts.update(decoded=[], embedded=0)
        shutil.rmtree("runs", ignore_errors=True)
        run(*arguments)
        return len(counts["decoded"]), counts["embedded"]

    return count_work


def test_images_are_decoded_once_and_embedded_once_for_all_figures(count_work, tiny):
    assert count_work(tiny, "evaluate.ways=2,3,4", "evaluate.shots=1,2") == (96 + 32, 32)
    assert count_work(tiny, "seed=1") == (0, 32)


def test_frozen_features_are_cached_by_settings_and_weights(count_work, tiny):
    assert count_work(tiny, *FROZEN) == (32, 32)
    assert count_work(tiny, *FROZEN, "evaluate.ways=2") == (0, 0)
    assert count_work(tiny, *FROZEN, "seed=1") == (0, 32)
    assert count_work(tiny, *FROZEN, "backbone.invert=true") == (0, 32)
    assert count_work(tiny, *FROZEN, "augmentation=affine") == (0, 32)
    assert count_work(tiny, *FROZEN, "backbone.size=20") == (32, 32)


def test_the_caches_follow_content_and_not_paths(count_work, tiny, photos, tmp_path):
    count_work(tiny, *FROZEN)
    shutil.copytree(photos, "moved")
    assert count_work(tiny, *FROZEN, "dataset.root=moved") == (0, 0)
    for directory in write_classes(tmp_path / "other", 20, 1, seed=5).iterdir():
        shutil.copy(directory / "0.png", tmp_path / "moved" / directory.name)
    assert count_work(tiny, *FROZEN, "dataset.root=moved") == (32, 4)


@pytest.mark.parametrize("byte_count", [0, 20, 200])
def test_a_truncated_entry_is_rebuilt(count_work, tiny, empty_cache, byte_count):
    count_work(tiny, *FROZEN)
    for path in empty_cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:byte_count])
    assert count_work(tiny, *FROZEN) == (32, 32)


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_a_flipped_bit_is_found_in_pixels_and_in_features(count_work, tiny, empty_cache):
    count_work(tiny, *FROZEN)
    [pixels], [features] = (list(empty_cache.glob(f"{kind}/{'?' * 32}")) for kind in ("pixels", "features"))
    with closing(sqlite3.connect(features)) as database:
        [value] = database.execute("SELECT value FROM features").fetchone()
    flip_bit(features, features.read_bytes().index(value) + 5)
    assert count_work(tiny, *FROZEN) == (0, 1)
    flip_bit(pixels, 1000)
    assert count_work(tiny, *FROZEN, "seed=1") == (32, 32)


@pytest.mark.parametrize("name", ["weights.safetensors", "run.json", "recipe.toml"])
def test_a_corrupt_start_is_trained_again(tiny, empty_cache, name):
    start = ["start_from.loss=softmax", "start_from.sampler.queries=2", "start_from.train.episodes=3"]
    first = run(tiny, *start, out="first")
    [path] = empty_cache.glob(f"runs/*/{name}")
    path.write_bytes(path.read_bytes()[:-20])
    assert have_same_weights(first, run(tiny, *start, out="second"))


def test_decoding_resumes_where_it_was_stopped(count_work, tiny, monkeypatch):
    def stop(event):
        if isinstance(event, Progress) and (event.task, event.done) == ("Decoding images", 20):
            raise KeyboardInterrupt

    monkeypatch.setattr(arrays, "SEAL_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt), subscribe_observer(stop):
        count_work(tiny, *FROZEN)
    assert count_work(tiny, *FROZEN) == (12, 32)
    resumed = run(tiny, *FROZEN).results
    fslkit.clear_cache()
    assert run(tiny, *FROZEN, out="fresh").results == resumed


def test_a_new_plugin_version_misses_the_features(count_work, tiny, toys):
    count_work(tiny, *FROZEN)
    toys.listings = [each._replace(version="99") if each.slot == "backbone" else each for each in toys.listings]
    assert count_work(tiny, *FROZEN) == (0, 32)
    toys.listings = [each._replace(version="99") for each in toys.listings]
    assert count_work(tiny, *FROZEN) == (0, 0)  # files are decoded by fslkit, whichever data set lists them
    assert count_work(tiny, *FROZEN, "seed=1") == (32, 32)


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(monkeypatch):
    monkeypatch.setattr(digests, "_MAX_TIMESTAMP_RESOLUTION_NS", 0)
    Path("image").write_bytes(b"one")
    stamp, before = Path("image").stat(), digests.compute_file_digests([Path("image")])
    time.sleep(0.02)
    Path("image").write_bytes(b"two")
    os.utime("image", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert digests.compute_file_digests([Path("image")]) != before


@pytest.mark.parametrize("change", ["label", "split"])
def test_a_moved_image_or_another_split_creates_another_start_and_run(tiny, photos, empty_cache, change):
    shutil.copytree(photos, "data")
    settings = ["dataset.root=data", "start_from.loss=softmax", "start_from.sampler.queries=2"]
    first = run(tiny, *settings, "start_from.train.episodes=2")
    if change == "label":
        Path("data/class00/7.png").rename("data/class01/-.png")
    second = run(tiny, *settings, "start_from.train.episodes=2", f"dataset.seed={int(change == 'split')}")
    assert (first != second, len(list(empty_cache.glob("runs/*/results.json")))) == (True, 2)


def test_the_cache_is_shown_and_cleared_and_other_files_stay(tiny, empty_cache):
    run(tiny, *FROZEN)
    (empty_cache / "runs/mine").mkdir(parents=True)
    usage = {each["kind"]: each for each in json.loads(fsl("cache", "--json").stdout)}
    assert (usage["pixels"]["entries"], usage["pixels"]["size"] >= 32 * 16 * 16, usage["runs"]["entries"]) == (
        1,
        True,
        0,
    )
    assert "pixels" in fsl("cache", "clear", "pixels").stdout
    assert [each.kind for each in fslkit.cache_usage() if each.size and each.kind not in ("digests", "signatures")] == [
        "features"
    ]
    assert "Did you mean 'features'" in fsl("cache", "clear", "feature").stderr
    fsl("cache", "clear")
    assert (sum(each.size for each in fslkit.cache_usage()), (empty_cache / "runs/mine").exists()) == (0, True)


def test_a_cache_too_large_for_its_disk_is_refused(tiny, empty_cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000))
    with pytest.raises(FslError, match="set FSL_CACHE_DIR"):
        run(tiny)

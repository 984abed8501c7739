"""Runs, `fit` and `predict` share one feature cache."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fslkit
from fslkit.base.seeding import CPU
from fslkit.model.data_sizes import DataSizes
from fslkit.model.embedder import Embedder
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.model.streaming import extract_features, stream_features
from fslkit.storage.cache.features import FeatureCache
from helpers import fit, run


@pytest.fixture
def batches(monkeypatch, empty_cache):
    """The size of each batch that is embedded in evaluation mode, with and without its padding."""
    sizes, embed = [], Model.embed

    def record_embed(model, images):
        sizes.extend([] if model.training else [(len(images), int(images.flatten(1).any(dim=1).sum()))])
        return embed(model, images)

    monkeypatch.setattr(Model, "embed", record_embed)
    return sizes


@pytest.fixture
def model(tiny):
    """Its batch is 8 images, and larger than one photo."""
    options = ["backbone.size=96", "backbone.filters=2", "backbone.frozen=true", "loss=none", "precision=float32"]
    return Model(fslkit.check(tiny, options, progress=False), DataSizes(0, 0), CPU, initialise=True)


@pytest.fixture
def paths(photos):
    return sorted(photos.glob("*/*.png"))[:11]


def predict_features(model, images):
    chunks = stream_features(Embedder(model), images, store_all=False)
    return torch.tensor(np.stack([each.features for chunk in chunks for each in chunk]))


def test_features_of_a_run_serve_fit_and_predict_and_the_reverse(tiny, photos, batches):
    options = ["backbone.frozen=true", "loss=none", "precision=float32"]
    finished = run(tiny, *options)
    run_count = sum(count for _, count in batches)
    fitted = fit(photos, run=finished)
    assert 0 < run_count < sum(count for _, count in batches) == 160
    batches.clear()
    fitted.predict(photos)
    run(tiny, *options, "evaluate.split=validation")
    assert batches == []


def test_cached_features_are_bit_exact_whichever_path_computed_them(model, paths, batches):
    from_run = SplitLoader(fslkit.ImageFiles(paths), model).load_features()
    assert batches == [(8, 8), (8, 3)]
    fslkit.clear_cache()
    assert torch.equal(extract_features(Embedder(model), paths[::-1][:10]), from_run.flip(0)[:10])


def test_predict_caches_only_files_in_full_batches(model, paths, batches):
    first = predict_features(model, paths)
    assert torch.equal(predict_features(model, paths), first)
    predict_features(model, paths[-1:])
    SplitLoader(fslkit.ImageFiles(paths), model).load_features()
    assert batches == [(8, 8), (3, 3), (3, 3), (1, 1), (8, 3)]
    batches.clear()
    for _ in range(2):
        predict_features(model, [np.asarray(Image.open(path)) for path in paths[:8]])
    assert batches == [(8, 8), (8, 8)]


def test_predict_continues_if_the_cache_is_full(model, paths, empty_cache, monkeypatch):
    def fail_put(cache, features):
        raise fslkit.FslError("database or disk is full")

    monkeypatch.setattr(FeatureCache, "put", fail_put)
    assert len(predict_features(model, paths)) == len(paths)


def test_pages_have_the_same_key_in_a_run_and_in_predict(model, paths, batches):
    first, *others = map(Image.open, paths[:3])
    first.save("pages.tif", save_all=True, append_images=others)
    pages = fslkit.ImageFiles([Path("pages.tif")]).expand_pages()[0]
    assert torch.equal(SplitLoader(pages, model).load_features(), predict_features(model, pages.paths))
    assert batches == [(8, 3)]

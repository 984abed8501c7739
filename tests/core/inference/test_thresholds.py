"""Rejection thresholds depend neither on one example nor on a class's size."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import norm

import fslkit
from fslkit.inference.candidates import CandidateSource
from fslkit.inference.examples import ClassTable, Examples
from fslkit.inference.familiarity import estimate_quantiles, get_threshold
from fslkit.inference.selection import select_classifier
from fslkit_plugins.classifiers.nearest import Nearest
from helpers import fit
from photo_toys import draw_scene, write_scenes

CLASSES = {"a": 1, "b": 2, "c": 3}


def draw_points(centres, sizes, rng, spread):
    """`centres` is `[classes, modes, D]`."""
    labels = np.arange(len(sizes)).repeat(sizes)
    points = centres[labels, np.arange(len(labels)) % centres.shape[1]]
    return torch.from_numpy(points + spread * rng.normal(size=points.shape)).float(), torch.from_numpy(labels)


def fit_nearest(features, labels, unlabelled=None, anchors="means"):
    ways, classifier = int(labels.max()) + 1, Nearest(anchors=anchors, metric="cosine", shrinkage=0.0)
    source = CandidateSource("nearest", classifier.eval(), ClassTable(list(range(ways))))
    return select_classifier(Examples(features, labels, ways), [source], torch.arange(len(labels)), unlabelled)


def find_rejected(selection, features, rate=0.05):
    return (selection.familiarity.score(features) < get_threshold(selection.familiarity.quantiles, rate)).numpy()


@pytest.mark.parametrize("anchors", ["means", "examples"])
@pytest.mark.parametrize("sizes", [[1] * 6 + [10] * 6, [2] * 6 + [40] * 6])
def test_rejection_rate_is_independent_of_class_size(sizes, anchors):
    rates = []
    for rng in map(np.random.default_rng, range(10)):
        centres = rng.normal(size=(12, 1, 64))
        selection = fit_nearest(*draw_points(centres, sizes, rng, 0.8), anchors=anchors)
        rates.append(find_rejected(selection, draw_points(centres, [50] * 12, rng, 0.8)[0]).reshape(2, -1).mean(axis=1))
    assert np.mean(rates, axis=0) == pytest.approx([0.05, 0.05], abs=0.04)


@pytest.mark.parametrize("anchors", ["means", "examples"])
@pytest.mark.parametrize(
    ("sizes", "outlier_labels"), [([8, 8, 8], [1]), ([8, 8, 8], [1, 1]), ([8, 8, 8], [0, 2]), ([12, 12, 1], [2])]
)
def test_outliers_are_named_and_change_no_threshold(sizes, outlier_labels, anchors):
    rng = np.random.default_rng(0)
    features, labels = draw_points(2 + rng.normal(size=(3, 1, 64)), sizes, rng, 0.3)
    foreign = draw_points(rng.normal(size=(1, 1, 64)), [22], rng, 0.3)[0]
    clean = fit_nearest(features, labels, anchors=anchors)
    features = torch.cat([features, foreign[: len(outlier_labels)]])
    selection = fit_nearest(features, torch.cat([labels, torch.tensor(outlier_labels)]), anchors=anchors)
    assert (clean.familiarity.outlier_rows.tolist(), selection.familiarity.outlier_rows.tolist()) == (
        [],
        [*range(len(labels), len(features))],
    )
    assert torch.equal(selection.familiarity.quantiles, clean.familiarity.quantiles)
    assert find_rejected(selection, foreign).all()


def test_diverse_class_has_no_outliers():
    rng = np.random.default_rng(0)
    features, labels = draw_points(rng.normal(size=(4, 1, 64)), [8] * 4, rng, 0.2)
    features[labels == 3] = torch.from_numpy(rng.normal(size=(8, 64))).float()
    assert fit_nearest(features, labels).familiarity.outlier_rows.tolist() == []


def test_outlier_does_not_admit_foreign_unlabelled_images():
    rng = np.random.default_rng(0)
    centres = 2 + rng.normal(size=(3, 1, 64))
    features, labels = draw_points(centres, [8] * 3, rng, 0.3)
    foreign = draw_points(rng.normal(size=(1, 1, 64)), [21], rng, 0.3)[0]
    features, labels = torch.cat([features, foreign[:1]]), torch.cat([labels, labels[:1]])
    assert len(fit_nearest(features, labels, foreign[1:]).examples.labels) == len(labels)


def test_lowest_value_has_bounded_effect_on_quantiles():
    values, labels = torch.from_numpy(norm.ppf(np.arange(1, 25) / 25)), torch.arange(24) % 3
    assert get_threshold(estimate_quantiles(values, labels), 0.2) == pytest.approx(norm.ppf(0.2), abs=1e-3)
    values[0] = -1000
    assert get_threshold(estimate_quantiles(values, labels), 0.05) == pytest.approx(norm.ppf(0.05), abs=0.5)


def test_large_class_does_not_set_the_quantiles():
    labels = torch.tensor([0] * 1000 + [1, 2, 3] * 10)
    values = torch.cat([torch.full((1000,), 100.0), torch.arange(30.0)])
    assert get_threshold(estimate_quantiles(values, labels), 0.25) == pytest.approx(9.5, abs=0.5)


def test_fit_names_an_outlier_and_still_rejects_foreign_images(pooling):
    examples = write_scenes("examples", CLASSES, 8)
    draw_scene(99).save(examples / "b" / "odd.png")
    model = fit(examples, overrides=pooling, out="model")
    assert model.assessment.outliers == [str(examples / "b" / "odd.png")]
    assert "odd.png" in str(model)
    predictions = fslkit.load("model").predict(map(draw_scene, range(100, 120)), reject=0.05)
    assert [each.label for each in predictions] == ["unknown"] * 20


def test_class_named_unknown_is_never_a_rejection(pooling):
    model = fit(write_scenes("examples", {"a": 1, "unknown": 2}, 10), overrides=pooling)
    assert model.predict(Path("examples/unknown/0.png"))[0].label == "unknown"
    with pytest.raises(fslkit.FslError, match="one of the classes"):
        model.predict("examples", reject=0.1)

from collections import Counter

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.stats import chisquare

from fslkit import Classes, Support, squared_distances


def test_squared_distances_match_scipy():
    points, others = torch.randn(2, 7, 5, generator=torch.Generator().manual_seed(0))
    assert np.allclose(squared_distances(points, others), cdist(points, others, "sqeuclidean"), atol=1e-5)


def test_means_allow_uneven_shots_in_any_order():
    features = torch.arange(10.0).view(1, 5, 2)
    means = Support(features, torch.tensor([[1, 0, 1, 1, 0]]), 2).means()[0]
    assert torch.allclose(means, torch.stack([features[0, [1, 4]].mean(0), features[0, [0, 2, 3]].mean(0)]))


def test_draws_stay_in_class_and_repeat_only_in_small_classes():
    rng = np.random.default_rng(0)
    for _ in range(50):
        labels = np.concatenate([np.arange(5), rng.integers(-1, 5, rng.integers(0, 40))])
        classes, count = Classes(rng.permutation(labels)), int(rng.integers(1, 9))
        for label, rows in enumerate(classes.draw(np.arange(5), count, rng)):
            assert (classes.labels[rows] == label).all()
            assert len(set(rows)) == min(count, classes.sizes[label])


def test_every_ordered_draw_is_equally_likely():
    rows = Classes(np.zeros(4, dtype=int)).draw(np.zeros(12000, dtype=int), 3, np.random.default_rng(0))
    counts = Counter(map(tuple, rows))
    assert len(counts) == 24
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_scatter_means_match_one_hot_means(monkeypatch):
    support = Support(torch.randn(2, 9, 4), torch.tensor([[0, 1, 2, 2, 2, 1, 0, 0, 0], [2, 1, 0] * 3]), 3)
    expected = support.means()
    monkeypatch.setattr("fslkit.contracts.support._MAX_ONE_HOT_ELEMENTS", 0)
    assert torch.allclose(support.means(), expected, atol=1e-6)

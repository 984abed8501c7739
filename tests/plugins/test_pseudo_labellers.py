import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score, silhouette_samples

import fslkit
from fslkit_plugins.pseudo_labellers import pairs
from fslkit_plugins.pseudo_labellers.adaptive import Adaptive, compute_silhouettes
from fslkit_plugins.pseudo_labellers.dbscan import Dbscan
from fslkit_plugins.pseudo_labellers.hdbscan import Hdbscan
from fslkit_plugins.pseudo_labellers.kmeans import KMeans
from helpers import DEVICES, blobs

DISTANCES = ["krjd", "euclidean", "cosine"]
LABELLERS = [
    *(Dbscan(distance=distance, pairs_per_point=10) for distance in DISTANCES),
    *(Hdbscan(distance=distance) for distance in DISTANCES),
    *(KMeans(distance=distance, clusters=15) for distance in DISTANCES[1:]),
]


def run_labeller(labeller, points):
    return labeller.label(points, np.random.default_rng(0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("labeller", LABELLERS, ids=lambda labeller: f"{type(labeller).__name__}-{labeller.distance}")
def test_well_separated_clusters_are_found(labeller, device):
    points, true_labels = blobs(15, 20, spread=0.2)
    labels = run_labeller(labeller, points.to(device)).labels
    assert (labels >= 0).mean() > 0.6
    assert adjusted_rand_score(true_labels[labels >= 0], labels[labels >= 0]) > 0.85


@pytest.mark.parametrize("distance", DISTANCES[1:])
def test_euclidean_and_cosine_distances_match_scikit_learn(distance):
    points, _ = blobs(150, 20, spread=0.5)
    clustering = run_labeller(Dbscan(distance=distance), points)
    eps = np.sort(pdist(points, distance))[: 6 * len(points)].mean()
    assert clustering.details["eps"] == pytest.approx(eps, rel=1e-4)
    expected = DBSCAN(eps=clustering.details["eps"], min_samples=4, metric=distance).fit_predict(points.double())
    assert adjusted_rand_score(clustering.labels, expected) > 0.999


@pytest.mark.parametrize("class_count", [50, 500])
def test_default_radius_scales_with_data_set_size(class_count):
    points, true_labels = blobs(class_count, 20, size=64, spread=0.9)
    labels = run_labeller(Dbscan(), points).labels
    assert labels.max() + 1 == pytest.approx(class_count, rel=0.25)
    assert adjusted_rand_score(true_labels[labels >= 0], labels[labels >= 0]) > 0.9


@pytest.mark.parametrize("labeller_class", [Dbscan, Hdbscan])
def test_duplicates_share_a_label_and_do_not_affect_others(labeller_class):
    points, _ = blobs(15, 20)
    rows = np.concatenate([np.arange(300), np.zeros(500, dtype=int), np.arange(100)])
    assert (
        run_labeller(labeller_class(), points[rows]).labels == run_labeller(labeller_class(), points).labels[rows]
    ).all()


@pytest.mark.parametrize("labeller_class", [Dbscan, Hdbscan])
@pytest.mark.parametrize("points", [torch.ones(100, 4), blobs(3, 4)[0]], ids=["all the same", "fewer than k1"])
def test_too_few_distinct_images_are_refused(labeller_class, points):
    with pytest.raises(fslkit.FslError, match="or add images"):
        run_labeller(labeller_class(), points)


def test_rho_and_eps_are_mutually_exclusive():
    with pytest.raises(fslkit.FslError, match="Keep one"):
        Dbscan(rho=0.1, eps=0.5)


def test_radius_with_too_many_pairs_is_refused(monkeypatch):
    monkeypatch.setattr(pairs, "MAX_PAIRS", 1000)
    with pytest.raises(fslkit.FslError, match="Lower pseudo_labeller.eps"):
        run_labeller(Dbscan(distance="euclidean", eps=99), blobs(10, 10)[0])


@pytest.mark.parametrize(("class_count", "class_size"), [(60, 5), (12, 25), (3, 150), (2, 700)])
def test_adaptive_finds_clusters_of_any_size(class_count, class_size):
    points, true_labels = blobs(class_count, class_size, size=32, spread=0.5)
    labels = Adaptive().label(points, np.random.default_rng(0)).labels
    assert np.mean(labels >= 0) > 0.85
    assert adjusted_mutual_info_score(true_labels[labels >= 0], labels[labels >= 0]) > 0.9


def test_adaptive_finds_imbalanced_clusters():
    points, true_labels = blobs(2, 270, size=32, spread=0.5)
    labels = Adaptive().label(points[:300], np.random.default_rng(0)).labels
    assert adjusted_mutual_info_score(true_labels[:300][labels >= 0], labels[labels >= 0]) > 0.9


def test_silhouettes_match_scikit_learn():
    points, labels = blobs(6, 9, spread=1)
    points, labels = torch.nn.functional.normalize(points), labels - 1
    expected = silhouette_samples(points[9:], labels[9:], metric="cosine")
    assert compute_silhouettes(points, torch.from_numpy(labels)).tolist() == pytest.approx(
        [0] * 9 + list(expected), abs=1e-5
    )


@pytest.mark.parametrize(("spread", "min_samples"), [(0.5, 2), (1.0, 3), (1.5, 6)])
def test_hdbscan_graph_pruning_preserves_labels(monkeypatch, spread, min_samples):
    points, labeller = blobs(25, 12, spread=spread)[0], Hdbscan(k1=8, min_samples=min_samples)
    pruned = run_labeller(labeller, points).labels
    monkeypatch.setattr(Hdbscan, "_prune_graph", lambda self, graph: graph)
    assert (pruned.tolist(), pruned.max() > 3) == (run_labeller(labeller, points).labels.tolist(), True)

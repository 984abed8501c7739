import tracemalloc

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from fslkit_plugins.pseudo_labellers import krjd
from fslkit_plugins.pseudo_labellers.dbscan import Dbscan
from fslkit_plugins.pseudo_labellers.neighbours import find_neighbours
from fslkit_plugins.pseudo_labellers.pairs import find_closest_pairs
from helpers import DEVICES, blobs


def compute_distance_matrix(points, k1, k2):
    pairs = find_closest_pairs(krjd.JaccardPairs(points, k1, k2))
    matrix = 1 - np.eye(len(points))
    matrix[pairs.first, pairs.second] = matrix[pairs.second, pairs.first] = pairs.distance
    return matrix


def compute_reference_distances(points, k1, k2):
    squared = cdist(points, points, "sqeuclidean")
    order = squared.argsort(axis=1)

    def find_reciprocal_neighbours(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    weights = np.zeros_like(squared)
    for i in range(len(points)):
        neighbours = find_reciprocal_neighbours(i, k1)
        half_sets = [find_reciprocal_neighbours(j, round(k1 / 2)) for j in neighbours]
        members = list(neighbours.union(*(half for half in half_sets if 3 * len(half & neighbours) > 2 * len(half))))
        weights[i, members] = np.exp(-squared[i, members] / squared[i].max())
    weights = (weights / weights.sum(axis=1, keepdims=True))[order[:, :k2]].mean(axis=1)
    overlap = np.minimum(weights[:, None], weights[None]).sum(axis=2)
    return 1 - overlap / (2 - overlap)


@pytest.mark.parametrize("device", DEVICES)
def test_matches_the_reference_implementation(shared_data, device):
    reference = np.load(shared_data / "krjd_reference.npz")
    points = torch.from_numpy(reference["features"]).float().to(device)
    k1, k2, rho, min_samples = (reference[name].item() for name in ("k1", "k2", "rho", "min_samples"))
    assert np.abs(compute_distance_matrix(points, k1, k2) - reference["distance"]).max() < 1e-5
    clustering = Dbscan(k1=k1, k2=k2, rho=rho, min_samples=min_samples).label(points, None)
    assert clustering.details["eps"] == pytest.approx(reference["eps"].item(), abs=1e-3)
    assert clustering.labels.tolist() == reference["labels"].tolist()


@pytest.mark.parametrize(("class_count", "k1", "k2"), [(10, 20, 6), (12, 7, 1), (3, 5, 9), (3, 23, 2)])
def test_matches_the_definition(class_count, k1, k2):
    points, _ = blobs(class_count, 8, spread=0.8, seed=k1)
    assert np.abs(compute_distance_matrix(points, k1, k2) - compute_reference_distances(points, k1, k2)).max() < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("point_count", [6, 101, 3001])
def test_neighbours_are_exact_even_far_from_the_origin(point_count, device):
    points = blobs(point_count, 1)[0] + 100
    squared = cdist(points, points, "sqeuclidean")
    neighbours = find_neighbours(points.to(device), 5)
    assert (neighbours.nearest.cpu().numpy() == squared.argsort(axis=1)[:, :6]).all()
    assert np.allclose(neighbours.farthest.cpu(), squared.max(axis=1), rtol=1e-4)


def test_streaming_limit_keeps_exactly_the_closest_pairs(monkeypatch):
    source = krjd.JaccardPairs(blobs(40, 10, spread=0.8)[0], 20, 6)
    all_pairs = find_closest_pairs(source)
    monkeypatch.setattr(krjd, "_PAIRS_PER_BLOCK", 100)
    expected = all_pairs.select_within(all_pairs.find_smallest_distances(300).max())
    assert set(zip(*find_closest_pairs(source, count=300), strict=True)) == set(zip(*expected, strict=True))


def test_memory_is_subquadratic():
    Dbscan().label(blobs(10, 10)[0], None)
    points, _ = blobs(1000, 20)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        Dbscan().label(points, None)
    numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    torch_largest = max(event.cpu_memory_usage for event in profile.events())
    assert 0 < torch_largest < numpy_peak + torch_largest < len(points) ** 2 / 2

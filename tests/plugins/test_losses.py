import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score

from fslkit_plugins.losses.hard_triplet import HardTriplet
from fslkit_plugins.losses.nca import Nca
from fslkit_plugins.losses.s3 import S3
from fslkit_plugins.losses.s3_search import find_most_violating
from fslkit_plugins.losses.soft_triplet import SoftTriplet
from fslkit_plugins.losses.triplet import Triplet
from helpers import fake_step

LABELS = torch.arange(3).repeat(3)
UNEVEN_LABELS = torch.tensor([0, 1, 2, 0, 0, 1, 0, 1, 0])
POINTS = torch.randn(9, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def softplus(value):
    return math.log1p(math.exp(value))


def iterate_anchor_distances(power, labels=LABELS):
    """For each anchor, its distances to its positives and to its negatives."""
    for anchor in range(9):
        distances = {other: math.dist(POINTS[anchor], POINTS[other]) ** power for other in range(9) if other != anchor}
        yield [
            [each for other, each in distances.items() if (labels[other] == labels[anchor]) == is_positive]
            for is_positive in (True, False)
        ]


def create_step(points, labels, max_class_size=3):
    step = fake_step(points, labels)
    step.max_class_size = max_class_size
    return step


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize(("labels", "max_class_size"), [(LABELS, 3), (LABELS, 9), (UNEVEN_LABELS, 5)])
def test_triplet_losses_match_plain_loops(squared, labels, max_class_size):
    anchors = list(iterate_anchor_distances(2 if squared else 1, labels))
    violations = [near - far + 0.3 for nears, fars in anchors for near in nears for far in fars]
    expected = {
        Triplet: [max(0, each) for each in violations],
        SoftTriplet: list(map(softplus, violations)),
        HardTriplet: [softplus(max(nears, default=0) - min(fars) + 0.3) for nears, fars in anchors],
    }
    for loss_class, values in expected.items():
        actual = loss_class(margin=0.3, squared=squared)(create_step(POINTS, labels, max_class_size))
        assert actual.item() == pytest.approx(np.mean(values))


def test_nca_matches_plain_loops():
    values = [
        -math.log(math.exp(-near) / sum(math.exp(-each) for each in [near, *fars]))
        for nears, fars in iterate_anchor_distances(2)
        for near in nears
    ]
    assert Nca()(fake_step(POINTS, LABELS)).item() == pytest.approx(np.mean(values))


@pytest.mark.parametrize("loss", [Triplet(squared=False), HardTriplet(squared=False), Nca(), S3()], ids=repr)
def test_identical_embeddings_have_finite_gradients(loss):
    points = torch.ones(9, 4, requires_grad=True)
    loss(create_step(points, LABELS)).backward()
    assert points.grad.isfinite().all()


def compute_objective(distances, labels, assignment, gamma, score=adjusted_mutual_info_score):
    fit = -sum(distances[point, each] for point, each in enumerate(assignment))
    return fit + gamma * (1 - score(labels, assignment))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("score", [adjusted_mutual_info_score, normalized_mutual_info_score])
def test_the_search_is_the_plain_greedy_one(seed, score):
    rng = np.random.default_rng(seed)
    labels = np.array([0, 0, 0, 1, 1, 2, 2])
    distances = rng.random((7, 3)) + 0.6 * (labels[:, None] != np.arange(3))
    expected = distances.argmin(axis=1)
    while True:
        moved = [expected, *(np.where(np.arange(7) == point, to, expected) for point in range(7) for to in range(3))]
        best = max(moved, key=lambda each: round(compute_objective(distances, labels, each, 1.0, score), 9))
        if best is expected:
            break
        expected = best
    found, ami = find_most_violating(distances, labels, 1.0, adjusted=score is adjusted_mutual_info_score)
    assert found.tolist() == expected.tolist()
    assert ami == pytest.approx(score(labels, found))


def test_s3_lies_between_the_nearest_assignment_and_brute_force_and_mostly_reaches_it():
    rng = np.random.default_rng(0)
    labels = np.array([0, 0, 0, 1, 1, 1])
    assignments = np.array(list(itertools.product(range(2), repeat=6)))
    margins = np.array([1 - adjusted_mutual_info_score(labels, each) for each in assignments])
    exact = moved = 0
    for _ in range(100):
        distances = rng.random((6, 2)) + 0.5 * (labels[:, None] != np.arange(2))
        truth = compute_objective(distances, labels, labels, 0.5)
        brute = (0.5 * margins - distances[np.arange(6), assignments].sum(axis=1)).max() - truth
        nearest = compute_objective(distances, labels, distances.argmin(axis=1), 0.5) - truth
        actual = S3(gamma=0.5).compute_hinge(torch.from_numpy(distances), torch.from_numpy(labels)).item()
        assert nearest - 1e-9 <= actual <= brute + 1e-9
        exact += actual == pytest.approx(brute)
        moved += actual > nearest + 1e-9
    assert exact >= 90
    assert moved >= 30


def test_the_margin_acts_on_a_point_that_is_only_just_right():
    distances = torch.tensor([[0.0, 5], [1, 1.001], [5, 0], [5, 0]], requires_grad=True)
    S3().compute_hinge(distances, torch.tensor([0, 0, 1, 1])).backward()
    assert distances.grad.tolist() == [[0, 0], [1, -1], [0, 0], [0, 0]]


def test_s3_takes_the_support_alone_only_with_several_shots():
    for shots, same_as in ((1, "episode"), (2, "support")):
        step = fake_step(POINTS / 100, LABELS, shots)
        assert S3()(step) == S3(points=same_as)(step) > 0
    assert S3(points="episode")(step) > S3(points="support")(step)

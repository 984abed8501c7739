import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from fslkit import Support
from fslkit_plugins.classifiers.nearest import Nearest
from helpers import blobs


@pytest.mark.parametrize("shots", [2, 30])
def test_whitening_gives_the_mahalanobis_distance(shots):
    points, labels = blobs(5, shots, size=12, spread=np.linspace(0.1, 2, 12))
    support = Support(points[None], torch.from_numpy(labels)[None], 5)
    predictor = Nearest(metric="distance", shrinkage=0.3).build_predictor(support)
    means = np.stack([points[labels == each].mean(dim=0) for each in range(5)])
    residuals = points.numpy() - means[labels]
    scatter = residuals.T @ residuals
    covariance = scatter / (np.trace(scatter) / min(12, 5 * (shots - 1))) / 0.3 + np.eye(12)
    expected = cdist(points, means, "mahalanobis", VI=np.linalg.inv(covariance)) ** 2
    distances = (predictor.offsets - predictor(points[None])[0] / predictor.scale) / predictor.gain**2
    assert distances.numpy() == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_one_shot_gives_the_cosine_of_centred_features():
    points = torch.nn.functional.normalize(blobs(9, 1)[0])
    predictor = Nearest().build_predictor(Support(points[None, :4], torch.arange(4)[None], 4))
    centred = points - points[:4].mean(dim=0)
    expected = -2 * cdist(centred[4:], centred[:4], "cosine")
    assert (predictor(points[None, 4:])[0] / predictor.scale).numpy() == pytest.approx(expected, abs=1e-5)


def test_options_restrict_the_candidates():
    support = Support(torch.zeros(1, 10_001, 1), torch.arange(10_001)[None] % 2, 2)
    assert len(Nearest().list_candidates(support)) == 10
    assert list(Nearest(anchors="examples", metric="cosine").list_candidates(support)) == [
        "nearest example by cosine, whitened (shrinkage 1)",
        "nearest example by cosine",
    ]

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score

from fslkit.base.information import compute_agreement


def labellings():
    rng = np.random.default_rng(0)
    for _ in range(30):
        size = rng.integers(4, 200)
        truth = rng.integers(0, rng.integers(2, 12), size)
        yield truth, np.where(rng.random(size) < rng.random(), truth, rng.integers(0, 20, size))
    yield np.array([0, 0, 1, 1]), np.zeros(4, dtype=int)
    yield np.zeros(4, dtype=int), np.zeros(4, dtype=int)
    yield np.arange(5), np.arange(5)


@pytest.mark.parametrize(("truth", "found"), list(labellings()))
def test_agrees_with_scikit_learn(truth, found):
    expected = normalized_mutual_info_score(truth, found), adjusted_mutual_info_score(truth, found)
    assert compute_agreement(truth, found) == pytest.approx(expected, abs=1e-8)

import numpy as np
import pytest
from scipy import stats

from fslkit.studies.statistics import Estimate, adjust_holm


def sample_crossed_scores(rng, seed_count, episode_count, seed_std, episode_std, noise_std):
    effects = seed_std * rng.normal(size=(seed_count, 1)) + episode_std * rng.normal(size=episode_count)
    return effects + noise_std * rng.normal(size=(seed_count, episode_count))


@pytest.mark.parametrize("seed_count", [2, 3, 10])
@pytest.mark.parametrize(
    ("seed_std", "episode_std", "noise_std"), [(1, 0, 0.1), (0, 1, 0.1), (0, 0, 1), (0.14, 1, 0.3), (0.3, 1, 1)]
)
def test_interval_has_nominal_coverage(seed_count, seed_std, episode_std, noise_std):
    rng = np.random.default_rng(0)
    estimates = [
        Estimate.from_scores(sample_crossed_scores(rng, seed_count, 100, seed_std, episode_std, noise_std))
        for _ in range(2000)
    ]
    coverage = np.mean([abs(estimate.mean) <= estimate.compute_half_width() for estimate in estimates])
    assert 0.935 < coverage < (0.97 if seed_count == 10 or seed_std == 1 else 0.999)


def test_coverage_holds_at_high_accuracy_unlike_episode_only_interval():
    rng, crossed_hits, naive_hits = np.random.default_rng(0), [], []
    for _ in range(1500):
        episode_effects = rng.gamma(2, 0.5, size=300)
        errors = [
            rng.binomial(75, base * rng.gamma(50, 0.02, size=(3, 1)) * episode_effects) / 75 for base in (0.02, 0.03)
        ]
        difference = errors[1] - errors[0]
        for hits, table in ((crossed_hits, difference), (naive_hits, difference.mean(axis=0, keepdims=True))):
            estimate = Estimate.from_scores(table)
            hits.append(abs(estimate.mean - 0.01) <= estimate.compute_half_width())
    assert np.mean(naive_hits) < 0.6
    assert 0.935 < np.mean(crossed_hits) < 0.98


def test_single_variance_source_equals_students_t_test():
    values = np.random.default_rng(0).normal(0.4, 1, size=12)
    expected = stats.ttest_1samp(values, 0)
    for table in (values[None], np.tile(values, (3, 1)), np.tile(values[:, None], (1, 5))):
        estimate = Estimate.from_scores(table)
        assert estimate.mean + estimate.compute_half_width() == pytest.approx(expected.confidence_interval().high)
        assert estimate.compute_p_value() == pytest.approx(expected.pvalue)


def test_holm_adjustment_matches_reference_values():
    assert adjust_holm([0.04, 0.01, 0.03, 0.6, 0.005]) == pytest.approx([0.09, 0.04, 0.09, 0.6, 0.025])
    assert adjust_holm([0.6, 0.7]) == [1, 1]
    assert adjust_holm([]) == []

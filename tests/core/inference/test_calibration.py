import pytest
import torch

from fslkit.inference.calibration import HeldOutScores


def compute_top_probability(logits, example_count=18):
    """Every held-out example has the descending `logits`, and is classified correctly."""
    top_logits = torch.tensor(logits, dtype=torch.float64).expand(example_count, -1)
    rows = torch.arange(example_count)
    scores = HeldOutScores(rows, top_logits, torch.zeros_like(rows), top_logits[:, 0], torch.ones(example_count))
    return float(scores.compute_log_probabilities(scores.fit_scale())[1][0].exp())


@pytest.mark.parametrize("distant_logits", [[], [-20], [-100], [-100, -200]])
def test_probability_follows_the_rule_of_succession_despite_distant_classes(distant_logits):
    assert compute_top_probability([0, -1, *distant_logits]) == pytest.approx(19 / 20, abs=1e-3)

import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

import fslkit
from fslkit_plugins.metrics.top_k import TopK
from helpers import ZERO_SHOT, ablate, run


class NearestNeighbour(fslkit.Metric):
    def measure(self, task):
        assert task.item_names[0].endswith(".png")
        nearest = torch.cdist(task.embeddings, task.embeddings).fill_diagonal_(torch.inf).argmin(dim=1)
        return (task.labels[nearest] == task.labels).float()


class Margin(fslkit.Metric):
    def score_queries(self, logits, labels):
        return logits.amax(dim=2) - logits.amin(dim=2) + 1


def test_top_k_matches_scikit_learn():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(200, 7)), rng.integers(7, size=200)
    values = TopK(k=3).score_queries(torch.from_numpy(logits)[None], torch.from_numpy(labels)[None])
    assert float(values.mean()) == pytest.approx(top_k_accuracy_score(labels, logits, k=3))


@pytest.mark.parametrize("overrides", [[], [*ZERO_SHOT, "evaluate.sampler=whole_split", "evaluate.ways=all"]])
def test_top_1_equals_accuracy_over_episodes_and_over_classes(tiny, toys, overrides):
    accuracy, top_1 = run(tiny, *overrides, "evaluate.metric.top_k.k=1").results
    assert (top_1.measure, top_1.episodes) == ("top_k", accuracy.episodes)
    expected = [accuracy.accuracy, accuracy.episode_ci95 or accuracy.ci95]
    assert [top_1.accuracy, top_1.episode_ci95 or top_1.ci95] == pytest.approx(expected)


def test_metric_on_embeddings_can_be_added_to_a_finished_run(tiny):
    _, result = fslkit.evaluate(run(tiny), {"evaluate.metric": NearestNeighbour}, progress=False)
    assert (result.measure, result.accuracy > 0.4) == ("nearest_neighbour", True)


def test_study_compares_arms_on_each_metric(tiny, no_pages):
    study = ablate(tiny, "evaluate.classifier=prototype,knn", overrides=["evaluate.metric.top_k.k=2"], seeds=2)
    assert [(result.measure, result.difference is None) for result in study.summary.arms[1].results] == [
        ("accuracy", False),
        ("top_k", False),
    ]


def test_value_outside_the_range_is_refused(tiny):
    with pytest.raises(fslkit.FslError, match=r"'margin' must return .* from 0 to 1"):
        fslkit.evaluate(run(tiny), {"evaluate.metric": Margin}, progress=False)

import numpy as np
import pytest
import torch
from sklearn.metrics import recall_score

import fslkit
from fslkit.evaluation.generalised import GeneralisedScores
from fslkit.evaluation.splits import Splits
from helpers import VECTORS, ablate, refusal, run

SEEN_CLASS_MASK = torch.tensor([True, False, True, True, False, False])
CLOSED_FORM = [*VECTORS, "classifier=kernel_ridge", "loss=none", "train.episodes=0", "evaluate.shots=0"]
CLOSED_FORM += ["evaluate.sampler=whole_split", "evaluate.ways=all", "evaluate.generalised=true"]
GENERALISED = [*CLOSED_FORM, "dataset.test_seen=0.25"]


def generate_logits(seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.cat([torch.arange(6), torch.randint(6, (80,), generator=generator)])
    return torch.randn(86, 6, generator=generator).double() + 1.5 * torch.eye(6)[labels] + SEEN_CLASS_MASK, labels


def compute_reference_measures(logits, labels, seen_class_bias):
    recalls = recall_score(labels, (logits - seen_class_bias * SEEN_CLASS_MASK.double()).argmax(dim=1), average=None)
    seen, unseen = recalls[SEEN_CLASS_MASK].mean(), recalls[~SEEN_CLASS_MASK].mean()
    return [seen, unseen, 2 * seen * unseen / (seen + unseen)]


@pytest.mark.parametrize("seed", range(4))
def test_measures_match_scikit_learn_and_best_bias_is_optimal(seed):
    logits, labels = generate_logits(seed)
    scores = GeneralisedScores.from_logits(logits, labels, SEEN_CLASS_MASK)
    best_bias = scores.find_best_bias()
    for seen_class_bias in (0, 0.7, best_bias):
        actual = [values.mean() for values in scores.compute_measures(seen_class_bias).values()]
        assert actual == pytest.approx(compute_reference_measures(logits, labels, seen_class_bias))
    assert (
        actual[2] >= max(compute_reference_measures(logits, labels, bias)[2] for bias in np.linspace(-3, 4, 60)) - 1e-12
    )


def test_harmonic_mean_standard_error_matches_bootstrap():
    rng = np.random.default_rng(0)
    labels = np.arange(200).repeat(30)
    seen = labels < 150
    is_correct = rng.random(6000) < np.where(np.arange(200) < 150, rng.uniform(0.6, 1, 200), rng.random(200))[labels]
    *groups, harmonic = (
        GeneralisedScores(labels, seen, is_correct, np.where(seen, 1.0, -1.0)).compute_measures(0).values()
    )
    first, second = (rng.choice(group, (4000, len(group))).mean(axis=1) for group in groups)
    assert harmonic.std() / 200**0.5 == pytest.approx((2 * first * second / (first + second)).std(), rel=0.1)


@pytest.mark.parametrize(("train_on_validation", "ways"), [("false", 38), ("true", 44)])
def test_seen_classes_are_the_training_classes_and_evaluate_reproduces_results(tiny, toys, train_on_validation, ways):
    finished_run = run(tiny, *GENERALISED, f"dataset.train_on_validation={train_on_validation}")
    assert [(result.measure, result.ways) for result in finished_run.results] == [
        *(("seen", ways), ("unseen", ways), ("harmonic mean", ways))
    ]
    assert finished_run.results[2].accuracy > 0.5
    assert fslkit.evaluate(finished_run, progress=False, device="cpu") == finished_run.results


def test_seen_class_bias_is_calibrated_without_test_images(tiny, toys, monkeypatch):
    splits, query_counts = Splits(fslkit.check(tiny, GENERALISED, progress=False)), []
    assert [len(splits.get_split(name)) for name in ("train", "validation", "test_seen")] == [270, 54, 108]
    calibration_splits = splits.create_calibration_splits().loaded
    used_digests = np.concatenate([split.items.digests for split in calibration_splits.values()])
    assert len(np.unique(used_digests)) == len(used_digests) == 270 + 54
    assert not any(np.isin(splits.get_split(name).items.digests, used_digests).any() for name in ("test", "test_seen"))
    monkeypatch.setattr(GeneralisedScores, "find_best_bias", lambda self: query_counts.append(len(self.labels)) or 1e9)
    seen, unseen, _ = run(tiny, *GENERALISED).results
    assert (query_counts, seen.accuracy, unseen.accuracy > 0.5) == ([60 + 72 - 18], 0, True)


def test_generalised_evaluation_supports_trained_heads_and_studies(tiny, toys, no_pages):
    trained = ["classifier=attribute_mlp", "loss=softmax", "train.episodes=30", "sampler.shots=0"]
    assert run(tiny, *GENERALISED, *trained).results[2].accuracy > 0.1
    study = ablate(tiny, "classifier=kernel_ridge,eszsl", overrides=GENERALISED)
    assert study.summary.arms[0].results[2].accuracy == pytest.approx(run(tiny, *GENERALISED).results[2].accuracy)
    assert study.summary.arms[1].results[2].difference is not None


def test_missing_requirements_are_reported(tiny, toys):
    assert "Set dataset.test_seen=0.2" in refusal(tiny, *CLOSED_FORM)
    assert "needs a zero-shot classifier" in refusal(tiny, "evaluate.generalised=true")
    trained = ["classifier=attribute_mlp", "loss=softmax", "train.episodes=3", "sampler.shots=0", "sampler.queries=9"]
    assert "calibration trains the recipe again" in refusal(tiny, *GENERALISED, *trained)

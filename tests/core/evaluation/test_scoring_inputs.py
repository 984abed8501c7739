"""Constant features, the size of episode chunks, and component options that would have no effect."""

from pathlib import Path

import numpy as np
import pytest

import fslkit
from fslkit.evaluation import protocol
from fslkit.runs.experiment import Experiment
from helpers import VECTORS, blobs, refusal, run


@pytest.mark.parametrize(
    "classifier", ["prototype", "knn", "logistic", "matching", "finetune", "bd_cspn", "laplacian_shot", "tim", "pt_map"]
)
def test_constant_column_leaves_the_accuracy_unchanged(classifier):
    points, labels = blobs(12, 16, spread=1)
    Path("recipe.toml").write_text('[dataset]\nname = "features"\n[evaluate]\nshots = 1\nepisodes = 20\n')
    accuracies = []
    for name, features in (("plain", points), ("constant", np.c_[points, np.full(len(points), 20240)])):
        np.savez(f"{name}.npz", features=features, labels=labels, split=np.where(labels < 6, "train", "test"))
        finished_run = run("recipe.toml", f"dataset.root={name}.npz", f"classifier={classifier}")
        accuracies.append(finished_run.results[0].accuracy)
    assert accuracies[1] == pytest.approx(accuracies[0], abs=2e-3)
    assert fslkit.evaluate(finished_run, device="cpu", progress=False) == finished_run.results


@pytest.mark.parametrize(("data_version", "expected"), [(1, [20]), (2, [8, 8, 4])])
def test_large_episodes_are_sampled_in_smaller_chunks(toys, tiny, monkeypatch, data_version, expected):
    monkeypatch.setattr(protocol, "_MAX_ROWS_PER_CHUNK", 100)
    test = Experiment(fslkit.check(tiny, [*VECTORS, f"data_version={data_version}"]), toys).test
    assert list(map(len, test.iterate_episodes(test.samplers[0]))) == expected


@pytest.mark.parametrize(
    ("overrides", "unused_override"),
    [
        (["evaluate.sampler=whole_split", "evaluate.ways=all"], "evaluate.queries=5"),
        ([], "classifier.assignment=soft"),
        (["evaluate.classifier=tim", "evaluate.classifier.steps=0"], "evaluate.classifier.balance=2"),
        (["classifier=laplacian_shot", "classifier.pull=0"], "classifier.neighbours=5"),
    ],
)
def test_override_of_an_unused_component_option_is_refused(toys, tiny, overrides, unused_override):
    fslkit.check(tiny, [*VECTORS, *overrides])
    assert f"{unused_override.partition('=')[0]}: has no effect" in refusal(tiny, *VECTORS, *overrides, unused_override)


def test_evaluate_refuses_an_unused_component_option(toys, tiny):
    with pytest.raises(fslkit.FslError, match="assignment: has no effect"):
        fslkit.evaluate(run(tiny, *VECTORS), ["classifier.assignment=soft"], device="cpu", progress=False)

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_mutual_info_score

import toy_plugin
from fslkit.training.step import TrainingStep
from fslkit_plugins.pseudo_labellers.kmeans import KMeans
from helpers import CLUSTERING, VECTORS, have_same_weights, refusal, run


def spy_on_kmeans(monkeypatch):
    calls, label = [], KMeans.label

    def record_call(self, features, rng):
        calls.append((features.clone(), (clustering := label(self, features, rng)).labels))
        return clustering

    monkeypatch.setattr(KMeans, "label", record_call)
    return calls


def test_few_shot_clustering_ami_matches_scikit_learn(tiny, toys, monkeypatch):
    calls = spy_on_kmeans(monkeypatch)
    finished_run = run(tiny, *VECTORS, "evaluate.pseudo_labeller={name='kmeans',clusters=3}", "evaluate.episodes=6")
    test_split = toy_plugin.Blobs().load()["test"]
    true_labels = [
        test_split.labels[torch.cdist(features, torch.from_numpy(test_split.items.features)).argmin(dim=1)]
        for features, _ in calls
    ]
    expected = np.mean(
        [adjusted_mutual_info_score(labels, call[1]) for labels, call in zip(true_labels, calls, strict=True)]
    )
    accuracy, ami = finished_run.results
    assert (accuracy.measure, ami.task, ami.transductive) == ("accuracy", "3-way 1-shot (AMI)", True)
    assert (len(calls), ami.accuracy) == (6, pytest.approx(expected))


def test_features_of_start_from_trains_weights_from_scratch(tiny, monkeypatch):
    teacher, calls = run(tiny, "backbone.filters=5", out="teacher"), spy_on_kmeans(monkeypatch)
    overrides = [*CLUSTERING, f"start_from={teacher.folder}", "pseudo_labeller.features_of=start_from"]
    run(tiny, *overrides, "train.rounds=2")
    assert calls[0][0].shape == (96, 5)
    assert torch.equal(calls[0][0], calls[1][0])
    assert have_same_weights(run(tiny, *overrides, "train.episodes=0"), run(tiny, "train.episodes=0"))
    assert "with start_from" in refusal(tiny, *CLUSTERING, overrides[-1])


def test_augmentation_can_apply_to_queries_only(tiny, monkeypatch):
    changed_masks, logits = [], TrainingStep.logits.func

    def record_call(step):
        changed_masks.append((step.images != step.clean_images).flatten(1).any(dim=1).tolist())
        return logits(step)

    monkeypatch.setattr(TrainingStep, "logits", property(record_call))
    run(tiny, "augmentation=noise", "train.augment=queries", "train.episodes=1")
    assert changed_masks[-1] == [False] * 4 + [True] * 8

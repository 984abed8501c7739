"""Training on pseudo-labels."""

import numpy as np
import pytest

import fslkit
from fslkit import Classes, FslError
from fslkit.labelling.rounds import check_pseudo_labels
from helpers import DEVICES, capture_notices, refusal, run, write_classes

UNSUPERVISED = ["pseudo_labeller=dbscan", "pseudo_labeller.k1=8", "pseudo_labeller.k2=3", "sampler=clusters"]


@pytest.mark.parametrize("device", DEVICES)
def test_each_round_records_its_clustering(tiny, device):
    finished_run = run(tiny, *UNSUPERVISED, "pseudo_labeller.pairs_per_point=3", "train.rounds=3", device=device)
    records = [record for record in finished_run.metrics if record["event"] == "labels"]
    assert [record["round"] for record in records] == [0, 1, 2]
    for record in records:
        assert 0 < record["eps"] < 1
        assert record["clusters"] >= 2
        assert 0 < record["kept"] <= 1
        assert 0.3 < record["ami"] <= record["nmi"] <= 1


def test_epoch_length_depends_on_cluster_count(tiny):
    overrides = ["pseudo_labeller=kmeans", "pseudo_labeller.clusters=9", "sampler=clusters", "sampler.ways=4"]
    assert run(tiny, *overrides, "train.epochs=2", "train.episodes=1000").metrics[-1]["step"] == 2 * 3


def test_fewer_clusters_than_ways_still_trains(tiny):
    finished_run = run(
        tiny, "pseudo_labeller=kmeans", "pseudo_labeller.clusters=3", "sampler=clusters", "sampler.ways=60"
    )
    assert finished_run.metrics[-1]["loss"]["softmax"] > 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["pseudo_labeller.distance=euclidean", "pseudo_labeller.eps=1e-9"], "no clusters. Increase the radius"),
        (["pseudo_labeller.min_size=90"], "no clusters"),
        (["pseudo_labeller.distance=euclidean", "pseudo_labeller.eps=1e9"], "96 of 96 images in one cluster"),
        (["pseudo_labeller.k1=100"], "Lower pseudo_labeller.k1"),
    ],
)
def test_degenerate_clustering_raises_with_advice(tiny, overrides, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        run(tiny, *UNSUPERVISED, *overrides)


def test_later_round_without_clusters_reuses_previous_labels(toys, tiny):
    finished_run, notices = capture_notices(lambda: run(tiny, "pseudo_labeller=fading", "train.rounds=2"))
    assert "keeps the labels of the last" in notices
    assert finished_run.metrics[-1]["step"] == 24


def test_unlabelled_directory_trains_and_is_scored_on_other_images(tiny, photos, tmp_path):
    data = ["dataset=unlabelled", f"dataset.root={photos}"]
    assert "Add a [pseudo_labeller]" in refusal(tiny, *data)
    finished_run = run(tiny, *data, "pseudo_labeller=instance", "sampler=clusters", "augmentation=affine")
    assert finished_run.results == []
    assert finished_run.metrics[0]["clusters"] == 160
    write_classes(tmp_path / "labelled", 4, 5, seed=3)
    assert fslkit.evaluate(finished_run, ["dataset.test=labelled"])[0].accuracy > 0.5


@pytest.mark.parametrize(("sizes", "expected"), [([992, 4, 4], "only 8 of 1000"), ([300, 690, 10], "690 of 1000")])
def test_mostly_noise_or_mostly_one_cluster_is_refused(sizes, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        check_pseudo_labels(fslkit.Classes(np.repeat([-1, 0, 1], sizes)))


def test_dominant_cluster_among_many_small_ones_is_refused():
    check_pseudo_labels(Classes(np.repeat(np.arange(3), [300, 50, 50])))
    with pytest.raises(FslError, match="300 of 400 images in one cluster"):
        check_pseudo_labels(Classes(np.repeat(np.arange(26), [300] + [4] * 25)))

import numpy as np
import pytest

from fslkit import Classes
from fslkit_plugins.samplers.clusters import ClusterSampler
from fslkit_plugins.samplers.dirichlet import DirichletSampler
from fslkit_plugins.samplers.episodes import EpisodeSampler
from fslkit_plugins.samplers.minibatch import MinibatchSampler
from fslkit_plugins.samplers.whole_split import WholeSplit

LABELS = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 2, 3, 4], [7, 5, 6, 9, 20, 60]))
CLASSES = Classes(LABELS)


@pytest.mark.parametrize("kind", [EpisodeSampler, DirichletSampler, ClusterSampler, WholeSplit])
def test_labels_are_true_and_no_image_or_class_repeats(kind):
    episodes = kind(ways=5, shots=2, queries=3).sample(CLASSES, 50, np.random.default_rng(0))
    assert len(episodes) == 50
    for rows, labels in ((episodes.support, episodes.support_labels), (episodes.queries, episodes.query_labels)):
        assert (LABELS[rows] == episodes.classes.gather(1, labels).numpy()).all()
    for table in (episodes.rows, episodes.classes):
        assert all(len(each.unique()) == len(each) for each in table)


@pytest.mark.parametrize("batch_size", [4, 25])
def test_minibatches_have_true_labels_and_visit_each_image_once_per_epoch(batch_size):
    episodes = MinibatchSampler(batch_size=batch_size).sample(CLASSES, 60, np.random.default_rng(0))
    assert (episodes.support.shape, episodes.queries.shape) == ((60, 0), (60, batch_size))
    assert (LABELS[episodes.queries] == episodes.classes.gather(1, episodes.query_labels).numpy()).all()
    assert all(len(each.unique()) == len(each) for each in episodes.classes)
    first, second = episodes.queries.flatten()[:200].view(2, 100).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == np.flatnonzero(LABELS >= 0).tolist()


def test_small_classes_can_be_skipped():
    episodes = EpisodeSampler(ways=3, shots=1, queries=6, small_classes="skip").sample(
        CLASSES, 20, np.random.default_rng(0)
    )
    assert episodes.classes.unique().tolist() == [2, 3, 4]


def test_clusters_are_drawn_evenly_or_by_size():
    def measure_largest_cluster_frequency(power):
        episodes = ClusterSampler(ways=2, size_power=power).sample(CLASSES, 2000, np.random.default_rng(0))
        return (episodes.classes[:, 0] == 4).double().mean().item()

    assert measure_largest_cluster_frequency(0) == pytest.approx(0.2, abs=0.04)
    assert measure_largest_cluster_frequency(1) == pytest.approx(0.6, abs=0.04)


def test_zero_shots_of_the_whole_split_are_one_episode_of_every_image():
    episodes = WholeSplit(ways=5, shots=0).sample(CLASSES, 9, np.random.default_rng(0))
    assert episodes.queries.tolist() == [np.flatnonzero(LABELS >= 0).tolist()]


def test_query_shares_have_the_dirichlet_variance():
    episodes = DirichletSampler(queries=15).sample(Classes(np.arange(8).repeat(100)), 1000, np.random.default_rng(0))
    shares = np.array([np.bincount(each, minlength=5) for each in episodes.query_labels]) / 75
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * 2 + 1), rel=0.1)

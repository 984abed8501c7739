"""Shortened runs of the shipped recipes on real data, which fail if a method stops learning.

    pytest benchmarks/test_learning.py

They take about 6 minutes on one core, and read the same data directory as `tests/real_data`.
"""

import shutil

import pytest

import fslkit
from helpers import get_test_data_directory, run

SHORT_EVALUATION = ["evaluate.ways=20", "evaluate.shots=1", "evaluate.episodes=100", "evaluate.before=true"]


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    directory = get_test_data_directory()
    fslkit.keep_freed_memory()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FSL_CACHE_DIR", str(tmp_path / "cache"))
    return directory


def test_cdfs_learns(data_directory):
    root = data_directory / "omniglot"
    finished_run = run("cdfs_omniglot", f"dataset.root={root}", *SHORT_EVALUATION, "train.episodes=200")
    assert finished_run.results[0].accuracy > max(0.8, finished_run.before[0].accuracy + 0.3)


def test_uflst_learns_without_labels(data_directory):
    root = data_directory / "omniglot"
    overrides = [
        "start_from.train.episodes=150",
        "pseudo_labeller.pairs_per_point=4",
        "train.rounds=2",
        "train.episodes=75",
    ]
    finished_run = run("uflst_omniglot_fast", f"dataset.root={root}", *SHORT_EVALUATION, *overrides)
    first, second = (record for record in finished_run.metrics if record["event"] == "labels")
    assert second["ami"] > first["ami"]
    assert finished_run.results[0].accuracy > max(0.75, finished_run.before[0].accuracy)


def test_zero_shot_learns(data_directory, tmp_path):
    """The shipped recipe, on every sixth photo at a quarter of the pixels."""
    full_directory = fslkit.unpack(data_directory / "cub200-2010.tgz") / "CUB_200_2010"
    shutil.copytree(full_directory, "cub", ignore=shutil.ignore_patterns("images"))
    (tmp_path / "cub" / "images").symlink_to(full_directory / "images")
    (tmp_path / "cub" / "images.txt").write_text(
        "\n".join((full_directory / "images.txt").read_text().splitlines()[::6])
    )
    overrides = ["backbone.size=112", "sampler.queries=3", "evaluate.before=true"]
    finished_run = run("cdfs_zeroshot_cub", "dataset.root=cub", *overrides)
    [result] = finished_run.results
    assert (result.ways, result.shots) == (50, 0)
    assert finished_run.before[0].accuracy < 0.1 < 0.4 < result.accuracy

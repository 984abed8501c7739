import json
import shutil
from pathlib import Path

import filelock
import pytest
import torch

import fslkit
from helpers import capture_notices, have_same_weights, run, weights


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"}


def test_run_directory_contents(tiny):
    finished = run(tiny, out="out")
    stored = json.loads(Path("out/results.json").read_text())
    assert stored["format"] == finished.metadata["format"] == 2
    assert stored["results"][0].keys() >= {"ways", "shots", "accuracy", "ci95", "episodes", "transductive"}
    assert finished.metadata["versions"]["torch"] in torch.__version__
    assert have_same_weights(finished, run(finished.recipe_file, out="again"))


def test_finished_run_is_reused_and_another_recipe_gets_another_directory(tiny):
    first = run(tiny)
    before = read_files(first.folder)
    assert run(tiny) == first
    assert run(tiny, "seed=1") != first
    assert read_files(first.folder) == before


def test_another_recipe_is_refused_with_the_difference(tiny):
    before = read_files(run(tiny, out="out").folder)
    with pytest.raises(fslkit.FslError, match=r"- sampler.ways = 4\s+\+ sampler.ways = 3"):
        run(tiny, "sampler.ways=3", out="out")
    assert read_files("out") == before


def test_changed_data_is_refused(tiny, photos):
    shutil.copytree(photos, "data")
    run(tiny, "dataset.root=data", out="out")
    Path("data/class00/0.png").unlink()
    with pytest.raises(fslkit.FslError, match="other data"):
        run(tiny, "dataset.root=data", out="out")


@pytest.mark.parametrize("name", ["notes.txt", "recipe.toml"])
def test_directory_with_other_files_is_refused_and_unchanged(tiny, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("mine")
    with pytest.raises(fslkit.FslError, match="something other than a run"):
        run(tiny, out="mine")
    assert read_files("mine") == {Path("mine", name): b"mine"}


def test_locked_directory_is_refused(tiny):
    Path("out").mkdir()
    with filelock.FileLock("out/.lock"), pytest.raises(fslkit.FslError, match="Another process"):
        run(tiny, out="out")


def test_evaluate_reproduces_a_moved_run_without_writing(tiny):
    results = run(tiny, "query_encoder=attention_cnn", out="out").results
    shutil.move("out", "moved")
    before = read_files("moved")
    assert fslkit.evaluate("moved") == results
    assert [each.shots for each in fslkit.evaluate("moved", {"evaluate.shots": [2, 3], "query_encoder": None})] == [
        2,
        3,
    ]
    assert read_files("moved") == before


@pytest.mark.parametrize(
    ("override", "expected"), [("query_encoder=attention_cnn", "holds no weights"), ("train.episodes=5", "Use fsl run")]
)
def test_evaluate_refuses_what_needs_training(tiny, override, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        fslkit.evaluate(run(tiny), [override])


def test_start_from_a_run_loads_its_weights_and_survives_its_deletion(tiny):
    first = run(tiny, out="first")
    second = run(tiny, "start_from=first", "train.episodes=0", "seed=5")
    assert have_same_weights(first, second)
    shutil.rmtree("first")
    assert fslkit.evaluate(second) == second.results


def test_start_from_a_recipe_runs_it_once(tiny, empty_cache):
    Path("start.toml").write_text("[sampler]\nways = 4\nqueries = 2\n[loss.softmax]\n[train]\nepisodes = 12")
    untrained = run(tiny, "start_from=start.toml", "train.episodes=0")
    assert have_same_weights(untrained, run(tiny, "train.learning_rate=0.001"))
    tuned, notices = capture_notices(lambda: run(tiny, "start_from=start.toml", "query_encoder=attention_cnn"))
    assert "Reusing" in notices
    assert weights(tuned).keys() > weights(untrained).keys()

"""Directories that a release wrote. Every later release must open, resume and extend them with the same results."""

import json
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest

import fslkit
from helpers import Page, ablate, run

STORED = Path(__file__).parent / "stored"
RELEASE = STORED / "0.2.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
ONE_QUERY = 1.01 / 180
"""Another CPU or torch version may round one of the 180 queries to another class."""


@pytest.fixture(scope="module")
def data():
    """The data at the absolute path that the stored recipes name."""
    directory = Path("/tmp/fslkit-stored/data")
    if directory.resolve() != directory:
        pytest.skip(f"the stored recipes name {directory}, which this platform resolves to another path")
    with filelock.FileLock("/tmp/fslkit-stored.lock"):
        shutil.copytree(RELEASE / "data", directory, dirs_exist_ok=True)
        yield directory


@pytest.fixture(autouse=True)
def _cpu_without_bfloat16(monkeypatch):
    """The expected answers are from such a CPU."""
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)


def copy_stored(name, target=None):
    return Path(shutil.copytree(RELEASE / name, target or name))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def get_figures(results):
    return np.array([[each.accuracy, each.ci95] for each in results])


@pytest.mark.parametrize("name", ["run", "features_run"])
def test_stored_run_is_rescored_with_the_same_results(name, data):
    assert get_figures(fslkit.Run(RELEASE / name).results).tolist() == EXPECTED[name]
    results = fslkit.evaluate(RELEASE / name, device="cpu", progress=False)
    assert get_figures(results) == pytest.approx(np.array(EXPECTED[name]), abs=ONE_QUERY)


def test_stored_run_is_rescored_on_moved_data_with_the_same_results():
    overrides = {"dataset.root": RELEASE / "data" / "photos"}
    results = fslkit.evaluate(RELEASE / "run", overrides, device="cpu", progress=False)
    assert get_figures(results) == pytest.approx(np.array(EXPECTED["run"]), abs=ONE_QUERY)


@pytest.mark.parametrize("explicit_output", [False, True])
@pytest.mark.parametrize(("name", "recipe"), [("run", "supervised"), ("features_run", "zero_shot")])
def test_stored_run_is_reused_unchanged(name, recipe, explicit_output, data):
    directory = copy_stored(name, f"runs/{recipe}-0ld0ld00")
    files = read_files(directory)
    assert run(data / f"{recipe}.toml", out=directory if explicit_output else None).folder == directory
    assert read_files(directory) == files


def test_stored_run_does_not_give_a_new_run_its_data_version(data):
    copy_stored("run", "runs/supervised-0ld0ld00")
    new = run(data / "supervised.toml", "seed=1")
    assert (new.metadata["format"], "data_version" in new.recipe) == (2, False)


@pytest.mark.parametrize("explicit_output", [False, True])
def test_unfinished_run_resumes_to_the_unbroken_result(explicit_output, data, one_thread):
    directory = copy_stored("unfinished_run", "runs/rounds-0ld0ld00")
    stored_metrics = fslkit.Run(directory).metrics
    resumed = run(data / "rounds.toml", out=directory if explicit_output else None)
    assert (resumed.folder, resumed.metrics[: len(stored_metrics)]) == (directory, stored_metrics)
    losses = [each["loss"] for each in resumed.metrics if "loss" in each][-1]
    assert losses == pytest.approx(EXPECTED["unfinished_run_losses"], rel=1e-3)
    assert get_figures(resumed.results) == pytest.approx(np.array(EXPECTED["unfinished_run"]), abs=ONE_QUERY)


def test_stored_study_is_reported_with_its_images(data):
    page = Page(fslkit.report(RELEASE / "study", out="page.html", progress=False))
    assert fslkit.Study(RELEASE / "study").summary.arms[0].results[0].formatted_accuracy in page.text
    assert any(each.startswith("data:image/webp") for each in page.addresses)


def test_stored_study_takes_a_new_arm_and_a_new_seed(data):
    directory = copy_stored("study")
    runs = read_files(directory / "runs")
    for _ in range(2):
        vary = "evaluate.classifier=prototype,knn,matching"
        summary = ablate(data / "supervised.toml", vary, seeds=3, pick=True, out=directory).summary
        assert (summary.failures, len(summary.arms), len(list((directory / "runs").iterdir()))) == ({}, 3, 3)
        for name, by_seed in EXPECTED["study"].items():
            assert summary.get_arm(name).results[0].by_seed[:2] == pytest.approx(by_seed, abs=ONE_QUERY)
    assert runs.items() <= read_files(directory / "runs").items()
    assert "matching" in (directory / "study.csv").read_text()


@pytest.mark.parametrize("name", ["model", "model_from_run", "model_from_attributes"])
def test_stored_model_gives_the_same_answers(name, installed_toys):
    model = fslkit.load(RELEASE / name, device="cpu")
    answers = model.predict(RELEASE / "data" / "queries", reject=None if "attributes" in name else 0.2)
    for answer, (label, *scores) in zip(answers, EXPECTED[name], strict=True):
        assert (answer.label, [answer.probability, answer.familiarity]) == (label, pytest.approx(scores, abs=1e-3))


def test_stored_model_is_refitted(data, installed_toys):
    directory = copy_stored("model_from_run")
    fslkit.fit(data / "photos", out=directory, run=RELEASE / "run", device="cpu", progress=False)
    assert len(list(directory.glob("weights-*"))) == 1
    assert fslkit.load(directory, device="cpu").predict(data / "queries" / "plain.png")[0].label == "class00"


def test_run_of_0_1_0_is_rescored():
    stored = fslkit.Run(STORED / "run_1")
    assert (str(stored.results[0]), stored.metrics[-1]["step"]) == ("5-way 1-shot: 47.12 ± 3.87%", 100)
    [again] = fslkit.evaluate(stored, device="cpu", progress=False)
    assert again.accuracy == pytest.approx(0.4712, abs=0.01)  # the glyphs are drawn anew, by this Pillow


def test_study_of_0_1_0_is_reported():
    difference = fslkit.Study(STORED / "study_1").summary.arms[1].results[0].difference
    assert (difference.formatted_mean, difference.verdict) == ("-0.32 ± 1.63", "one seed cannot tell")
    text = Page(fslkit.report(STORED / "study_1", out="page.html", progress=False)).text
    assert (difference.formatted_mean in text, "Loss: softmax" in text) == (True, True)


def test_model_of_0_1_0_gives_the_same_answers():
    y, x = np.mgrid[:16, :16]
    stripes = [(np.sin(along + 1) + 1) / 2 for along in (x, y, (x + y) / 2)]
    answers = fslkit.load(STORED / "model_1", device="cpu").predict(stripes)
    assert [each.label for each in answers] == ["0", "1", "2"]
    assert [each.probability for each in answers] == pytest.approx([0.8133, 0.9663, 0.9312], abs=1e-3)
    assert [each.familiarity for each in answers] == pytest.approx([0.2523, 1.0296, 0.7931], abs=1e-3)

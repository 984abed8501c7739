import csv
import json
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import adjusted_mutual_info_score

import fslkit
from helpers import Page, fit, fsl


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def snapshot_files(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(directory).rglob("*") if path.is_file()}


def test_fit_then_predict(examples, trained):
    shutil.move(examples / "class00", examples / "=1+1")
    shutil.move(examples / "class01", examples / "<b>鳥 é")
    Path("new/broken.JPG").write_text("not a photo")
    Path("new/shot.CR2").touch()
    before = snapshot_files(examples) | snapshot_files("new")
    fitted = fsl("fit", examples, "--from", trained.folder, "--unlabelled", "new/class02", "--out", "model")
    assert (fitted.exit_code, "Accuracy to expect" in fitted.stdout) == (0, True)
    result = fsl("predict", "model", "new", "--out", "out.csv", "--report", "--top", "2")
    assert (result.exit_code, "broken.JPG" in result.stderr, "1 .cr2" in result.stderr) == (1, True, True)
    broken, *rows = read_rows("out.csv")
    assert list(broken)[:3] == ["path", "label", "probability"]
    assert (broken["label"], bool(broken["error"]), len(rows)) == ("", True, 40)
    assert {each["label"] for each in rows} == {"'=1+1", "<b>鳥 é", "class02", "class03"}
    page = Page(Path("out.html"))
    assert "<b>鳥 é" in page.text
    shown = sorted(rows, key=lambda each: page.text.index(each["path"]))
    assert [float(each["probability"]) for each in shown] == sorted(float(each["probability"]) for each in rows)
    assert (
        fsl("predict", "model", "new", "--top", "2").stdout.splitlines()
        == Path("out.csv").read_text("utf-8").splitlines()
    )
    assert snapshot_files(examples) | snapshot_files("new") == before


def test_generators_are_not_exhausted_by_counting(examples, trained):
    images = [each.glob("*.png") for each in examples.iterdir()]
    assert fslkit.predict(fit(examples, run=trained), images, out="out.csv", progress=False).images == 24


def test_users_file_is_not_overwritten(examples, trained):
    assert json.loads(fsl("fit", examples, "--from", trained.folder, "--out", "model", "--json").stdout)["tested"] == 24
    Path("mine.csv").write_text("path,label\n")
    for option in ("--out", "--report"):
        assert fsl("predict", "model", "new", option, "mine.csv").exit_code == 1
    assert Path("mine.csv").read_text() == "path,label\n"
    assert [fsl("predict", "model", "new", "--out", "out.csv").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("labeller", [[], ["--set", "pseudo_labeller={name='kmeans', clusters=4}"]])
def test_cluster(examples, trained, labeller):
    Path("new/broken.png").touch()
    result = fsl("cluster", "new", examples, "--from", trained.folder, "--out", "groups.csv", *labeller)
    assert (result.exit_code, "in 4 groups" in result.stdout) == (1, True)
    broken, *rows = read_rows("groups.csv")
    assert broken["error"]
    truth = [Path(each["path"]).parent.name for each in rows]
    assert adjusted_mutual_info_score(truth, [each["cluster"] for each in rows]) > 0.85
    assert "Group 4" in Page(Path("groups.html")).text

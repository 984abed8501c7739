import csv
import io
import os
import shutil
import sys
from pathlib import Path

import pytest

import fslkit
from helpers import fit, fsl, run

LATIN_1_NAME = os.fsdecode(b"caf\xe9")


@pytest.fixture
def model(examples, trained):
    return fit(examples, run=trained)


def predict(model, images="new", **options):
    return fslkit.predict(model, images, progress=False, **options)


def test_corrected_csv_and_gallery_are_refused_and_unmodified_ones_are_replaced(model):
    predict(model, out="first/a.csv", report="first/a.html")
    Path("first").rename("moved")
    fslkit.clear_cache()
    predict(model, "examples", out="moved/a.csv", report="moved/a.html")
    for option, path in (("out", Path("moved/a.csv")), ("report", Path("moved/a.html"))):
        path.write_bytes(corrected := path.read_bytes().replace(b"class00", b"class01"))
        with pytest.raises(fslkit.FslError, match=f"was modified after.*--{option}"):
            predict(model, **{option: path})
        assert path.read_bytes() == corrected


def test_cluster_csv_is_not_replaced_by_predictions(model, trained):
    fslkit.cluster("new", out="a.csv", run=trained, progress=False)
    with pytest.raises(fslkit.FslError, match="output of another command"):
        predict(model, out="a.csv")


@pytest.mark.parametrize("has_progress_bar", [False, True])
def test_redirected_windows_stdout_gets_same_bytes_as_out(examples, trained, monkeypatch, has_progress_bar):
    (examples / "class00").rename(examples / "鳥")
    predict(model := fit(examples, run=trained), out="expected.csv")
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(has_progress_bar)))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer := io.BytesIO(), encoding="cp1252", newline="\r\n"))
    fslkit.predict(model, "new")
    assert buffer.getvalue() == Path("expected.csv").read_bytes()
    assert (b"\r\r" in buffer.getvalue(), "鳥" in buffer.getvalue().decode()) == (False, True)


def test_text_only_stdout_gets_rows(model, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.StringIO())
    predict(model)
    assert len(stream.getvalue().splitlines()) == 41


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that allows names that are not UTF-8")
class TestNamesThatAreNotUtf8:
    def test_csv_and_galleries_escape_them(self, examples, trained):
        (examples / "class00" / "0.png").rename(examples / "class00" / f"{LATIN_1_NAME}.png")
        fit(examples, run=trained, out="model")
        assert fsl("predict", "model", examples, "--out=a.csv", "--report").exit_code == 0
        assert fsl("cluster", examples, "--from", trained.folder, "--out=b.csv").exit_code == 0
        for stem in "ab":
            rows = list(csv.DictReader(Path(f"{stem}.csv").read_text("utf-8").splitlines()))
            assert (len(rows), sum("caf" in row["path"] for row in rows)) == (24, 1)
            assert "caf" in Path(f"{stem}.html").read_text("utf-8")

    def test_run_report_is_valid_utf_8(self, tiny, photos):
        for path in list(shutil.copytree(photos, Path("data")).glob("*/*")):
            path.rename(path.with_name(LATIN_1_NAME + path.name))
        page = fslkit.report(run(tiny, "dataset.root=data", "train.episodes=1").folder, progress=False, device="cpu")
        assert "data:image/webp" in page.read_text("utf-8")

    def test_class_name_is_refused(self, examples, trained):
        (examples / "class00").rename(examples / LATIN_1_NAME)
        with pytest.raises(fslkit.FslError, match="not valid UTF-8"):
            fit(examples, run=trained)

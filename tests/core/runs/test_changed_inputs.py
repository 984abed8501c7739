"""A run made with other plugin code or option files is never reused, or pooled with a new one."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

import fslkit
from helpers import Page, ablate, run

SOURCE = """
from pathlib import Path

import fslkit

@fslkit.hookimpl
def fsl_classifier():
    return [fslkit.Entry("signed", "", "reinstalled:Signed")]

class Signed(fslkit.Classifier):
    sign_file: Path | None = fslkit.option(None, "Holds 1 or -1.")

    def score(self, queries, prototypes, support):
        sign = int(self.sign_file.read_text()) if self.sign_file else {sign}
        return sign * super().score(queries, prototypes, support)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs version 1.0 of a plugin, not as editable, whose classifier multiplies its logits by `sign`."""
    (info := tmp_path / "site" / "reinstalled-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: reinstalled\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fslkit]\nreinstalled = reinstalled\n")
    monkeypatch.syspath_prepend(info.parent)

    def install_source(sign):
        (info.parent / "reinstalled.py").write_text(SOURCE.format(sign=sign))
        shutil.rmtree(info.parent / "__pycache__", ignore_errors=True)
        sys.modules.pop("reinstalled", None)
        importlib.invalidate_caches()

    yield install_source
    sys.modules.pop("reinstalled", None)


def test_changed_option_file_gives_a_new_run(tiny, install):
    install(1)
    arguments = (tiny, "classifier=signed", "classifier.sign_file=sign.txt", "train.episodes=0")
    Path("sign.txt").write_text("1")
    first = run(*arguments)
    Path("sign.txt").write_text("-1")
    assert run(*arguments).results[0].accuracy < 1 / 3 < first.results[0].accuracy
    with pytest.raises(fslkit.FslError, match="Changed since the run .*sign.txt"):
        run(*arguments, out=first.folder)
    Path("sign.txt").write_text("1")
    assert run(*arguments).folder == first.folder


def test_path_declared_as_an_output_does_not_identify_a_run(tiny):
    class Logging(fslkit.Classifier):
        log_file: Path = fslkit.option(doc="Gets a line for each batch.", output=True)

    overrides, directories = {"classifier": Logging(log_file=Path("log.txt")), "train.episodes": 0}, set()
    for content in ("first", "second"):
        Path("log.txt").write_text(content)
        directories.add(fslkit.run(tiny, overrides, progress=False).folder)
    assert len(directories) == 1


def test_study_reruns_the_arm_of_a_reinstalled_plugin(tiny, install, no_pages):
    def run_study(seeds, out):
        study = ablate(tiny, "evaluate.classifier=prototype,signed", seeds=seeds, out=out)
        return [arm.results[0].by_seed for arm in study.summary.arms]

    install(1)
    before = run_study(2, "study")
    install(-1)
    after = run_study(3, "study")
    assert (after == run_study(3, "fresh"), after[0][:2] == before[0], after[1][:2] == before[1]) == (True, True, False)


def test_study_retrains_with_a_reinstalled_plugin(tiny, install, no_pages):
    install(1)
    before = ablate(tiny, "classifier=prototype,signed", seeds=1, out="study").summary
    install(-1)
    after = ablate(tiny, "classifier=prototype,signed", seeds=2, out="study").summary
    assert after.arms[0].runs[:1] == before.arms[0].runs
    assert set(after.arms[1].runs).isdisjoint(before.arms[1].runs)


def test_report_keeps_runs_of_other_code_apart(tiny, install):
    for seed, sign in enumerate((1, -1)):
        install(sign)
        run(tiny, "classifier=signed", "train.episodes=0", f"seed={seed}", out=f"run{seed}")
    assert "2 runs" in Page(fslkit.report("run0", "run1", progress=False)).text

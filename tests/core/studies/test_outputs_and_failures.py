import csv
import shutil
from pathlib import Path

import pytest

import fslkit
from fslkit.storage.ownership import is_owned
from helpers import VECTORS, ablate


class Unfittable(fslkit.Classifier):
    def fit(self, features, labels, attributes):
        raise fslkit.FslError("the system is singular.")


@pytest.mark.parametrize("failing", [{"power": 100}, {"name": "unfittable"}], ids=["in scoring", "in fitting"])
def test_failure_of_first_arm_does_not_affect_others(tiny, toys, no_pages, failing):
    def run_study(classifiers, out):
        vary, overrides = {"classifier": classifiers}, [*VECTORS, "loss=none"]
        return fslkit.ablate(tiny, vary, overrides, out=out, progress=False).summary

    toys.register_component(Unfittable)
    others = [{"power": 0.5}, "simpleshot"]
    summary, expected = run_study([failing, *others], "study"), run_study(others, "without")
    assert list(summary.failures) == [summary.arms[0].name]
    assert [arm.results[0].accuracy for arm in summary.arms[1:]] == [arm.results[0].accuracy for arm in expected.arms]


def test_each_csv_row_names_its_measure(tiny, no_pages):
    overrides = ['evaluate.pseudo_labeller={name="kmeans", clusters=3}', "train.episodes=0"]
    study = ablate(tiny, "classifier=prototype,knn", overrides=overrides, seeds=1)
    with (study.folder / "study.csv").open() as file:
        assert [row["measure"] for row in csv.DictReader(file)] == ["accuracy", "AMI"] * 2


@pytest.mark.parametrize("name", ["study.csv", "study.tex", "best.toml"])
def test_edited_output_is_kept_and_refused_before_any_training(tiny, no_pages, name):
    directory = ablate(tiny, "classifier=prototype,matching", seeds=1, pick=True).folder
    (directory / name).write_text(edited := (directory / name).read_text() + "# checked\n")
    with pytest.raises(fslkit.FslError, match=f"{name} was modified"):
        ablate(tiny, "classifier=prototype,matching", seeds=2, pick=True)
    assert ((directory / name).read_text(), len(list((directory / "runs").iterdir()))) == (edited, 2)


def test_released_study_adopts_only_unmodified_outputs():
    directory = shutil.copytree(Path(__file__).parents[2] / "stored" / "0.2.0" / "study", Path("study"))
    (directory / "study.csv").write_bytes((directory / "study.csv").read_bytes().replace(b"=knn", b"=k-NN"))
    fslkit.Study(directory).adopt_released_outputs()
    names = ["best.toml", "report.html", "study.csv", "study.md", "study.tex"]
    assert [name for name in names if not is_owned(directory / name)] == ["study.csv"]

"""Options whose values are runs or components, from training to a fitted model, and `Run.load_model`."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import fslkit
from helpers import TINY_RECIPE, ablate, fit, refusal, run, weights, write_classes

DOCS = Path(__file__).parents[3] / "docs"


def execute_documented_example(page, marker):
    """The globals after running the Python block of `page` that contains `marker`."""
    (source,) = (
        block for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S) if marker in block
    )
    exec(source, namespace := {"fslkit": fslkit, "torch": torch, "nn": nn, "__name__": "__main__"})
    return namespace


class Imitation(fslkit.Loss):
    teacher: fslkit.Run = fslkit.option(doc="The run whose features are imitated.")

    def build(self, shapes):
        self.embed_with_teacher = self.teacher.load_model().embed

    def forward(self, step):
        return nn.functional.mse_loss(step.features, self.embed_with_teacher(step.images).detach())


class Advised(fslkit.Classifier):
    adviser: fslkit.Run | None = fslkit.option(None, "Unused.")


@pytest.fixture(autouse=True)
def _use_script_components():
    with fslkit.using(Imitation, Advised):
        yield


@pytest.fixture(scope="module")
def shared_teacher(tmp_path_factory, photos):
    directory = tmp_path_factory.mktemp("teacher")
    (directory / "tiny.toml").write_text(TINY_RECIPE.format(root=photos.as_posix()))
    return run(directory / "tiny.toml", "train.episodes=2", "evaluate.classifier=knn", out=directory / "run")


@pytest.fixture
def teacher(shared_teacher):
    return fslkit.Run(shutil.copytree(shared_teacher.folder, "teacher"))


def test_load_model_has_the_stored_weights_and_scoring_heads(teacher):
    model = teacher.load_model()
    assert not any(module.training for module in model.modules())
    assert type(model.classifier).__name__ == "Knn"
    assert all(torch.equal(model.state_dict()[name], tensor) for name, tensor in weights(teacher).items())
    shutil.copytree(teacher.folder, "runs/short")
    assert execute_documented_example("commands.md", "load_model")["logits"].shape == (1, 6, 2)


def test_student_is_keyed_by_the_teacher_weights_and_outlives_it(tiny, teacher, photos):
    overrides = ["loss.imitation.teacher=teacher", "train.episodes=2"]
    student = run(tiny, *overrides)
    assert student.recipe["loss"]["imitation"]["teacher"] == str(teacher.folder.resolve())
    by_instance = {"loss.imitation": Imitation(teacher=teacher), "train.episodes": 2}
    assert fslkit.run(tiny, by_instance, device="cpu", progress=False) == student
    shutil.rmtree("teacher")
    assert fslkit.evaluate(student, device="cpu", progress=False) == student.results
    assert len(fit(photos, run=student, out="model").classes) == 20
    run(tiny, "train.episodes=1", out="teacher")
    assert run(tiny, *overrides) != student
    with pytest.raises(fslkit.FslError, match="other data, starting weights or code"):
        run(tiny, *overrides, out=student.folder)


def test_missing_or_unfinished_run_is_refused(tiny, teacher):
    assert "loss.imitation.teacher: " in (message := refusal(tiny, "loss.imitation.teacher=absent"))
    assert "no run.json" in message
    (teacher.folder / "results.json").unlink()
    assert "has not finished" in refusal(tiny, "loss.imitation.teacher=teacher")


def test_images_seen_by_a_referenced_run_are_not_scored(tiny, teacher, photos, tmp_path):
    write_classes(tmp_path / "other" / "train", classes=4, each=3, seed=1, prefix="other")
    shutil.copytree(photos, "other/test")
    other_split = ["dataset.root=other", "train.episodes=2"]
    assert "made of images from training" in refusal(tiny, *other_split, "loss.imitation.teacher=teacher")
    unrelated = run(tiny, *other_split)
    with pytest.raises(fslkit.FslError, match="made of images from training"):
        fslkit.evaluate(unrelated, ["classifier=advised", "classifier.adviser=teacher"], progress=False)
    with pytest.raises(fslkit.FslError, match="made of images from training"):
        ablate(
            tiny, "evaluate.classifier.adviser=none,teacher", overrides=[*other_split, "evaluate.classifier=advised"]
        )


def test_nested_components_are_trained_stored_and_fitted_from(tiny, photos):
    members = '[{name="conv4", size=16, filters=4},{name="conv4", size=16}]'
    overrides = ["backbone=concatenated", f"backbone.members={members}", "backbone.members.1.filters=6"]
    with fslkit.using(execute_documented_example("recipes.md", "Concatenated")["Concatenated"]):
        finished = run(tiny, *overrides, "train.episodes=2")
        assert finished.load_model().feature_size == 4 + 6
        assert any(name.startswith("backbone.branches.1.") for name in weights(finished))
        fitted, image = fit(photos, run=finished, out="model"), photos / "class00" / "0.png"
        assert fslkit.load("model", device="cpu").predict([image]) == fitted.predict([image])

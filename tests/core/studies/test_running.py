import json
from pathlib import Path

import numpy as np
import pytest
import torch

import fslkit
from fslkit.executors import processes
from fslkit.model.network import Model
from fslkit.training.trainer import Trainer
from helpers import VECTORS, ablate, figures, run

pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.fixture
def training_seeds(monkeypatch):
    """The seed of each call to `Trainer.train`."""
    seeds, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda self: seeds.append(self.recipe.seed) or train(self))
    return seeds


def test_arm_results_equal_standalone_runs(tiny):
    summary = ablate(tiny, "loss=softmax,nca", seeds=2).summary
    standalone = [
        [run(tiny, f"loss={loss}", f"seed={seed}").results[0].accuracy for seed in (0, 1)]
        for loss in ("softmax", "nca")
    ]
    assert [arm.results[0].by_seed for arm in summary.arms] == standalone
    assert summary.arms[1].results[0].difference.mean == pytest.approx(np.mean(standalone[1]) - np.mean(standalone[0]))


def test_test_time_arms_share_one_training_run(tiny, training_seeds):
    study = ablate(
        tiny,
        "evaluate.classifier.length=none,1",
        "evaluate.query_encoder.temperature=1,9",
        overrides=["query_encoder=attention_cnn"],
        seeds=2,
    )
    assert training_seeds == [0, 1]
    last_arm = study.summary.arms[-1]
    changes = ["classifier.length=1", "query_encoder.temperature=9"]
    rescored = fslkit.evaluate(study.folder / last_arm.runs[1], changes, device="cpu", progress=False)
    standalone = run(tiny, "query_encoder=attention_cnn", "seed=1", *(f"evaluate.{change}" for change in changes))
    assert last_arm.results[0].by_seed[1] == rescored[0].accuracy == standalone.results[0].accuracy
    assert last_arm.results[0].by_seed != study.summary.arms[0].results[0].by_seed


def test_start_from_recipe_is_trained_once_per_seed(tiny, training_seeds, empty_cache):
    ablate(tiny, "train.learning_rate=0.1,0.01,0.001", overrides=[f"start_from={tiny}"], seeds=1)
    assert len(training_seeds) == 1 + 3


def test_augmentation_order_distinguishes_arms(tiny):
    vary = "start_from.augmentation=[affine,colour],[colour,affine]"
    first, second = ablate(tiny, vary, overrides=[f"start_from={tiny}"], seeds=1).summary.arms
    assert first.runs != second.runs
    assert [key for key, _, _ in second.get_changes_from(first)] == ["start_from.augmentation"]


def test_order_of_untrained_arms_does_not_affect_results(tiny):
    shared = {"overrides": [f"start_from={run(tiny, 'query_encoder=attention_cnn').folder}", "train.episodes=0"]}
    first = figures(ablate(tiny, "query_encoder=none,attention_cnn", "classifier.length=1,9", **shared))
    again = ablate(tiny, "query_encoder=attention_cnn,none", "classifier.length=9,1", **shared)
    assert figures(again) == first[::-1]
    assert all(arm.runs for arm in again.summary.arms)


def test_untrained_arms_embed_once_and_use_one_seed_if_unseeded(tiny, monkeypatch):
    start, batch_sizes, embed = run(tiny).folder, [], Model.embed
    monkeypatch.setattr(Model, "embed", lambda self, images: batch_sizes.append(len(images)) or embed(self, images))
    shared = [f"start_from={start}", "loss=none", "backbone.frozen=true"]
    study = ablate(tiny, "classifier.length=none,1,2", overrides=shared)
    assert len(batch_sizes) == 1  # the 32 test images fit in one padded batch
    assert len(list((study.folder / "runs").iterdir())) == 1
    assert [len(arm.results[0].by_seed) for arm in study.summary.arms] == [1, 1, 1]
    assert study.summary.arms[1].results[0].accuracy == run(tiny, *shared, "classifier.length=1").results[0].accuracy
    assert len(ablate(tiny, "classifier.length=none,1", overrides=shared[1:]).summary.arms[0].results[0].by_seed) == 3


def test_closed_form_classifier_is_fitted_per_arm(tiny, toys):
    untrained = [*VECTORS, "loss=none"]
    study = ablate(tiny, "classifier=prototype,fitted,centring", overrides=untrained, seeds=1)
    assert "one seed" not in str(study)
    standalone = [
        run(tiny, *untrained, f"classifier={name}").results[0] for name in ("prototype", "fitted", "centring")
    ]
    assert [arm.results[0].accuracy for arm in study.summary.arms] == [result.accuracy for result in standalone]
    assert "centring (transductive)" in str(study)


def test_extended_study_runs_only_missing_jobs(tiny, training_seeds):
    ablate(tiny, "loss=softmax,nca", seeds=1, out="study")
    extended = ablate(tiny, "loss=softmax,nca,triplet", "evaluate.classifier.length=none,2", seeds=2, out="study")
    assert training_seeds == [0, 0, 1, 1, 0, 1]
    complete = ablate(tiny, "loss=softmax,nca,triplet", "evaluate.classifier.length=none,2", seeds=2, out="complete")
    assert figures(extended) == figures(complete)


def test_interrupted_study_resumes(tiny, training_seeds, monkeypatch):
    def interrupt(self):
        if len(training_seeds) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save_checkpoint", interrupt)
        with pytest.raises(KeyboardInterrupt):
            ablate(tiny, "loss=softmax,nca", seeds=2, out="study")
    with pytest.raises(fslkit.FslError, match="has not finished"):
        fslkit.report("study")
    assert not ablate(tiny, "loss=softmax,nca", seeds=2, out="study").summary.failures
    assert training_seeds == [0, 1, 0, 0, 1]


def test_failed_arm_does_not_stop_other_arms(tiny, toys):
    summary = ablate(tiny, "loss=softmax,nan,nca", seeds=2).summary
    assert list(summary.failures) == ["loss=nan"]
    assert "not finite at step 7" in summary.failures["loss=nan"]
    assert [len(arm.results) for arm in summary.arms] == [1, 0, 1]
    assert "no differences" in str(ablate(tiny, "loss=nan,nca", seeds=1, out="other"))


def test_pick_never_scores_test_classes(tiny):
    options = {"overrides": ["dataset.train_on_validation=true"], "seeds": 1, "pick": True}
    study = ablate(tiny, "train.learning_rate=1e-9,0.01", **options)
    summary = study.summary
    assert {result.split for arm in summary.arms for result in fslkit.Run(study.folder / arm.runs[0]).results} == {
        "validation"
    }
    assert summary.best == summary.arms[0].name
    assert summary.arms[0].results[0].accuracy > summary.arms[1].results[0].accuracy
    best = fslkit.check(study.folder / "best.toml", progress=False)
    assert (best.evaluate.split, best.dataset.options["train_on_validation"]) == ("test", True)
    assert best.train.learning_rate == summary.arms[0].recipe["train"]["learning_rate"]


def test_unrelated_output_directories_are_refused(tiny):
    first = ablate(tiny, "sampler.ways=3,4", seeds=1, out="study")
    before = figures(first)
    with pytest.raises(fslkit.FslError, match="shares no arm"):
        ablate(tiny, "loss=nca,triplet", seeds=1, out="study")
    assert figures(first) == before
    with pytest.raises(fslkit.FslError, match="other than a study"):
        ablate(tiny, "sampler.ways=3,4", out=".")
    with first.locked(), pytest.raises(fslkit.FslError, match="Another process"):
        ablate(tiny, "sampler.ways=3,4", out="study")
    Path("study/study.json").write_text(json.dumps({"format": fslkit.Study.FORMAT + 1}))
    with pytest.raises(fslkit.FslError, match="Upgrade fslkit"):
        ablate(tiny, "sampler.ways=3,4", out="study")


def test_worker_processes_match_sequential_results_and_isolate_a_crash(tiny, installed_toys, one_thread):
    vary = "loss=fatal,softmax,nca"
    parallel = ablate(tiny, vary, seeds=1, jobs=2, out="parallel")
    assert "worker process died" in parallel.summary.failures["loss=fatal"]
    assert figures(parallel)[1:] == figures(ablate(tiny, "loss=softmax,nca", seeds=1, out="serial"))
    assert "1 threads" in fslkit.Run(parallel.folder / parallel.summary.arms[1].runs[0]).metadata["device"]


def test_gpus_are_assigned_round_robin(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert processes.assign_devices("auto", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert processes.assign_devices("cuda:1", 2) == ["cuda:1", "cuda:1"]
    assert processes.assign_devices("cpu", 2) == ["cpu", "cpu"]

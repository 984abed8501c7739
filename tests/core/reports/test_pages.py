import shutil
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch

import fslkit
from fslkit.registry.lookup import Registry
from fslkit.reports import curves
from fslkit.reports.inspection import Inspection
from fslkit.runs.rescoring import restore_run
from fslkit.runs.stored import StoredModel
from helpers import CLUSTERING, ZERO_SHOT, Page, ablate, run, write_classes


def render_report(*directories, **options):
    return Page(fslkit.report(*directories, device="cpu", progress=False, **options))


def test_study_report_is_complete_self_contained_and_escaped(tiny):
    write_classes(Path("photos"), classes=20, each=8, prefix="<script>&é ")
    study = ablate(tiny, "loss=softmax,nca", overrides=["dataset.root=photos", *CLUSTERING, "train.rounds=2"], seeds=2)
    page = Page(study.folder / "report.html")
    expected = ["Loss: nca", "AMI with the true labels", "Embedding map", "Most confused", "<script>&é "]
    expected += [
        "Nearest versus k-reciprocal",
        "loss.nca.weight",
        study.summary.arms[1].results[0].difference.formatted_mean,
    ]
    assert [phrase for phrase in expected if phrase not in page.text] == []
    assert "script" not in page.tags
    assert len(page.addresses) > 50
    assert all(address.startswith("data:image/") for address in page.addresses)
    shutil.move(study.folder, "moved")
    assert render_report("moved", out="again.html").text == page.text
    assert "Model analysis: loss=nca" in render_report("moved", arms=["loss=nca"]).text


def test_runs_that_differ_only_in_seed_form_one_arm(tiny):
    runs = [
        run(tiny, f"loss={loss}", f"seed={seed}", out=f"{loss}{seed}").folder
        for loss in ("softmax", "nca")
        for seed in (0, 1)
    ]
    other = run(tiny, "evaluate.seed=1", out="other").folder
    text = render_report(*runs, other).text
    assert ablate(tiny, "loss=softmax,nca", seeds=2).summary.arms[1].results[0].difference.formatted_mean in text
    assert "not compared with it: other" in text


def test_zero_shot_unlabelled_and_unfinished_runs_are_reported(tiny, toys, photos):
    assert "predicted as" in render_report(run(tiny, *ZERO_SHOT, "train.validate_every=4").folder).text
    unlabelled = render_report(run(tiny, "dataset=unlabelled", f"dataset.root={photos}", *CLUSTERING).folder).text
    assert ("Fraction of images clustered" in unlabelled, "Accuracy" in unlabelled) == (True, False)
    (unfinished := run(tiny).folder).joinpath("results.json").unlink()
    assert "has not finished" in render_report(unfinished).text


def test_report_keeps_results_when_data_is_missing(tiny, photos):
    shutil.copytree(photos, "photos")
    finished_run = run(tiny, "dataset.root=photos")
    shutil.rmtree("photos/class00")
    assert "The data has changed" in render_report(finished_run.folder).text
    shutil.rmtree("photos")
    text = render_report(finished_run.folder).text
    assert finished_run.results[0].formatted_accuracy in text
    assert "needs the run's weights and data" in text


def test_metric_options_and_qualifiers_are_shown_per_result(tiny):
    overrides = [
        "train.episodes=0",
        "evaluate.metric.top_k.k=2",
        "evaluate.pseudo_labeller={name='kmeans', clusters=3}",
    ]
    text = render_report(run(tiny, *overrides, out="example").folder).text
    accuracy, ami, top_k = " ".join(text.split()).partition("Intervals are")[0].split("3-way 1-shot")[1:]
    assert ("Accuracy (%)" in accuracy, "transductive" in accuracy) == (True, False)
    assert ("AMI (%)" in ami, "example transductive" in ami) == (True, True)
    assert ("top_k (%)" in top_k, "example k=2" in top_k) == (True, True)
    assert "seen classes" not in text


def test_result_on_seen_classes_is_marked_and_explained(tiny):
    write_classes(Path("new_images"), classes=20, each=6, seed=3)
    overrides = [f"start_from={run(tiny).folder}", "dataset.root=new_images", "dataset.test=1", "train.episodes=0"]
    text = render_report(run(tiny, *overrides, out="example").folder).text
    assert ("example seen classes" in text, "does not measure generalisation" in text) == (True, True)


class LoggingLoss(fslkit.Loss):
    def forward(self, step):
        self.log_scalar("constant", 0.25)
        self.log_scalar("undefined", float("nan"))
        return step.embeddings.square().mean()


def test_finite_logged_scalars_are_drawn(tiny, toys, monkeypatch):
    toys.register_component(LoggingLoss)
    monkeypatch.setattr(curves, "draw_line_chart", lambda lines, x_label: lines)
    charts = dict(curves.build_curves([("red", run(tiny, "loss=logging_loss"))])["step"])
    assert list(charts) == ["Loss: logging_loss", "loss.logging_loss.constant"]
    assert charts["loss.logging_loss.constant"] == [("red", [12], [0.25])]


def test_report_does_not_overwrite_other_files(tiny):
    with pytest.raises(fslkit.FslError, match="would be overwritten"):
        render_report(run(tiny).folder, out=tiny)
    assert "[dataset]" in tiny.read_text()


def test_confusions_and_neighbours_match_reference_loops(tiny, toys):
    registry = Registry.discover()
    stored = StoredModel.read(run(tiny, "dataset=blobs", "backbone=none", "loss=none"), registry)
    inspection = Inspection(restore_run(stored, stored.recipe, torch.device("cpu"), {}), stored.recipe, registry)
    points, labels = inspection.split.items.features, inspection.split.labels
    confusion_counts = np.zeros((8, 8), int)
    protocol = inspection.evaluator.protocol
    for episodes in protocol.iterate_episodes(protocol.samplers[0]):
        for _, support, _, queries, *_ in zip(*attrs.astuple(episodes, recurse=False), strict=True):
            for row in queries:
                confusion_counts[
                    labels[row],
                    labels[min(support, key=lambda support_row: np.square(points[support_row] - points[row]).sum())],
                ] += 1
    task, confusions = inspection.find_confusions()
    assert task == "8-way 1-shot"
    assert confusions[0].error_count == (confusion_counts * (1 - np.eye(8))).max() > 0
    assert all(
        (confusion.error_count, confusion.query_count)
        == (confusion_counts[confusion.true_label, confusion.predicted_label], 30)
        for confusion in confusions
    )
    probes, (nearest, reciprocal), _ = inspection.rank_neighbours()
    for probe, rows in zip(probes, nearest.rows, strict=True):
        assert rows.tolist() == np.square(points - points[probe]).sum(axis=1).argsort()[1:9].tolist()
    assert reciprocal.precision > 0.8

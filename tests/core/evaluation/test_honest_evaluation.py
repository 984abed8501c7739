"""The guards against leakage, which would inflate a result."""

import shutil

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestCentroid

import fslkit
from fslkit.base.seeding import CPU
from fslkit.evaluation.evaluator import Evaluator
from fslkit.model.network import Model
from fslkit.runs.experiment import Experiment
from fslkit.runs.stored import StoredModel
from helpers import VECTORS, ZERO_SHOT, capture_notices, have_same_weights, refusal, run, write_classes


def build_experiment(registry, recipe, *overrides):
    return Experiment(fslkit.check(recipe, overrides), registry)


def get_first_episodes(protocol):
    return next(protocol.iterate_episodes(protocol.samplers[0]))


def build_trained_evaluator(registry, recipe, *overrides):
    experiment, stored = (
        build_experiment(registry, recipe, *overrides),
        StoredModel.read(run(recipe, *overrides), registry),
    )
    model = Model(experiment.recipe, experiment.splits.sizes, CPU, initialise=False)
    model.load(stored.weights, stored.recipe)
    return Evaluator(model, experiment.test)


def test_accuracy_and_interval_match_scikit_learn_and_scipy(toys, tiny):
    overrides = [*VECTORS, "loss=none", "evaluate.shots=2", "evaluate.ways=8"]
    protocol = build_experiment(toys, tiny, *overrides).test
    points, labels, episodes = protocol.split.items.features, protocol.split.labels, get_first_episodes(protocol)
    scores = [
        NearestCentroid().fit(points[support], labels[support]).score(points[queries], labels[queries])
        for support, queries in zip(episodes.support, episodes.queries, strict=True)
    ]
    [result] = run(tiny, *overrides).results
    assert 0.5 < result.accuracy < 1
    assert result.accuracy == pytest.approx(np.mean(scores))
    assert result.accuracy + result.ci95 == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval().high)


def test_zero_shot_accuracy_is_the_mean_over_classes(toys, tiny):
    evaluator = build_trained_evaluator(toys, tiny, *ZERO_SHOT, "evaluate.sampler=whole_split", "evaluate.ways=all")
    protocol = evaluator.protocol
    protocol.classes.__init__(
        np.where(np.arange(96) % 12 <= protocol.split.labels, protocol.split.labels, -1)
    )  # uneven sizes
    episode = get_first_episodes(protocol)
    with evaluator.model.use_eval_mode():
        [(_, predicted)] = evaluator.iterate_predictions(evaluator.loader.compute_embeddings(), protocol.samplers[0])
    [result] = evaluator.compute_scores().results
    assert (result.episodes, result.shots, result.ways) == (1, 0, 8)
    assert result.accuracy == pytest.approx(balanced_accuracy_score(episode.query_labels[0], predicted[0]))


def test_prediction_is_independent_of_other_queries(toys, tiny):
    evaluator = build_trained_evaluator(toys, tiny, "query_encoder=attention_cnn")
    model, loader = evaluator.model, evaluator.loader
    embeddings = loader.compute_embeddings()
    with model.use_eval_mode():
        assert torch.allclose(model.embed(loader.load_images(torch.tensor([5]))), embeddings[5], atol=1e-5)
        support = fslkit.Support(embeddings[None, [0, 8, 16]], torch.arange(3)[None], 3)
        batch_logits = model.logits(embeddings[None], support.means(), support)
        single_logits = model.logits(embeddings[None, 5:6], support.means(), support)
    assert torch.allclose(batch_logits[:, 5:6], single_logits, atol=1e-4)


def test_transductive_result_is_flagged_and_undeclared_transduction_is_refused(toys, tiny):
    finished_run = run(tiny, "classifier=centring")
    assert finished_run.results[0].transductive
    assert not fslkit.evaluate(finished_run, ["classifier=prototype"])[0].transductive
    with pytest.raises(fslkit.FslError, match="depend on the other queries"):
        fslkit.evaluate(finished_run, ["classifier.honest=false"])


def test_sampler_with_support_image_among_queries_is_refused(toys, tiny):
    with pytest.raises(fslkit.FslError, match="in an episode twice"):
        run(tiny, "evaluate.sampler=leaky")


def test_duplicates_are_scored_once_and_training_images_are_excluded(toys, tiny, tmp_path):
    write_classes(tmp_path / "data" / "train", 4, 4)
    write_classes(tmp_path / "data" / "test", 3, 5, seed=1, prefix="new")
    shutil.copy("data/test/new00/0.png", "data/test/new00/copy.png")
    shutil.copy("data/train/class00/0.png", "data/test/new01/leak.png")
    experiment, notices = capture_notices(lambda: build_experiment(toys, tiny, "dataset.root=data"))
    scored = {experiment.test.split.items.paths[row].name for row in get_first_episodes(experiment.test).rows.flatten()}
    assert scored == {f"{index}.png" for index in range(5)}
    assert "in another split too. Their classes: new01" in notices


def test_splits_with_shared_classes_are_refused(toys, tiny, tmp_path):
    assert "share classes: train0" in refusal(tiny, *VECTORS, "loss=none", "dataset.overlap=true")
    write_classes(tmp_path / "data" / "train", 4, 5)
    write_classes(tmp_path / "data" / "test", 3, 5, prefix="renamed")
    assert "made of images from training" in refusal(tiny, "dataset.root=data")


def test_training_classes_cannot_be_scored_later_under_another_split(tiny):
    finished_run = run(tiny)
    for override in ("evaluate.split=train", "dataset.seed=1"):
        with pytest.raises(fslkit.FslError, match="would be inflated"):
            fslkit.evaluate(finished_run, [override])
    assert "would be inflated" in refusal(tiny, f"start_from={finished_run.folder}", "dataset.seed=1")


def test_checkpoint_selection_classes_cannot_become_test_classes(tiny):
    finished_run = run(tiny, "train.validate_every=4")
    assert fslkit.evaluate(finished_run, ["evaluate.split=validation"])[0].split == "validation"
    with pytest.raises(fslkit.FslError, match="would be inflated"):
        fslkit.evaluate(finished_run, ["dataset.test=0.4"])


def test_validation_classes_that_were_trained_on_cannot_be_scored(tiny):
    assert "trains on the validation" in refusal(tiny, "dataset.train_on_validation=true", "evaluate.split=validation")


def test_checkpoint_selection_is_independent_of_test_labels(toys, tiny, photos):
    reference_run = run(tiny, "train.validate_every=2")
    other = run(tiny, "train.validate_every=2", "dataset=shuffled", f"dataset.root={photos}", "dataset.split=test")
    assert have_same_weights(reference_run, other)
    assert reference_run.results != other.results


def test_unsupervised_run_is_independent_of_training_labels(toys, tiny, photos):
    unsupervised = ["pseudo_labeller=kmeans", "pseudo_labeller.clusters=8", "sampler=clusters", "train.rounds=2"]
    reference_run = run(tiny, *unsupervised)
    shuffled = run(tiny, *unsupervised, "dataset=shuffled", f"dataset.root={photos}")
    assert have_same_weights(reference_run, shuffled)
    assert reference_run.metrics[0]["ami"] > shuffled.metrics[0]["ami"] + 0.2


def test_test_episodes_depend_only_on_the_data_and_the_evaluate_table(toys, tiny):
    rows = get_first_episodes(build_experiment(toys, tiny).test).rows
    other_overrides = ["seed=9", "sampler.ways=3", "backbone.filters=5", "dataset.train_on_validation=true"]
    assert torch.equal(rows, get_first_episodes(build_experiment(toys, tiny, *other_overrides).test).rows)
    assert not torch.equal(rows, get_first_episodes(build_experiment(toys, tiny, "evaluate.seed=1").test).rows)

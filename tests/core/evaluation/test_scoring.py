"""Precision, batching, class-level intervals and result qualifiers."""

import attrs
import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import normalized_mutual_info_score

import fslkit
from fslkit import Support, squared_distances
from fslkit.base import memory
from fslkit.base.results import Result
from fslkit.base.seeding import CPU
from fslkit.contracts.episodes import Classes
from fslkit.data.items import Vectors
from fslkit.evaluation.class_effects import ClassEffects, _compute_deleted_nmi_errors
from fslkit.evaluation.evaluator import Evaluator
from fslkit.evaluation.protocol import EvaluationProtocol
from fslkit.evaluation.scores import Scores
from fslkit.model import logits
from fslkit.model.data_sizes import DataSizes
from fslkit.model.logits import check_inductive
from fslkit.model.network import Model
from fslkit.studies.comparison import ArmScores, compare_arms
from fslkit.studies.summary import Arm
from fslkit_plugins.classifiers import batching
from helpers import VECTORS, blobs

INDUCTIVE = ["prototype", "simpleshot", "knn", "logistic", "finetune", "matching", "relation"]


@pytest.fixture
def build_model(toys, tiny):
    def build(feature_count, *overrides, attribute_count=0):
        recipe = fslkit.check(tiny, [*VECTORS, *overrides], progress=False)
        return Model(recipe, DataSizes(feature_count, attribute_count), CPU, initialise=True).eval()

    return build


def build_evaluator(model, features, labels, ways, shots=1, attributes=None, **protocol_fields):
    config, names = model.recipe.evaluate, [str(label) for label in range(labels.max() + 1)]
    split = fslkit.Split(Vectors(np.asarray(features)), labels, names, attributes)
    sampler = config.sampler.create(ways=ways, shots=shots, queries=config.queries)
    return Evaluator(model, EvaluationProtocol(config, split, Classes(labels, names), [sampler], **protocol_fields))


@pytest.mark.parametrize("offset", [0, 20240, 1.7e9])
def test_distances_and_means_are_exact_beside_a_constant_column(offset):
    points, labels = blobs(4, 7)
    shifted = torch.column_stack([points, torch.full((28,), float(offset))])
    means = Support(shifted[None], torch.from_numpy(labels)[None], 4).means()[0]
    expected = torch.cdist(points.double(), points.double().view(4, 7, -1).mean(dim=1)).square()
    assert torch.allclose(squared_distances(shifted, means).double(), expected, atol=1e-4)


def test_outlier_does_not_reduce_precision_of_other_distances():
    points = blobs(4, 7)[0]
    others = torch.cat([torch.full((1, 16), 1e6), points])
    assert torch.allclose(squared_distances(points, others)[:, 1:], torch.cdist(points, points).square(), atol=1e-3)


@pytest.mark.parametrize(
    "classifier",
    ["{name='prototype'}", "{name='prototype', unlabelled=2}", "{name='knn', normalise=false}", "simpleshot"],
)
def test_common_offset_leaves_the_accuracy_unchanged(build_model, classifier):
    model = build_model(16, "loss=none", "evaluate.sampler=semi_supervised", f"evaluate.classifier={classifier}")
    model, (points, labels), accuracies = model.with_heads(model.recipe.as_scored()), blobs(8, 12, spread=1), []
    for features in (points, points + 5000):
        model.classifier.fit(features, torch.from_numpy(labels), None)
        accuracies.append(build_evaluator(model, features, labels, 5, 2).compute_scores().results[0].accuracy)
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.01)


@pytest.mark.parametrize(("sampler", "ways"), [*(("episodes", ways) for ways in range(2, 11)), ("whole_split", 10)])
def test_collapsed_features_are_at_chance(build_model, sampler, ways):
    model = build_model(4, f"evaluate.sampler={sampler}", "evaluate.ways=all")
    labels = np.arange(10).repeat([100] + [20] * 9)
    assert build_evaluator(model, np.full((280, 4), 0.3), labels, ways, 3).compute_scores().results[0].at_chance


def test_stored_float32_chance_accuracy_is_at_chance():
    result = Result(split="test", ways=5, shots=1, accuracy=0.200000003, ci95=0, episodes=9, transductive=False)
    assert (result.at_chance, attrs.evolve(result, accuracy=0.201).at_chance) == (True, False)


@pytest.mark.parametrize("name", INDUCTIVE)
@pytest.mark.parametrize("feature_count", [8, 64])
def test_batched_logits_equal_unbatched_logits(build_model, monkeypatch, name, feature_count):
    model = build_model(feature_count, f"classifier={name}")
    points, labels = blobs(6, 10, feature_count, spread=1)
    with model.use_eval_mode():
        embeddings = model.classifier.project(points)

        def compute_logits():
            support = Support(embeddings[None, ::2], torch.from_numpy(labels)[None, ::2], 6)
            return [batch for _, batch in logits.iterate_logits(model, support, embeddings, torch.arange(60)[None])]

        [expected] = compute_logits()
        monkeypatch.setattr(logits, "get_query_batch_size", lambda support: 7)
        monkeypatch.setattr(batching, "_MAX_BATCH_ELEMENTS", 25)
        batches = compute_logits()
    assert len(batches) == 9
    assert torch.allclose(torch.cat(batches, dim=1), expected, atol=1e-3)


@pytest.mark.parametrize("protocol", ["few_shot", "zero_shot", "generalised"])
def test_many_classes_are_scored_in_bounded_batches(build_model, monkeypatch, protocol):
    shots, class_count, rng = int(protocol == "few_shot"), 3000, np.random.default_rng(0)
    overrides = ["loss=none", "evaluate.sampler=whole_split", "evaluate.ways=all"]
    overrides += ["evaluate.episodes=2"] * shots
    overrides += [f"evaluate.shots={shots}", f"classifier={'prototype' if shots else 'eszsl'}"]
    model = build_model(16, *overrides, attribute_count=16)
    if not shots:
        model.classifier.map.copy_(torch.eye(16))
    attributes, labels = rng.normal(size=(class_count, 16)), np.arange(class_count).repeat(2)
    evaluator = build_evaluator(
        model,
        attributes[labels],
        labels,
        class_count,
        shots,
        attributes,
        seen_class_count=1000 * (protocol == "generalised"),
    )
    config = attrs.evolve(evaluator.protocol.config, generalised=protocol == "generalised")
    evaluator.protocol = attrs.evolve(evaluator.protocol, config=config, random_classes=True)
    sizes, score = [], model.classifier.score
    monkeypatch.setattr(model.classifier, "score", lambda *inputs: sizes.append(inputs[0].shape[1]) or score(*inputs))
    binomial = 1 - stats.binomtest(6000, 6000).proportion_ci(method="wilson").low
    for result in evaluator.compute_scores().results:
        assert (result.accuracy, result.ci95) == pytest.approx((1, binomial), abs=1e-6)
    assert max(sizes) * class_count <= 1 << 22


def test_transductive_classifier_over_memory_limit_is_refused(build_model, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 4e9)
    labels = np.arange(20000).repeat(4)
    evaluator = build_evaluator(
        build_model(2, "classifier=tim", "evaluate.episodes=2"), np.ones((80000, 2)), labels, 20000
    )
    with pytest.raises(fslkit.FslError, match=r"'tim' is transductive.* 60000 queries against 20000 classes.* 4\.0 GB"):
        evaluator.compute_scores()


def test_inductive_check_detects_dependence_despite_infinite_logits(build_model, monkeypatch):
    model, (points, labels) = build_model(16), blobs(3, 4)
    support = Support(points[None], torch.from_numpy(labels)[None], 3)
    check_inductive(model, support, points[None])
    mask = torch.tensor([0, 0, -torch.inf])
    monkeypatch.setattr(
        model.classifier, "score", lambda queries, means, _: (queries - queries.mean(dim=1)) @ means.mT + mask
    )
    with pytest.raises(fslkit.FslError, match="depend on the other queries"):
        check_inductive(model, support, points[None])


def test_class_effects_equal_a_jackknife_that_rescores_without_each_class():
    rng, ways = np.random.default_rng(0), 8
    labels = np.arange(ways).repeat(50)
    scores = rng.normal(size=(400, ways)) + rng.normal(size=(ways, ways))[labels] + 2 * np.eye(ways)[labels]
    runner_up = stats.rankdata(-scores, axis=1)[np.arange(400), labels] <= 2
    effects = ClassEffects(ways)
    effects.add_predictions(
        np.arange(ways)[None], labels[None], scores.argmax(1)[None], runner_up[None], per_class=True
    )
    deleted = np.array(
        [((scores - 99 * np.eye(ways)[label]).argmax(1) == labels)[labels != label].mean() for label in range(ways)]
    )
    expected = (scores.argmax(1) == labels).mean() + (ways - 1) * (deleted.mean() - deleted)
    assert effects.compute_pseudo_values() == pytest.approx(expected)


def test_deleted_nmi_matches_scikit_learn():
    labels = np.arange(4).repeat([5, 8, 9, 20])
    clusters = labels + np.random.default_rng(0).integers(3, size=42)
    full_error, deleted = _compute_deleted_nmi_errors(labels, clusters)
    expected = [
        1 - normalized_mutual_info_score(labels[labels != label], clusters[labels != label]) for label in range(5)
    ]
    assert [*deleted, full_error] == pytest.approx(expected)


@pytest.mark.parametrize("ways", [2, 5, 6])
def test_interval_covers_the_choice_of_classes(build_model, ways):
    model, results = build_model(4, "evaluate.episodes=100"), []
    for seed in range(100):
        evaluator = build_evaluator(model, *blobs(6, 30, 4, spread=0.5, seed=seed), ways, random_classes=True)
        results += evaluator.compute_scores().results
    accuracies, half_widths, episode_half_widths = np.transpose(
        [(result.accuracy, result.ci95, result.episode_ci95) for result in results]
    )
    errors = abs(accuracies - accuracies.mean())
    assert np.mean(errors <= half_widths) >= 0.92
    assert np.mean(errors <= episode_half_widths) < 0.7
    assert np.median(half_widths) < 4 * accuracies.std()
    assert not any(result.at_chance for result in results)


def test_study_intervals_cover_the_choice_of_classes(build_model, tmp_path):
    points, labels = blobs(6, 30, 4, spread=0.7)
    summaries = []
    for random_classes in (False, True):
        arms = []
        for name, feature_count in (("base", 4), ("duplicate", 4), ("half", 2)):
            model = build_model(feature_count, "evaluate.episodes=300")
            evaluator = build_evaluator(model, points[:, :feature_count], labels, 5, random_classes=random_classes)
            (scores := attrs.evolve(evaluator.compute_scores(), episode_key="shared")).save(
                path := tmp_path / f"{name}{random_classes}"
            )
            arms.append(ArmScores(Arm(name=name, recipe={}, runs=[]), {0: Scores.load(path)}, seeded=False))
        summaries.append([arm.results[0] for arm in compare_arms("", arms, "base").arms])
        assert summaries[-1][2].ci95 == pytest.approx(scores.results[0].ci95, rel=1e-4)
    (_, _, fixed_classes), (_, duplicate, sampled_classes) = summaries
    assert (sampled_classes.accuracy, sampled_classes.episode_ci95, sampled_classes.at_chance) == (
        fixed_classes.accuracy,
        fixed_classes.ci95,
        False,
    )
    assert sampled_classes.difference.mean == fixed_classes.difference.mean
    assert sampled_classes.difference.ci95 > 3 * fixed_classes.difference.ci95
    assert duplicate.difference.verdict == "identical"


def test_clustering_interval_covers_the_choice_of_classes(build_model):
    model = build_model(4, "evaluate.pseudo_labeller={name='kmeans', clusters=5}", "evaluate.queries=8")
    ami = build_evaluator(model, *blobs(5, 30, 4, spread=0.6), 5, random_classes=True).compute_scores().results[1]
    assert (ami.measure, ami.ci95 > 3 * ami.episode_ci95) == ("AMI", True)


def test_result_on_seen_classes_is_qualified(build_model):
    [result] = build_evaluator(build_model(16), *blobs(4, 6), 3, seen_classes=True).compute_scores().results
    assert (attrs.asdict(result)["seen_classes"], str(result).endswith("% (seen classes)")) == (True, True)
    assert str(attrs.evolve(result, transductive=True)).endswith("% (transductive, seen classes)")

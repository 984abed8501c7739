import pytest
import torch
from sklearn.kernel_ridge import KernelRidge as ReferenceKernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import fslkit
from fslkit import Shapes, Support
from fslkit.registry.lookup import Registry
from fslkit_plugins.classifiers.transport import balance_logits
from helpers import DEVICES, VECTORS, blobs, run

FEW_SHOT = ["prototype", "simpleshot", "knn", "logistic", "finetune", "matching", "relation", "nearest"]
FEW_SHOT += ["bd_cspn", "laplacian_shot", "tim", "pt_map"]


def build_classifier(name, **options):
    torch.manual_seed(0)
    classifier = Registry.discover().find("classifier", name).load()(**options)
    classifier.build(Shapes(image=None, feature_map=(16,), features=16, attributes=5))
    return classifier.eval()


def build_episode(classifier, seed=0):
    """4 classes, with uneven shots and 6 queries each."""
    points, labels = blobs(4, 10, spread=1.2, seed=seed)
    points, labels, indices = classifier.project(points), torch.from_numpy(labels), torch.arange(40) % 10
    shots = indices <= labels
    return points[None, indices >= 4], Support(points[None, shots], labels[None, shots], 4)


@torch.no_grad()
def compute_logits(classifier, queries, support):
    return classifier.score(queries, classifier.represent(support), support)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FEW_SHOT)
def test_episodes_do_not_mix_and_the_order_of_support_does_not_matter(name, device):
    classifier = build_classifier(name)
    (first, one), (second, other) = build_episode(classifier), build_episode(classifier, 1)
    alone = torch.cat([compute_logits(classifier, first, one), compute_logits(classifier, second, other)])
    features, labels = (
        torch.cat(each).flip(1).to(device) for each in ((one.features, other.features), (one.labels, other.labels))
    )
    together = compute_logits(
        classifier.to(device), torch.cat([first, second]).to(device), Support(features, labels, 4)
    )
    assert torch.allclose(together.cpu(), alone, atol=2e-3)


@pytest.mark.parametrize("name", FEW_SHOT)
def test_classifier_works_in_a_recipe(tiny, toys, name):
    training = ["train.episodes=150"] if name == "relation" else ["loss=none"]
    [result] = run(tiny, *VECTORS, f"classifier={name}", *training).results
    assert result.accuracy > 0.75
    assert result.transductive == (name in FEW_SHOT[-4:])


def test_knn_and_logistic_regression_match_scikit_learn():
    queries, support = build_episode(build_classifier("knn"))
    arrays = support.features[0].numpy(), support.labels[0].numpy()
    votes = 3 * KNeighborsClassifier(3).fit(*arrays).predict_proba(queries[0])
    assert compute_logits(build_classifier("knn", k=3), queries, support)[0].floor().numpy() == pytest.approx(votes)
    expected = LogisticRegression(C=10, tol=1e-8).fit(*arrays).predict_proba(queries[0])
    assert compute_logits(build_classifier("logistic"), queries, support)[0].softmax(dim=1).numpy() == pytest.approx(
        expected, abs=2e-3
    )


def test_matching_sums_attention():
    queries, support = build_episode(build_classifier("matching"))
    for query, actual in zip(
        queries[0], compute_logits(build_classifier("matching"), queries, support)[0], strict=True
    ):
        attention = torch.stack([10 * torch.cosine_similarity(query, each, dim=0) for each in support.features[0]])
        expected = [attention.softmax(dim=0)[support.labels[0] == label].sum().item() for label in range(4)]
        assert actual.exp().tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "kind", "reference_options"),
    [
        ("simpleshot", {}, "SimpleShot", {"use_softmax": True}),
        ("bd_cspn", {}, "BDCSPN", {"use_softmax": True}),
        ("laplacian_shot", {}, "LaplacianShot", {}),
        (
            "finetune",
            {"learning_rate": 1e-3},
            "Finetune",
            {"use_softmax": True, "temperature": 10, "fine_tuning_lr": 1e-3},
        ),
        ("tim", {"learning_rate": 1e-2}, "TIM", {"use_softmax": True, "fine_tuning_lr": 1e-2}),
        ("pt_map", {"sinkhorn_steps": 300}, "PTMAP", {"power_factor": 1}),
    ],
)
def test_probabilities_match_easyfsl(name, options, kind, reference_options):
    peer = getattr(pytest.importorskip("easyfsl.methods"), kind)(**reference_options)
    classifier = build_classifier(name, **options)
    queries, support = build_episode(classifier)
    shift = 1 if name == "pt_map" else 0  # its version drops negative features, and a shift changes no distance
    peer.process_support_set(support.features[0] + shift, support.labels[0])
    assert torch.allclose(
        compute_logits(classifier, queries, support)[0].softmax(dim=1), peer(queries[0] + shift), atol=2e-3
    )


def test_balancing_equalises_classes_and_is_finite_for_extreme_logits():
    scores = torch.randn(2, 30, 5, generator=torch.Generator().manual_seed(0)) + 2 * torch.arange(5)
    assert torch.allclose(balance_logits(scores, 100).softmax(dim=-1).sum(dim=1), torch.tensor(6.0), atol=1e-3)
    assert balance_logits(1e4 * scores, 100).isfinite().all()


def build_zero_shot_data():
    points, labels = blobs(12, 8)
    return points, torch.from_numpy(labels), torch.rand(15, 5, generator=torch.Generator().manual_seed(0))


def test_eszsl_minimises_its_objective():
    points, labels, attributes = build_zero_shot_data()
    (head := build_classifier("eszsl")).fit(points, labels, attributes[:12])
    x, s, v = torch.nn.functional.normalize(points), torch.nn.functional.normalize(attributes[:12]), head.map.clone()
    misfit = (x @ v.requires_grad_() @ s.T - torch.eye(12)[labels]).square().sum()
    penalties = (v @ s.T).square().sum() + 0.1 * (x @ v).square().sum() + 0.1 * v.square().sum()
    assert torch.autograd.grad(misfit + penalties, v)[0].abs().max() < 1e-3


def test_kernel_ridge_matches_scikit_learn():
    points, labels, attributes = build_zero_shot_data()
    (head := build_classifier("kernel_ridge", attribute_power=1)).fit(points, labels, attributes[:12])
    class_vectors, unit = torch.nn.functional.normalize(attributes).numpy(), torch.nn.functional.normalize
    reference = ReferenceKernelRidge(alpha=head.penalty, kernel="rbf", gamma=1 / head.width.item())
    reference.fit(class_vectors[:12], unit(head.project(points).view(12, 8, -1).mean(dim=1)).numpy())
    actual = head.represent(Support(points[None, :0], labels[None, :0], 3, attributes[None, 12:]))[0]
    assert actual.numpy() == pytest.approx(
        unit(torch.from_numpy(reference.predict(class_vectors[12:]))).numpy(), abs=1e-3
    )


@pytest.mark.parametrize("choice", ["eszsl", "kernel_ridge", "{name='kernel_ridge', refine=3}"])
def test_closed_form_heads_name_unseen_classes_and_are_stored(tiny, toys, choice):
    finished = run(tiny, *VECTORS, f"classifier={choice}", "loss=none", "evaluate.shots=0")
    assert finished.results[0].accuracy > 0.85
    assert fslkit.evaluate(finished, device="cpu", progress=False) == finished.results

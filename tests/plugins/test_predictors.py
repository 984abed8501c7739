"""The predictor contract, and the built-ins that fit in `build_predictor`."""

from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

import fslkit
from fslkit import Predictor, Support
from fslkit.model import logits
from fslkit_plugins.classifiers.finetune import Finetune
from fslkit_plugins.classifiers.logistic import Logistic
from helpers import VECTORS, blobs, weights


def build_support(class_count=3, shots=4, feature_count=16):
    features, labels = blobs(class_count, shots, size=feature_count)
    return Support(features[None], torch.from_numpy(labels)[None], class_count)


class DotPredictor(Predictor):
    def forward(self, queries):
        return queries @ self.prototypes.mT


class Dot(fslkit.Classifier):
    def build(self, shapes):
        self.gain = torch.nn.Parameter(torch.ones(()))

    def build_predictor(self, support):
        return DotPredictor(self.gain * support.means())


@pytest.mark.parametrize("kind", [Logistic, Finetune])
@torch.no_grad()
def test_predictor_is_fitted_once_for_all_batches_and_restored_from_its_state(kind, monkeypatch):
    classifier, support, predictors = kind(steps=5), build_support(), []
    build_predictor = kind.build_predictor
    monkeypatch.setattr(
        kind, "build_predictor", lambda *inputs: predictors.append(build_predictor(*inputs)) or predictors[-1]
    )
    monkeypatch.setattr(logits, "get_query_batch_size", lambda _: 5)
    model = SimpleNamespace(classifier=classifier, query_encoder=None)
    batches = [batch for _, batch in logits.iterate_logits(model, support, support.features[0], torch.arange(12)[None])]
    assert (len(batches), len(predictors)) == (3, 1)
    restored = classifier.load_predictor(predictors[0].state_dict())
    torch.testing.assert_close(restored(support.features), torch.cat(batches, dim=1))


def test_logistic_builds_no_kernel_for_a_large_support():
    sizes = []

    class SizeRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            output = function(*arguments, **(keywords or {}))
            sizes.append(output.numel() if isinstance(output, torch.Tensor) else 0)
            return output

    support = build_support(shots=200)
    with SizeRecorder():
        Logistic(steps=2).build_predictor(support)
    assert max(sizes) == support.features.numel()


def test_classifier_with_only_a_predictor_is_trained_and_scored_through_it(tiny, toys):
    finished = fslkit.run(
        tiny, {**dict(each.split("=") for each in VECTORS), "classifier": Dot}, device="cpu", progress=False
    )
    assert weights(finished)["classifier.gain"] != 1
    assert finished.results[0].accuracy > 0.6


def test_predictor_can_extend_the_default_one():
    class Wrapper(fslkit.Classifier):
        def build_predictor(self, support):
            return super().build_predictor(support)

    support = build_support()
    expected = -torch.cdist(support.features, support.means()).square()
    torch.testing.assert_close(Wrapper().score(support.features, support.means(), support), expected, atol=1e-4, rtol=0)


def test_weighted_copies_count_once_in_the_means():
    support, rows = build_support(), torch.tensor([0, 0, *range(12)])
    row_weights = 1 / rows.bincount()[rows]
    repeated = Support(support.features[:, rows], support.labels[:, rows], 3, weights=row_weights[None])
    torch.testing.assert_close(repeated.means(), support.features.view(1, 3, 4, -1).mean(dim=2))
    torch.testing.assert_close(repeated.count_examples(), torch.full((1, 3), 4.0))

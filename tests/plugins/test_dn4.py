import pytest
import torch

from fslkit import Shapes, Support
from fslkit_plugins.classifiers import batching
from fslkit_plugins.classifiers.dn4 import Dn4
from helpers import run


@pytest.mark.parametrize("k", [1, 3, 8])
def test_logits_match_plain_loops(k, monkeypatch):
    """A class with one image has 6 descriptors, which is fewer than the last `k`."""
    monkeypatch.setattr(batching, "_MAX_BATCH_ELEMENTS", 1500)
    generator = torch.Generator().manual_seed(0)
    maps, query_maps = (torch.randn(2, count, 5, 2, 3, generator=generator) for count in (6, 4))
    labels = torch.tensor([[2, 0, 1, 0, 2, 0], [1, 1, 0, 2, 2, 0]])
    (classifier := Dn4(k=k)).build(Shapes(image=None, feature_map=(5, 2, 3), features=30, attributes=0))
    logits = classifier.build_predictor(Support(maps.flatten(2), labels, 3))(query_maps.flatten(2))
    for episode, query, label in torch.ones(2, 4, 3).nonzero().tolist():
        descriptors = [each for image in maps[episode, labels[episode] == label] for each in image.flatten(1).T]
        expected = 0
        for descriptor in query_maps[episode, query].flatten(1).T:
            nearest = sorted(float(descriptor @ each / descriptor.norm() / each.norm()) for each in descriptors)[-k:]
            expected += k * sum(nearest) / len(nearest)
        assert float(logits[episode, query, label]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "overrides",
    [
        ["backbone.size=32"],
        [
            "backbone={name='timm', model='resnet10t', size=64, pretrained=false}",
            "train.episodes=1",
            "evaluate.episodes=2",
        ],
    ],
    ids=["conv4", "timm"],
)
def test_dn4_trains_and_scores_on_a_feature_map(tiny, overrides):
    finished = run(tiny, "classifier=dn4", *overrides)
    assert finished.load_model().shapes.feature_map[1:] == (2, 2)
    assert finished.results[0].accuracy > 0.4

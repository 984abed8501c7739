"""The adapter slot, through MAML and its N-way head."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import fslkit
from fslkit.model.adaptation import AdaptedEpisode
from fslkit.model.data_sizes import DataSizes
from fslkit.model.network import Model
from helpers import DEVICES, VECTORS, refusal, run

MAML = ["adapter=maml", "classifier=linear"]
LABELS = torch.tensor([0, 1, 2, 3, 2, 0])


class SmoothBackbone(fslkit.Backbone):
    def build(self, initialise):
        self.layers = nn.Sequential(nn.Conv2d(3, 5, 4), nn.Flatten(), nn.BatchNorm1d(5), nn.Tanh())
        return fslkit.ImageFormat(height=4, width=4)

    def forward(self, images):
        return self.layers(images)


def build_model(recipe, *overrides):
    with fslkit.using(SmoothBackbone):
        resolved = fslkit.check(recipe, [*MAML, "backbone=smooth_backbone", "precision=float32", *overrides])
    return Model(resolved, DataSizes(0, 0), torch.device("cpu"), initialise=True)


def draw_images(seed):
    return torch.rand(len(LABELS), 3, 4, 4, generator=torch.Generator().manual_seed(seed))


def compute_query_logits(model):
    support = fslkit.Support(torch.empty(1, len(LABELS), 0), LABELS[None], 4)
    return AdaptedEpisode(model, draw_images(0), support).compute_query_logits(draw_images(1))[0]


@pytest.mark.parametrize("scope", ["all", "head"])
@pytest.mark.parametrize("query_statistics", [False, True])
def test_scoring_equals_plain_sgd_on_a_copy_and_changes_no_state(tiny, scope, query_statistics):
    options = ["adapter.test_steps=3", f"adapter.scope={scope}", f"adapter.query_statistics={query_statistics}"]
    model = build_model(tiny, *options)
    state = copy.deepcopy(model.state_dict())
    plain = copy.deepcopy(nn.Sequential(model.backbone, model.classifier.layer))
    optimiser = torch.optim.SGD((plain if scope == "all" else plain[1]).parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        functional.cross_entropy(plain(draw_images(0)), LABELS).backward()
        optimiser.step()
    with model.use_eval_mode():
        assert torch.allclose(compute_query_logits(model), plain.train(query_statistics)(draw_images(1)), atol=1e-5)
    assert all(torch.equal(state[name], value) for name, value in model.state_dict().items())


@pytest.mark.parametrize("first_order", [False, True])
def test_only_the_second_order_gradient_matches_finite_differences(tiny, first_order):
    model = build_model(tiny, "adapter.steps=2", "adapter.learning_rate=0.5", f"adapter.first_order={first_order}")
    weight = model.classifier.layer.weight
    direction = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))

    def compute_loss(offset):
        weight.data += offset * direction
        return functional.cross_entropy(compute_query_logits(model), LABELS)

    derivative = float((torch.autograd.grad(compute_loss(0), weight)[0] * direction).sum())
    difference = (compute_loss(0.005).item() - compute_loss(-0.01).item()) / 0.01
    assert (derivative == pytest.approx(difference, rel=0.01)) != first_order


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("data", [[], VECTORS], ids=["images", "vectors"])
def test_maml_learns_and_is_rescored_from_its_directory(tiny, toys, data, device):
    finished = run(tiny, *MAML, *data, "adapter.test_steps=5", "train.episodes=30", "sampler.ways=3", device=device)
    [result] = finished.results
    assert (result.accuracy > 0.5, result.transductive) == (True, False)
    assert fslkit.evaluate(finished, device=device)[0].accuracy == pytest.approx(result.accuracy, abs=0.01)


def test_query_statistics_are_marked_transductive(tiny):
    assert run(tiny, *MAML, "adapter.query_statistics=true").results[0].transductive


def test_leak_through_batch_statistics_is_refused(tiny):
    class LeakyBackbone(SmoothBackbone):
        def forward(self, images):
            return super().forward(images - images.mean(dim=0))

    with fslkit.using(LeakyBackbone), pytest.raises(fslkit.FslError, match="depend on the other queries"):
        run(tiny, *MAML, "backbone=leaky_backbone")


def test_loss_sees_the_logits_of_each_inner_step(tiny):
    class MultiStep(fslkit.Loss):
        def forward(self, step):
            assert len(step.inner_logits) == 3
            assert step.inner_logits[-1] is step.logits
            return sum(functional.cross_entropy(each[0], step.query_labels[0]) for each in step.inner_logits)

    with fslkit.using(MultiStep):
        assert run(tiny, *MAML, "adapter.steps=3", "loss=multi_step").metrics[-1]["loss"]["multi_step"] > 0


def test_combinations_that_cannot_work_are_refused(tiny):
    assert "Add an [adapter]" in refusal(tiny, "classifier=linear")
    assert "no weights to adapt" in refusal(tiny, "adapter=maml", "adapter.scope=head")
    with pytest.raises(fslkit.FslError, match="has sampler.ways = 2 outputs"):
        run(tiny, *MAML, "sampler.ways=2")

"""`setup_model`, `on_step_end` and `log_scalar`, used with public names only."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import fslkit
from fslkit.base.events import subscribe_observer
from helpers import have_same_weights, refusal, run, weights


def test_hooks_run_in_order_and_references_are_not_registered(tiny):
    calls = []

    class Referring(fslkit.Loss):
        def setup_model(self, model):
            self.model, self.backbone, self.first = model, model.backbone, next(model.parameters())
            self.scale = nn.Parameter(torch.ones(()))
            calls.append("setup_model")

        def forward(self, step):
            assert (self.backbone, list(self.state_dict())) == (step.backbone, ["scale"])
            self.before = [each.detach().clone() for each in (self.first, self.scale)]
            return self.scale * step.embeddings.square().mean()

        def on_step_end(self):
            assert not torch.is_grad_enabled()
            calls.append([not each.equal(old) for each, old in zip((self.first, self.scale), self.before, strict=True)])

    fslkit.run(tiny, {"loss": Referring, "train.episodes": 2, "train.episodes_per_step": 3}, progress=False)
    assert calls == ["setup_model", [False, False], "setup_model", [True, True], [True, True]]


class Nesting(fslkit.Loss):
    def setup_model(self, model):
        self.networks = nn.ModuleList([model.backbone])

    def forward(self, step):
        return step.embeddings.mean()


def test_nested_reference_to_the_model_is_refused(tiny):
    with fslkit.using(Nesting):
        assert "a second time: networks.0." in refusal(tiny, "loss=nesting")


class Counting(fslkit.Loss):
    def build(self, shapes):
        self.count = nn.Buffer(torch.zeros(()))

    def forward(self, step):
        self.log_scalar("count", self.count)
        self.log_scalar("undefined", float("nan"))
        return step.logits.mean()

    def on_step_end(self):
        self.count += 1
        self.log_scalar("constant", 2)


class Reporting(fslkit.Classifier):
    def score(self, queries, prototypes, support):
        self.log_scalar("ways", support.ways)
        return super().score(queries, prototypes, support)


def test_scalars_of_training_steps_are_averaged_into_step_records(tiny):
    events = []
    with fslkit.using(Counting, Reporting), subscribe_observer(events.append):
        finished = run(tiny, "loss=counting", "classifier=reporting", "train.rounds=2", "train.validate_every=5")
    expected = {"classifier.ways": 4, "loss.counting.constant": 2, "loss.counting.undefined": None}
    scalars = [each["scalars"] for each in finished.metrics if each["event"] == "step"]
    assert scalars == [expected | {"loss.counting.count": mean} for mean in (5.5, 17.5)]
    assert [each.record for each in events if isinstance(each, fslkit.Recorded)] == finished.metrics


class LoggingVector(fslkit.Loss):
    def forward(self, step):
        self.log_scalar("labels", step.labels)


def test_logging_a_vector_is_refused(tiny):
    with fslkit.using(LoggingVector):
        assert "log_scalar('labels') needs one value" in refusal(tiny, "loss=logging_vector")


class Feat(fslkit.Classifier):
    """Ye et al. (2020): self-attention over the prototypes."""

    def build(self, shapes):
        self.attention = nn.MultiheadAttention(shapes.features, 1, batch_first=True)

    def adapt_set(self, points):
        return points + self.attention(points, points, points)[0]

    def represent(self, support):
        return self.adapt_set(support.means())


class FeatContrastive(fslkit.Loss):
    """FEAT's second loss: classify every image by the centres of its episode's classes, each adapted as a set."""

    def setup_model(self, model):
        self.model = model

    def forward(self, step):
        by_class = step.embeddings[step.labels.argsort()].unflatten(0, (step.support.ways, -1))
        centres = self.model.classifier.adapt_set(by_class).mean(dim=1)
        logits = self.model.logits(step.embeddings[None], centres[None], step.support)
        return functional.cross_entropy(logits[0], step.labels)


def test_feat_second_loss_trains_the_classifier(tiny):
    with fslkit.using(Feat, FeatContrastive):
        slow, fast = (
            run(tiny, "classifier=feat", "loss=feat_contrastive", f"train.learning_rate={rate}")
            for rate in (1e-9, 0.01)
        )
    name = "classifier.attention.in_proj_weight"
    assert weights(slow)[name] != pytest.approx(weights(fast)[name], abs=1e-3)


def test_teacher_loss_of_weight_zero_changes_no_weight(tiny):
    assert have_same_weights(run(tiny), run(tiny, "loss.momentum_teacher.weight=0", "loss.l2_sp.weight=0"))

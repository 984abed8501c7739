"""Correct components with unusual designs, written with public names only, pass the checks."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import fslkit
from fslkit.testing import check_component, checks_for


class DN4(fslkit.Classifier):
    """Li et al. (2019), with loops. Its name is also a built-in's."""

    required_inputs = frozenset({"shots", "feature_maps"})
    k: int = fslkit.option(5, "Neighbours of each descriptor.", at_least=1)

    def build(self, shapes):
        self.channels, self.height, self.width = shapes.feature_map

    def _to_descriptors(self, features):
        return functional.normalize(features.reshape(-1, self.channels, self.height * self.width).mT, dim=-1)

    def score(self, queries, prototypes, support):
        episodes = []
        for rows, features, labels in zip(queries, support.features, support.labels, strict=True):
            pools = [self._to_descriptors(features[labels == label]).flatten(0, 1) for label in range(support.ways)]
            sums = [(self._to_descriptors(rows) @ pool.T).topk(self.k).values.sum(dim=(1, 2)) for pool in pools]
            episodes.append(torch.stack(sums, dim=1))
        return torch.stack(episodes)


class Feat(fslkit.Classifier):
    """Ye et al. (2020): a transformer over the prototypes."""

    dropout: float = fslkit.option(0.5, "Of the transformer.", at_least=0, at_most=1)
    temperature: float = fslkit.option(4.0, "Divides the squared distances.", above=0)

    def build(self, shapes):
        self.transformer = nn.TransformerEncoderLayer(shapes.features, 1, 16, self.dropout, batch_first=True)

    def represent(self, support):
        return self.transformer(support.means())

    def score(self, queries, prototypes, support):
        return -fslkit.squared_distances(queries, prototypes) / self.temperature


class FeatContrastive(fslkit.Loss):
    """FEAT's second loss: each class's images are transformed as a set, and their mean classifies every image."""

    def setup_model(self, model):
        self.classifier = model.classifier

    def forward(self, step):
        embeddings = step.embeddings[None]
        transformed = self.classifier.transformer(embeddings, src_mask=step.labels[:, None] != step.labels)
        centres = fslkit.Support(transformed, step.labels[None], step.support.ways).means()
        return functional.cross_entropy(self.classifier.score(embeddings, centres, step.support)[0], step.labels)


class ThresholdClassifier(fslkit.Classifier):
    """Gives -inf to the furthest class, and reads the class names."""

    def score(self, queries, prototypes, support):
        assert len(support.class_names[0]) == support.ways
        logits = -fslkit.squared_distances(queries, prototypes)
        return logits.masked_fill(logits == logits.amin(dim=-1, keepdim=True), -torch.inf)


class MetaSgd(fslkit.Adapter):
    """Li et al. (2017): a learnt rate for each weight."""

    capturable = True

    def setup_model(self, model):
        self.names = [name for name, _ in model.named_parameters()]
        self.rates = nn.ParameterList(torch.full_like(each, 0.01) for each in model.parameters())

    def adapt(self, task):
        weights = [task.state[name] for name in self.names]
        loss = functional.cross_entropy(task.compute_logits({}), task.labels)
        gradients = torch.autograd.grad(loss, weights, create_graph=self.training)
        steps = zip(self.names, weights, self.rates, gradients, strict=True)
        return [{name: weight - rate * gradient for name, weight, rate, gradient in steps}]


class UnfrozenTeacher(fslkit.Loss):
    """Its teacher keeps `requires_grad`, it refers to a model's tensor, and it uses `one_hot` while capturable."""

    capturable = True

    def setup_model(self, model):
        self.student, self.teacher = model.classifier, copy.deepcopy(model.classifier)
        self.first_weight = next(model.parameters())

    def forward(self, step):
        with torch.no_grad():
            targets = functional.one_hot(step.labels, 3).T.float() @ self.teacher.project(step.features)
        return (step.embeddings - targets[step.labels]).square().mean() + self.first_weight.square().sum()

    def on_step_end(self):
        for average, current in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            average.lerp_(current, 0.1)


class TwoTowers(fslkit.Backbone):
    """Has parameters that only a named output or `embed_text` uses, and members named by a default."""

    members: tuple[fslkit.Backbone, ...] = fslkit.option(({"name": "conv4", "size": 16, "filters": 2},), "Its trunks.")

    def build(self, initialise):
        self.trunks, self.neck, self.letters = nn.ModuleList(self.members), nn.Conv2d(3, 2, 1), nn.Embedding(128, 2)
        return self.members[0].build(initialise)

    def forward(self, images):
        return self.trunks[0](images)

    def list_outputs(self):
        return ["map"]

    def compute_output(self, images, name):
        return self.neck(images)

    def embed_text(self, names):
        return torch.stack([self.letters.weight[list(name.encode())].mean(dim=0) for name in names])


class RecallAtOne(fslkit.Metric):
    """Reads the embeddings, and builds its result from a list."""

    def measure(self, task):
        embeddings, labels = (each[task.labels >= 0] for each in (task.embeddings, task.labels))
        nearest = torch.cdist(embeddings, embeddings).fill_diagonal_(torch.inf).argmin(dim=1)
        return torch.tensor((labels[nearest] == labels).tolist())


@pytest.mark.parametrize(
    "component_class", [DN4, Feat, ThresholdClassifier, MetaSgd, UnfrozenTeacher, TwoTowers, RecallAtOne]
)
def test_unusual_component_passes(component_class):
    check_component(component_class())


def test_loss_passes_with_its_own_classifier():
    check_component(FeatContrastive(), classifier=Feat())


def test_partner_is_refused_unless_the_slot_uses_it():
    with pytest.raises(fslkit.FslError, match="take no other component. Remove loss"):
        checks_for(Feat(), loss=FeatContrastive())

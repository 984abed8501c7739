"""For each contract check, components with a fault that it must detect."""

import copy
import random

import attrs
import numpy as np
import pytest
import torch
from torch import nn

import fslkit
from fslkit.testing import check_component, checks_for
from fslkit.testing.runner import CHECKS
from fslkit_plugins.samplers.episodes import EpisodeSampler

OPTION_TYPES = {"size": int, "members": tuple[fslkit.Backbone, ...]}


def create_component(base, **members):
    annotations = {name: OPTION_TYPES[name] for name in members.keys() & OPTION_TYPES.keys()}
    return type(base)("Faulty", (base,), {"__annotations__": annotations, **members})()


def create_loss(forward=lambda self, step: step.embeddings.square().mean(), **members):
    return create_component(fslkit.Loss, forward=forward, **members)


def create_classifier(transform_logits=lambda self, logits, support: logits, **members):
    def score(self, queries, prototypes, support):
        return transform_logits(self, -fslkit.squared_distances(queries, prototypes), support)

    return create_component(fslkit.Classifier, score=score, **members)


class MeanPredictor(fslkit.Predictor):
    offset = 0

    def forward(self, queries):
        return self.offset - fslkit.squared_distances(queries, self.means)


def create_fitting_classifier(predictor_members=(), **members):
    predictor_class = type("FaultyPredictor", (MeanPredictor,), dict(predictor_members))
    members = {"build_predictor": lambda self, support: predictor_class(means=support.means()), **members}
    return create_component(fslkit.Classifier, **members)


def create_sampler(transform_episodes):
    return create_component(
        EpisodeSampler, sample=lambda self, *arguments: transform_episodes(EpisodeSampler.sample(self, *arguments))
    )


def create_augmentation(transform_images, **members):
    return create_component(fslkit.Augmentation, forward=lambda self, images, draw: transform_images(images), **members)


def create_backbone(forward=lambda self, images: images, **members):
    members = {"build": lambda *_: fslkit.ImageFormat(height=8, width=8), **members}
    return create_component(fslkit.Backbone, forward=forward, **members)


def create_named_output(name, compute_output):
    return create_backbone(
        list_outputs=lambda self: [name], compute_output=lambda _, images, __: compute_output(images)
    )


def create_adapter(adapt_state=lambda self, state: state, **members):
    return create_component(fslkit.Adapter, adapt=lambda self, task: [adapt_state(self, task.state)], **members)


def create_metric(score_queries):
    return create_component(fslkit.Metric, score_queries=lambda self, logits, labels: score_queries(logits))


def create_dataset(create_items):
    return create_component(fslkit.Dataset, load=lambda self: {"train": fslkit.Split(create_items())})


class UnresizedImages(fslkit.ImageArray):
    def read(self, image_format):
        return iter(self.pixels)


def count_calls(component):
    component.call_count = getattr(component, "call_count", 0) + 1
    return component.call_count


def compare_with_unsaved_bank(self, step):
    self.bank = [*self.bank, step.embeddings.detach()]
    return (step.embeddings @ torch.cat(self.bank).T).mean()


def build_unregistered_members(self, initialise):
    return self.members[0].build(initialise)


def build_unsaved_predictor(self, support):
    predictor = MeanPredictor(means=support.means())
    predictor.offset = torch.rand(support.ways)
    return predictor


def double_in_place(self, state):
    state["classifier.projection.weight"].data.mul_(2)
    return state


class UnsavedTeacher(fslkit.Loss):
    def setup_model(self, model):
        self.networks = [model, copy.deepcopy(model).requires_grad_(False)]

    def forward(self, step):
        return (step.features - self.networks[1].embed(step.images)).square().mean()

    def on_step_end(self):
        for current, average in zip(*(each.parameters() for each in self.networks), strict=True):
            average.lerp_(current, 0.01)


class UnsavedSchedule(fslkit.Loss):
    def build(self, shapes):
        self.scale = nn.Buffer(torch.ones(()))

    def forward(self, step):
        return self.scale * step.embeddings.square().mean()

    def on_step_end(self):
        self.scale.fill_(count_calls(self))


def list_doubled_candidate(self, support):
    return {"doubled": lambda: MeanPredictor(means=2 * support.means())}


CONV4 = {"name": "conv4", "size": 16, "filters": 2}
FAULTS = {
    "options": [(create_loss(size=fslkit.option(1)), "no help text")],
    "methods": [
        (create_component(fslkit.Classifier, scores=lambda *_: 0), "Did you mean score"),
        (create_loss(on_step_ends=lambda self: None), "Did you mean on_step_end"),
    ],
    "unused_options": [
        (create_classifier(get_unused_options=lambda self: {"size": "k"}), "not an option"),
        (create_backbone(list_ignored_options=lambda *_: {"view": "Remove it."}), "Did you mean 'views'"),
    ],
    "nested_components": [
        (create_backbone(members=fslkit.option((CONV4,), "Trunks."), build=build_unregistered_members), "ModuleList")
    ],
    "required_inputs": [
        (create_classifier(required_inputs=frozenset({"shots", "feature_map"})), "Did you mean 'feature_maps'"),
        (create_classifier(required_inputs=("shots",)), "must be a frozenset"),
        (create_classifier(required_inputs=frozenset({"feature_maps"})), "must contain"),
        (create_classifier(build=lambda self, shapes: shapes.feature_map[2]), 'Add "feature_maps"'),
    ],
    "setup_model": [
        (create_loss(setup_model=lambda self, model: model.requires_grad_(False)), "froze"),
        (create_loss(setup_model=lambda self, model: self.add_module("all", nn.ModuleList([model]))), "second time"),
        (create_adapter(setup_model=lambda self, model: setattr(self, "model", model)), "as a submodule"),
    ],
    "shapes": [
        (create_loss(lambda self, step: step.embeddings.sum(dim=1)), "the shape"),
        (create_loss(lambda self, step: step.embeddings.sum() / 0), "not finite"),
        (create_classifier(lambda self, logits, support: logits.mT), "the shape"),
        (create_classifier(lambda self, logits, support: logits - torch.inf), "not finite"),
        (create_component(fslkit.Classifier, build_predictor=lambda *_: nn.Identity()), "the shape"),
        (create_classifier(build_predictor=lambda *_: nn.Identity()), "fslkit.Predictor"),
        (create_component(fslkit.PseudoLabeller, label=lambda *_: fslkit.Clustering(np.arange(3))), "the shape"),
        (create_metric(lambda logits: logits.softmax(dim=-1)), r"\[E, Q\]"),
    ],
    "splits": [(create_dataset(lambda: UnresizedImages(np.zeros((2, 5, 5), np.uint8))), "read must yield")],
    "episodes": [
        (
            create_sampler(lambda each: attrs.evolve(each, queries=each.support, query_labels=each.support_labels)),
            "twice",
        ),
        (create_sampler(lambda each: attrs.evolve(each, query_labels=each.query_labels.flip(1))), "not that of"),
        (create_component(EpisodeSampler, episodic=False), "must be queries"),
    ],
    "pixels": [
        (create_augmentation(lambda images: 2 * images), "from 0 to 1"),
        (create_augmentation(lambda images: images[:, :1].expand(-1, 3, -1, -1)), "forward must return"),
        (create_augmentation(torch.square, forward_at_size=lambda self, images, *_: images), "forward_at_size"),
    ],
    "metric_values": [
        (create_metric(lambda logits: 100 * logits.softmax(dim=-1).amax(dim=-1)), "from 0 to 1"),
        (create_metric(lambda logits: logits[..., 0].softmax(dim=1)), "in its batch"),
        (create_component(fslkit.Metric, measure=lambda self, task: task.embeddings.mean()), "two or more"),
        (create_component(fslkit.Metric, measure=lambda self, task: task.embeddings[:, 0]), "label is -1"),
    ],
    "inputs_untouched": [
        (create_augmentation(lambda images: images.mul_(0.5)), "in place"),
        (create_metric(lambda logits: logits.sigmoid_().amax(dim=-1)), "in place"),
    ],
    "devices": [
        (create_augmentation(lambda images: images * torch.ones(images.shape)), "default device"),
        (create_loss(build=lambda self, shapes: setattr(self, "table", torch.ones(3))), "would not move"),
        (create_metric(lambda logits: logits.softmax(dim=-1).amax(dim=-1) * torch.ones(logits.shape[:2])), "default"),
    ],
    "gradients": [
        (create_loss(lambda self, step: step.embeddings.detach().mean()), "the backbone"),
        (create_loss(build=lambda self, shapes: setattr(self, "unused", nn.Linear(2, 2))), "these parameters"),
        (create_loss(lambda self, step: (step.embeddings - step.embeddings).square().sum().sqrt()), "not finite"),
        (create_adapter(lambda self, state: {name: each.detach() for name, each in state.items()}), "the backbone"),
    ],
    "seeding": [
        (create_augmentation(lambda images: images * random.random()), "same seed"),
        (create_sampler(lambda episodes: episodes[torch.randperm(9)]), "another result"),
        (create_dataset(lambda: fslkit.Vectors(np.random.default_rng().random((2, 2)))), "same seed"),
    ],
    "saving": [
        (create_loss(compare_with_unsaved_bank, bank=()), "after saving"),
        (create_loss(lambda self, step: count_calls(self) * step.embeddings.mean()), "after saving"),
        (UnsavedTeacher(), "after saving"),
        (UnsavedSchedule(), "after saving"),
        (
            create_classifier(
                lambda self, logits, support: logits * self.level,
                fit=lambda self, features, *_: setattr(self, "level", float(features.sum())),
            ),
            "after saving",
        ),
    ],
    "capturable": [
        (create_augmentation(lambda images: images / images.max().item(), capturable=True), "on the host"),
        (create_loss(lambda self, step: step.embeddings[step.labels == 0].sum(), capturable=True), "on the host"),
        (create_loss(on_step_end=lambda self: torch.ones(1).tolist(), capturable=True), "Tensor.tolist"),
        (create_loss(on_step_end=count_calls, capturable=True), "reassigns"),
    ],
    "support_order": [
        (create_component(fslkit.Classifier, represent=lambda self, support: support.features[:, ::2]), "order"),
        (create_loss(lambda self, step: step.embeddings[0].sum()), "order"),
    ],
    "other_queries": [
        (create_classifier(lambda self, logits, support: logits - logits.mean(dim=1, keepdim=True)), "other queries"),
        (create_component(fslkit.QueryEncoder, forward=lambda self, each, _: each.softmax(dim=1)), "other queries"),
    ],
    "other_episodes": [(create_classifier(lambda self, logits, support: logits * support.features.mean()), "episodes")],
    "other_images": [(create_backbone(lambda self, images: images - images.mean(dim=0)), "other images")],
    "named_outputs": [
        (create_backbone(list_outputs=lambda self: ["pooled"]), "must be implemented"),
        (create_backbone(compute_output=lambda self, images, name: images), "never be called"),
        (create_named_output("map", lambda images: images.flatten(1)), "channels, height, width"),
        (create_named_output("centred", lambda images: images - images.mean(dim=0)), "other images"),
    ],
    "embed_text": [
        (create_backbone(embed_text=lambda self, names: torch.ones(len(names), 5)), "D of forward"),
        (create_backbone(embed_text=lambda self, names: torch.eye(len(names), 192)), "other names"),
    ],
    "adaptation": [
        (create_adapter(lambda self, state: {"weight": torch.ones(1)}), "task.state lacks"),
        (create_adapter(double_in_place), "in place"),
        (
            create_adapter(lambda self, state: {name: each * count_calls(self) for name, each in state.items()}),
            "earlier",
        ),
    ],
    "predictor": [
        (create_fitting_classifier(score=lambda self, queries, prototypes, _: queries @ prototypes.mT), "agree"),
        (
            create_fitting_classifier(
                build_predictor=lambda self, support: MeanPredictor(2 * support.means(), means=support.means())
            ),
            "differs from represent",
        ),
        (create_fitting_classifier({"offset": property(count_calls)}), "earlier calls"),
        (create_fitting_classifier(list_candidates=list_doubled_candidate), "first of list_candidates"),
    ],
    "predictor_state": [
        (create_fitting_classifier(build_predictor=build_unsaved_predictor), "after saving"),
        (
            create_fitting_classifier({"offset": 1}, load_predictor=lambda _, state: MeanPredictor(**state)),
            "after saving",
        ),
    ],
    "familiarity": [
        (
            create_fitting_classifier({"compute_familiarity": lambda self, queries, logits: logits}),
            "compute_familiarity",
        ),
        (
            create_fitting_classifier({"compute_familiarity": lambda self, _, logits: logits[..., 0].softmax(dim=1)}),
            "other queries",
        ),
    ],
}


@pytest.mark.parametrize(
    ("name", "component", "message"),
    [pytest.param(name, *fault, id=name) for name, faults in FAULTS.items() for fault in faults],
)
def test_check_detects_fault(name, component, message):
    with pytest.raises(AssertionError, match=message):
        next(check for check in checks_for(component) if check.name == name)()


def test_every_check_has_a_fault():
    assert CHECKS.keys() == FAULTS.keys()


@pytest.mark.parametrize(
    "component",
    [
        create_loss(capturable=True),
        create_classifier(),
        create_fitting_classifier(load_predictor=lambda self, state: MeanPredictor(**state)),
        create_sampler(lambda episodes: episodes),
        create_augmentation(torch.square, capturable=True),
        create_named_output("map", lambda images: images),
        create_adapter(),
        create_metric(lambda logits: logits.softmax(dim=-1).amax(dim=-1)),
        create_dataset(lambda: fslkit.Vectors(np.eye(2))),
    ],
)
def test_component_passes_without_its_fault(component):
    check_component(component)


def test_failures_are_reported_together():
    with pytest.raises(AssertionError, match=r"(?s)fails \d of the checks.*pixels: .*inputs_untouched: "):
        check_component(create_augmentation(lambda images: images.mul_(2)))

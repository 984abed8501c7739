"""How the engine builds and calls a component, on small synthetic inputs: the slots whose weights are stored."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError
from fslkit.base.seeding import use_seed
from fslkit.contracts.backbone import Backbone
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.component import Shapes
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.contracts.loss import attach_loss
from fslkit.contracts.predictor import Predictor
from fslkit.contracts.support import Support
from fslkit.data.images.format import ImageFormat
from fslkit.data.items import Vectors
from fslkit.model.data_sizes import DataSizes
from fslkit.model.episodes import ClassDescriptions
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.schema import Recipe
from fslkit.testing.subjects import (
    ATTRIBUTE_COUNT,
    EPISODE_COUNT,
    FEATURE_COUNT,
    QUERY_COUNT,
    WAYS,
    Inputs,
    Subject,
    create_random_tensor,
)
from fslkit.training.step import TrainingStep

_IMAGE_FORMAT = ImageFormat(height=16, width=16)
_SHAPES = Shapes(
    image=_IMAGE_FORMAT, feature_map=(FEATURE_COUNT,), features=FEATURE_COUNT, attributes=ATTRIBUTE_COUNT, ways=WAYS
)
_FEATURE_MAP_SHAPE = (8, 5, 4)
_SUPPORT_LABELS = [2, 0, 1, 0, 2, 0]
"""Unsorted, and with unequal counts."""
_EPISODE_CLASSES = [4, 0, 3]
CLASS_NAMES = ["cat", "dog", "fire truck", "oak", "river", "tulip"]


def perturb_parameters(module: Any, scale: float = 1) -> Any:
    """Add noise to the parameters in place, so that a zero-initialised gate hides no fault. Return `module`."""
    with use_seed(2), torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=scale * (0.01 if parameter.ndim > 1 else 0.3))
    return module


class TrainedSubject(Subject):
    def simulate_training(self, component: Any) -> None:
        """Change the state that training changes without gradients, such as running statistics and queues."""
        inputs = {
            name: each if each.dtype == torch.int64 else each.flip(-1) for name, each in self.create_inputs().items()
        }
        self.compute_output(component.train(), inputs)

    def get_stored_module(self, component: Any) -> nn.Module:
        """The module whose state is stored: the component, and any network that it is attached to."""
        module: nn.Module = component
        return module

    def list_upstream_tensors(self, component: Any, inputs: Inputs) -> list[Tensor]:
        """The leaf tensors, other than its own parameters, that training differentiates its output by."""
        return [inputs["queries"].requires_grad_()] if "queries" in inputs else []

    def compute_auxiliary_outputs(self, component: Any) -> list[Tensor]:
        """The results of its optional methods, which may use parameters that its output does not."""
        return []


class BackboneSubject(TrainedSubject):
    slot = "backbone"

    def build_component(self, component: Any, device: torch.device) -> None:
        self._image_format = component.build(False)
        assert isinstance(self._image_format, ImageFormat), "build must return a fslkit.ImageFormat."
        component.to(memory_format=torch.channels_last)

    def create_inputs(self) -> Inputs:
        image_format = self._image_format
        images = create_random_tensor(5, image_format.channels, image_format.height, image_format.width)
        return {"images": images.contiguous(memory_format=torch.channels_last)}

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        return self.compute_features(component, inputs["images"]).flatten(1)

    def compute_features(self, component: Any, images: Tensor, output_name: str | None = None) -> Tensor:
        features: Tensor = component(images) if output_name is None else component.compute_output(images, output_name)
        method = "forward" if output_name is None else f"compute_output(images, '{output_name}')"
        assert (features.ndim > 1, *features.shape[:1]) == (True, len(images)), (
            f"{method} must return [N, ...] for N = {len(images)} images, not {list(features.shape)}."
        )
        return features

    def compute_auxiliary_outputs(self, component: Any) -> list[Tensor]:
        images = self.create_inputs()["images"]
        outputs = [component.compute_output(images, name) for name in component.list_outputs()]
        return [*outputs, component.embed_text(CLASS_NAMES)] if component.embeds_text else outputs


class QueryEncoderSubject(TrainedSubject):
    slot, output_shape = "query_encoder", (EPISODE_COUNT, QUERY_COUNT, FEATURE_COUNT)

    def build_component(self, component: Any, device: torch.device) -> None:
        component.build(_SHAPES)

    def create_inputs(self) -> Inputs:
        prototypes = create_random_tensor(EPISODE_COUNT, WAYS, FEATURE_COUNT)
        return {"queries": create_random_tensor(*self.output_shape), "support": prototypes}

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        queries: Tensor = component(inputs["queries"], inputs["support"])
        return queries


class ClassifierSubject(TrainedSubject):
    slot, output_shape = "classifier", (EPISODE_COUNT, QUERY_COUNT, WAYS)

    @cached_property
    def required_inputs(self) -> frozenset[str]:
        names: frozenset[str] = self.get_choice().create().required_inputs
        return names

    @cached_property
    def shapes(self) -> Shapes:
        """If `build` refuses attributes, the class vectors have the size of the features, as embedded names do."""
        shapes = _SHAPES
        if "feature_maps" in self.required_inputs:
            shapes = attrs.evolve(shapes, feature_map=_FEATURE_MAP_SHAPE, features=math.prod(_FEATURE_MAP_SHAPE))
        try:
            with use_seed(0):
                self.get_choice().create().build(shapes)
        except FslError:
            return attrs.evolve(shapes, attributes=shapes.features)
        return shapes

    def build_component(self, component: Any, device: torch.device) -> None:
        component.build(self.shapes)
        self._fit_classifier(component, class_count=8)

    def simulate_training(self, component: Any) -> None:
        super().simulate_training(component)
        self._fit_classifier(component, class_count=9)

    def _fit_classifier(self, component: Any, class_count: int) -> None:
        if "training_features" in self.required_inputs:
            features = create_random_tensor(4 * class_count, self.shapes.features)
            attributes = create_random_tensor(class_count, self.shapes.attributes)
            with torch.no_grad():
                component.eval().fit(features, torch.arange(class_count).repeat(4), attributes)

    def create_inputs(self) -> Inputs:
        labels = _SUPPORT_LABELS if "shots" in self.required_inputs else []
        row_counts = {"support": len(labels), "queries": QUERY_COUNT, "unlabelled": 50 * WAYS}
        return {
            **{
                name: create_random_tensor(EPISODE_COUNT, count, self.shapes.features)
                for name, count in row_counts.items()
            },
            "labels": torch.tensor([labels] * EPISODE_COUNT, dtype=torch.int64),
            "classes": torch.tensor([_EPISODE_CLASSES, _EPISODE_CLASSES[::-1]]),
            "attributes": create_random_tensor(EPISODE_COUNT, WAYS, self.shapes.attributes),
        }

    def project_inputs(self, component: Any, inputs: Inputs) -> tuple[Support, Tensor]:
        """The support and the `[E, Q, D]` queries."""
        parts = [inputs[name] for name in ("support", "queries", "unlabelled")]
        projected = component.project(torch.cat(parts, dim=1).flatten(0, 1)).unflatten(0, (len(parts[0]), -1))
        features, queries, unlabelled = projected.split([each.shape[1] for each in parts], dim=1)
        support = Support(
            features, inputs["labels"], WAYS, inputs["attributes"], unlabelled, inputs["classes"], CLASS_NAMES
        )
        return support, queries

    def compute_scores(self, component: Any, support: Support, queries: Tensor) -> Tensor:
        """The logits as training computes them."""
        prototypes = component.represent(support)
        assert prototypes.shape[:2] == (len(queries), WAYS), (
            f"represent must return [E, W, D], not {list(prototypes.shape)}."
        )
        logits: Tensor = component.score(queries, prototypes, support)
        return logits

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        if component.training:
            return self.compute_scores(component, *self.project_inputs(component, inputs))
        with torch.no_grad():
            support, queries = self.project_inputs(component, inputs)
            logits: Tensor = require_predictor(component.build_predictor(support))(queries)
        return logits


def require_predictor(predictor: object) -> Predictor:
    """Return it in evaluation mode."""
    assert isinstance(predictor, Predictor), f"It must build a fslkit.Predictor, not a {type(predictor).__name__}."
    return predictor.eval()


class ProbeBackbone(Backbone):
    """Has a convolution, batch norm and a linear layer, for a component that looks for layers of one type."""

    capturable = True

    def build(self, initialise: bool) -> ImageFormat:
        convolution = nn.Conv2d(_IMAGE_FORMAT.channels, 4, kernel_size=4, stride=4)
        self.layers = nn.Sequential(
            convolution, nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(64, FEATURE_COUNT)
        )
        return _IMAGE_FORMAT

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(images)
        return features


class ProbeClassifier(Classifier):
    """The nearest mean after a linear projection, so that the head has weights."""

    capturable = True

    def build(self, shapes: Shapes) -> None:
        self.projection = nn.Linear(shapes.features, shapes.features)

    def project(self, features: Tensor) -> Tensor:
        projected: Tensor = self.projection(features)
        return projected


class AttachedSubject(TrainedSubject):
    """A component that `setup_model` attaches to a model. Each instance gets a model of its own."""

    partner_slots: ClassVar[tuple[str, ...]] = ("backbone", "query_encoder", "classifier")

    @cached_property
    def models(self) -> dict[nn.Module, Model]:
        return {}

    @cached_property
    def _network_recipe(self) -> Recipe:
        defaults = {"backbone": ProbeBackbone, "classifier": ProbeClassifier, "sampler": {"ways": WAYS}}
        return self.resolve_table({**defaults, **self.partners, "precision": "float32"})

    def build_component(self, component: Any, device: torch.device) -> None:
        model = Model(self._network_recipe, DataSizes(0, ATTRIBUTE_COUNT), device, initialise=False)
        if model.image is None or model.frozen:
            raise FslError(f"The checks of a {self.slot} need a backbone that is trained. Pass one that is not frozen.")
        self.models[component], self._image_format = model, model.image
        self.attach_component(component, model)
        for each in dict.fromkeys([*model.children(), component]):
            each.start_round(0, Classes(np.arange(len(CLASS_NAMES)).repeat(5)))  # type: ignore[operator]

    @abstractmethod
    def attach_component(self, component: Any, model: Model) -> None:
        """Call `setup_model` as the engine does."""

    def create_inputs(self) -> Inputs:
        """`support` and `query_rows` are rows of `pixels`."""
        labels = torch.tensor([_SUPPORT_LABELS])
        pixels = create_random_tensor(12, *self._image_format.stored_size, self._image_format.channels)
        support_count = 6 * ("shots" in self._network_recipe.classifier.create().required_inputs)
        return {
            "pixels": (255 * pixels).to(torch.uint8),
            "classes": torch.tensor([_EPISODE_CLASSES]),
            "support": torch.arange(support_count)[None],
            "labels": labels[:, :support_count],
            "query_rows": torch.arange(6, 12)[None],
            "query_labels": labels.flip(1),
            "attributes": create_random_tensor(len(CLASS_NAMES), ATTRIBUTE_COUNT),
        }

    def create_step(self, component: Any, inputs: Inputs) -> TrainingStep:
        pixels, model = inputs["pixels"], self.models[component].train(component.training)
        loader = SplitLoader(Vectors(np.empty((len(pixels), 0))), model, training=True)
        loader.pixels = pixels
        episode = Episodes(*(inputs[name] for name in ("classes", "support", "labels", "query_rows", "query_labels")))
        descriptions = ClassDescriptions(inputs["attributes"], CLASS_NAMES)
        return TrainingStep(loader, episode, descriptions, torch.Generator(pixels.device))

    def simulate_training(self, component: Any) -> None:
        super().simulate_training(component)
        for module in self.models[component].children():
            if module is not component:
                perturb_parameters(module, scale=3)
        self.end_step(component)

    def get_stored_module(self, component: Any) -> nn.Module:
        return nn.ModuleList([self.models[component], component])

    def list_upstream_tensors(self, component: Any, inputs: Inputs) -> list[Tensor]:
        own_parameters = set(component.parameters())
        return [each for each in self.models[component].parameters() if each not in own_parameters]

    def is_capturable(self, component: Any) -> bool:
        """A host read could be a partner's, so all must declare it."""
        return all(each.capturable for each in (component, *self.models[component].children()))


class LossSubject(AttachedSubject):
    slot, output_shape = "loss", ()
    partner_slots = (*AttachedSubject.partner_slots, "adapter")

    def attach_component(self, component: Any, model: Model) -> None:
        component.build(model.shapes)
        try:
            attach_loss(component.to(model.device), model)
        except FslError as error:
            raise AssertionError(str(error)) from error

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        value: Tensor = component(self.create_step(component, inputs))
        return value

    def end_step(self, component: Any) -> None:
        with torch.no_grad():
            component.on_step_end()


class AdapterSubject(AttachedSubject):
    slot, output_shape = "adapter", (1, len(_SUPPORT_LABELS), WAYS)

    def attach_component(self, component: Any, model: Model) -> None:
        component.setup_model(model)
        assert model not in set(component.modules()), (
            "setup_model keeps the model as a submodule, but the model contains the adapter. Keep parameter names."
        )
        model.adapter = component

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        with torch.set_grad_enabled(component.training):
            return self.create_step(component, inputs).logits

    def get_stored_module(self, component: Any) -> nn.Module:
        return self.models[component]

"""A recipe's backbone, adapter, classifier and query encoder, as one module."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fslkit.base.devices import choose_memory_format, uses_bfloat16
from fslkit.base.errors import FslError, did_you_mean, format_list
from fslkit.base.events import emit_notice
from fslkit.base.float32 import use_exact_float32
from fslkit.base.options import get_option_fields
from fslkit.base.seeding import CPU, use_seed
from fslkit.contracts.backbone import Backbone
from fslkit.contracts.component import Head, Shapes
from fslkit.contracts.support import Support
from fslkit.model.data_sizes import DataSizes
from fslkit.model.episodes import ClassDescriptions
from fslkit.model.state import find_state_mismatches, load_state, register_stored_buffers, select_substate
from fslkit.model.transfer import select_backbone_weights
from fslkit.recipe.schema import HEADS, Recipe

_AUGMENTATION_PREFIX = "augmentation."


class Model(nn.Module):
    """Images to features (`embed`), and projected features to `logits`."""

    output_name: str | None
    """The backbone's named output that the heads read, or None for its `forward`."""
    trained_output_name: str | None
    """`output_name` before `with_heads` replaced the classifier."""

    def __init__(self, recipe: Recipe, sizes: DataSizes, device: torch.device, *, initialise: bool) -> None:
        """Layers are created on the CPU, so a seed gives the same initial weights on every device."""
        super().__init__()
        self.recipe, self.sizes, self.device, self.autocast = recipe, sizes, CPU, False
        self.backbone = recipe.backbone.create() if recipe.backbone else None
        self.image = None
        self._output_shapes: dict[str | None, tuple[int, ...]] = {}
        if self.backbone is not None:
            with use_seed(recipe.seed, "backbone"):
                image = self.backbone.build(initialise)
            self.image = attrs.evolve(image, decoder_version=recipe.data_version, white_level=sizes.white_level)
            if self.backbone.frozen:
                self.backbone.requires_grad_(False)
            self._mean, self._std = (
                torch.tensor(each, device=device)[:, None, None] for each in (self.image.mean, self.image.std)
            )
        self._build_heads()
        self.trained_output_name = self.output_name
        adapter = recipe.adapter.create() if recipe.adapter else None
        if adapter is not None:
            with use_seed(recipe.seed, "adapter"):
                adapter.setup_model(self)
        self.adapter = adapter
        self.augmentations = [choice.create() for choice in recipe.augmentation]
        self.device, self.autocast = device, uses_bfloat16(recipe.precision, device)
        for module in (self, *self.augmentations):
            module.to(device)
        if self.backbone is not None:
            self.backbone.to(memory_format=choose_memory_format(device))
        self.train()

    def collect_weights(self) -> dict[str, Tensor]:
        """The tensors that `restore` takes: `state_dict`, and those of the augmentations, which are not submodules."""
        return self.state_dict() | nn.ModuleList(self.augmentations).state_dict(prefix=_AUGMENTATION_PREFIX)

    @classmethod
    def restore(cls, recipe: Recipe, sizes: DataSizes, device: torch.device, weights: Mapping[str, Tensor]) -> "Model":
        """Raises `FslError` unless `weights` are exactly the model's."""
        model = cls(recipe, sizes, device, initialise=False)
        try:
            load_state(
                model, {name: each for name, each in weights.items() if not name.startswith(_AUGMENTATION_PREFIX)}
            )
            model._restore_augmentations(select_substate(weights, _AUGMENTATION_PREFIX))
        except FslError as error:
            raise FslError(
                f"The stored weights do not fit the model: {error}. Restore the stored settings, and install the "
                "plugin versions that it was made with."
            ) from error
        return model

    def _restore_augmentations(self, state: Mapping[str, Tensor]) -> None:
        modules = nn.ModuleList(self.augmentations)
        if not state and modules.state_dict():  # format 1 stored none
            emit_notice("The stored weights include no augmentation tensors, so those have their initial values.")
            return
        register_stored_buffers(modules, state)
        expected = modules.state_dict()  # without the submodules that only training creates
        load_state(modules, {name: each for name, each in state.items() if name in expected})
        modules.to(self.device)

    def _build_heads(self) -> None:
        classifier = self.recipe.classifier.create()
        self.output_name = self._select_output("feature_maps" in classifier.required_inputs)
        output_shape = self._measure_output(self.output_name)
        if "feature_maps" in classifier.required_inputs and len(output_shape) < 2:
            raise FslError(
                f"The classifier '{self.recipe.classifier.name}' needs feature maps, but gets vectors of "
                f"{output_shape[0]} features. Use images and a backbone with a map output, or another classifier."
            )
        self.feature_size = math.prod(output_shape)
        self.uses_text_vectors = (
            "class_vectors" in classifier.required_inputs
            and not self.sizes.attributes
            and self.backbone is not None
            and self.backbone.embeds_text
        )
        self.shapes = Shapes(
            image=self.image,
            feature_map=output_shape,
            features=self.feature_size,
            attributes=math.prod(self._measure_output(None)) if self.uses_text_vectors else self.sizes.attributes,
            ways=self.recipe.sampler.options["ways"],
        )
        self.classifier = classifier
        self.build_head(classifier, "classifier")
        with self.use_eval_mode():
            projected = classifier.project(torch.zeros(1, self.feature_size))
        self.shapes = attrs.evolve(self.shapes, features=projected.shape[1])
        self.query_encoder = self.recipe.query_encoder.create() if self.recipe.query_encoder else None
        if self.query_encoder is not None:
            self.build_head(self.query_encoder, "query_encoder")

    def _select_output(self, needs_map: bool) -> str | None:
        if self.backbone is None or self.recipe.backbone is None:
            return None
        choice = self.recipe.backbone
        # A backbone may declare an unrelated option of this name, or replace the attribute with a layer.
        is_redeclared = (
            get_option_fields(choice.component_class)["output"].metadata
            != get_option_fields(Backbone)["output"].metadata
        )
        name = "auto" if is_redeclared else choice.options["output"]
        if name == "auto":
            return "map" if needs_map and "map" in self.backbone.list_outputs() else None
        if name not in (names := ["auto", *self.backbone.list_outputs()]):
            raise FslError(
                f"backbone.output: '{self.recipe.backbone.name}' has no output '{name}'. {did_you_mean(name, names)}"
            )
        return str(name)

    def _measure_output(self, name: str | None) -> tuple[int, ...]:
        """The shape of that output for one image."""
        if self.image is None:
            return (self.sizes.vector,)
        if name not in self._output_shapes:
            images = torch.zeros(1, self.image.channels, self.image.height, self.image.width, device=self.device)
            with self.use_eval_mode():
                self._output_shapes[name] = tuple(self._call_backbone(images, name).shape[1:])
        return self._output_shapes[name]

    def _call_backbone(self, images: Tensor, output_name: str | None) -> Tensor:
        assert self.backbone is not None
        return self.backbone(images) if output_name is None else self.backbone.compute_output(images, output_name)

    def with_heads(self, recipe: Recipe) -> "Model":
        """The same backbone under the recipe's heads, each of which takes its weights from the one that it replaces.

        The new classifier may select another output. If it has a closed-form part, the caller must fit it.
        """
        if self.recipe.with_heads_of(recipe) == self.recipe:
            return self
        if self.adapter is not None:
            raise FslError("the run's adapter was set up for its own classifier and query encoder. Keep those.")
        other = copy.copy(self)
        other.recipe, other._modules = self.recipe.with_heads_of(recipe), dict(self._modules)
        other._build_heads()
        for slot in HEADS:
            if (head := getattr(other, slot)) is None:
                continue
            old, new = getattr(self.recipe, slot), getattr(recipe, slot)
            is_loaded = (
                old
                and old.component_class is new.component_class
                and _load_if_matching(head, getattr(self, slot).state_dict())
            )
            if not is_loaded and list(head.parameters()) and not (slot == "classifier" and other.needs_fit):
                raise FslError(f"the run holds no weights for this {slot}, '{new.name}'. Train with it in [{slot}].")
            head.to(self.device)
        return other

    def build_head(self, head: Head, seed_key: str) -> None:
        with use_seed(self.recipe.seed, seed_key):
            head.build(self.shapes)

    @property
    def frozen(self) -> bool:
        """Whether an image's features are constant during training."""
        return self.backbone is None or self.backbone.frozen

    @property
    def transductive(self) -> bool:
        return self.classifier.transductive or (self.adapter is not None and self.adapter.transductive)

    @property
    def needs_fit(self) -> bool:
        """Whether the classifier has a closed-form part, which `fit_classifier` sets from the training features."""
        return "training_features" in self.classifier.required_inputs

    @property
    def has_seeded_fit(self) -> bool:
        """Whether that part starts from values that depend on the seed, as random features do."""
        if not self.needs_fit:
            return False
        with use_seed(0):
            initial_state = torch.get_rng_state()
            self.recipe.classifier.create().build(attrs.evolve(self.shapes, features=self.feature_size))
            return not torch.equal(initial_state, torch.get_rng_state())

    def train(self, mode: bool = True) -> "Model":
        super().train(mode)
        if self.backbone is not None and self.frozen:
            self.backbone.eval()
        return self

    @contextmanager
    def use_eval_mode(self) -> Iterator[None]:
        """Evaluation mode, without gradients and in IEEE float32, for the duration of the context."""
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad(), use_exact_float32():
                yield
        finally:
            self.train(was_training)

    def embed(self, images: Tensor) -> Tensor:
        """`[N, C, H, W]` from 0 to 1 to `[N, D]` in float32: the selected output, flattened.

        `H` and `W` may differ from `image`'s if the backbone allows it. `D` then differs too, unless it is pooled.
        """
        # `contiguous` would leave the strides of one-channel images, from which convolutions infer the format.
        images = ((images - self._mean) / self._std).to(memory_format=choose_memory_format(self.device))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            features = self._call_backbone(images, self.output_name)
        return features.flatten(1).float()

    def scale_attributes(self, table: ArrayLike | None) -> Tensor | None:
        """`[classes, A]` in the data set's units, to the tensor that the classifier takes."""
        if table is None:
            return None
        return torch.as_tensor(self.sizes.scale_attributes(table), dtype=torch.float32, device=self.device)

    def describe_classes(self, names: Sequence[str], attributes: ArrayLike | None) -> ClassDescriptions:
        """The names and class vectors for the heads: `attributes`, or with `uses_text_vectors` the embedded names."""
        if not (self.uses_text_vectors and names):
            return ClassDescriptions(self.scale_attributes(attributes), names)
        assert self.backbone is not None
        with self.use_eval_mode(), use_seed(0, device=self.device):
            vectors = self.backbone.embed_text(list(names))
        if vectors.shape != (expected := (len(names), self.shapes.attributes)):
            raise FslError(
                f"The backbone's embed_text must return {list(expected)}, as wide as the output of forward, not "
                f"{list(vectors.shape)}."
            )
        return ClassDescriptions(vectors.to(self.device, torch.float32), names)

    def logits(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        """`[E, Q, D]` projected queries and `[E, W, D]` prototypes to `[E, Q, W]`."""
        if self.query_encoder is not None:
            queries = self.query_encoder(queries, prototypes)
        return self.classifier.score(queries, prototypes, support)

    def load(self, weights: Mapping[str, Tensor], source: Recipe, *, report_skipped: bool = False) -> set[str]:
        """Load those `weights` of a run of `source` that fit, and return the slots that are not completely loaded.

        The backbone is loaded tensor by tensor, and any other component whole or not at all. `report_skipped` emits
        a notice that names the stored tensors that were not loaded, and the tensors that keep their initial values.
        """
        loaded_names, incomplete_slots = set[str](), set()
        for slot, component in self.named_children():
            choice, source_choice = getattr(self.recipe, slot), getattr(source, slot)
            state = select_substate(weights, f"{slot}.")
            if slot == "backbone":
                state = self._load_backbone(state, source)
            elif (
                source_choice is None
                or choice.component_class is not source_choice.component_class
                or not _load_if_matching(component, state)
            ):
                incomplete_slots.add(slot)
                continue
            loaded_names |= {f"{slot}.{name}" for name in state}
            if component.state_dict().keys() - state.keys():
                incomplete_slots.add(slot)
        skipped = {"Not loaded": weights.keys(), "Newly initialised": self.state_dict().keys()}
        messages = [
            f"{label}: {format_list(sorted(names - loaded_names), 6)}."
            for label, names in skipped.items()
            if names - loaded_names
        ]
        if report_skipped and messages:
            emit_notice(" ".join(["Some weights of start_from do not fit this model.", *messages]))
        return incomplete_slots

    def _load_backbone(self, stored: Mapping[str, Tensor], source: Recipe) -> dict[str, Tensor]:
        assert self.backbone is not None
        assert self.recipe.backbone is not None
        selected = select_backbone_weights(self.backbone, self.recipe.backbone, source.backbone, stored)
        missing = sorted(self.backbone.state_dict().keys() - selected.keys())
        if missing and (self.frozen or not self.recipe.trains):
            raise FslError(
                f"No stored weights fit the backbone's {format_list(missing, 4)}, and this run does not train the "
                "backbone. Use the [backbone] options of start_from, or train it."
            )
        load_state(self.backbone, self.backbone.state_dict() | selected)
        return selected


def _load_if_matching(module: nn.Module, state: Mapping[str, Tensor]) -> bool:
    if is_matching := not find_state_mismatches(module, state):
        load_state(module, state)
    return is_matching

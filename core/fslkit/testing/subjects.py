"""How the engine builds and calls a component, on small synthetic inputs: the slots that have no stored weights."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np
import torch
from torch import Tensor

from fslkit.base.errors import FslError
from fslkit.base.options import find_values
from fslkit.base.seeding import CPU, use_seed
from fslkit.contracts.component import collect_scalars
from fslkit.contracts.draw import Draw
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.evaluation.splits import Splits
from fslkit.recipe.resolver import resolve_network
from fslkit.recipe.schema import Choice, Recipe
from fslkit.recipe.tables import Table, TableReader
from fslkit.registry.lookup import Registry

Inputs = dict[str, Tensor]

EPISODE_COUNT, WAYS, QUERY_COUNT, FEATURE_COUNT, ATTRIBUTE_COUNT = 2, 3, 7, 12, 5
"""All differ, so that swapped axes are detected."""


def create_random_tensor(*shape: int) -> Tensor:
    """Uniform from 0 to 1, and a function of `shape` alone."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


class Subject(ABC):
    """The component under test. `template` supplies its class and options, and is never built or called."""

    slot: ClassVar[str]
    output_shape: ClassVar[tuple[int, ...] | None] = None
    """None if the contract does not fix it."""
    is_seeded: ClassVar[bool] = True
    """Whether the engine seeds torch's global generator around a call."""
    partner_slots: ClassVar[tuple[str, ...]] = ()
    """The slots whose components it is called with, which `partners` may replace."""

    def __init__(self, template: Any, partners: Mapping[str, object]) -> None:
        self.template, self.partners = template, dict(partners)

    @cached_property
    def registry(self) -> Registry:
        """The installed components, except any other class with the name that `template` would get in a script."""
        registry, template_class = copy.copy(Registry.discover()), type(self.template)
        name, target = (
            Registry().register_component(self.template).entry.name,
            f"{template_class.__module__}:{template_class.__qualname__}",
        )
        registry.listings = [
            each
            for each in registry.listings
            if (each.slot, each.entry.name) != (self.slot, name) or each.entry.target == target
        ]
        return registry

    def resolve_table(self, table: Table) -> Recipe:
        return resolve_network(TableReader(self.registry).merge({}, table), self.registry)

    @cached_property
    def recipe(self) -> Recipe:
        """A recipe that names only this component."""
        return self.resolve_table({self.slot: self.template})

    def get_choice(self) -> Choice[Any]:
        return next(find_values(getattr(self.recipe, self.slot), Choice))

    def create_component(self, seed: int = 0, device: torch.device = CPU) -> Any:
        """A new, built instance, whose options hold new components and opened runs, as in a run."""
        component = self.get_choice().create()
        with use_seed(seed, device=device):
            self.build_component(component, device)
        return component.to(device)

    def build_component(self, component: Any, device: torch.device) -> None:  # noqa: B027
        """Make the calls that precede its first use."""

    def create_inputs(self) -> Inputs:
        return {}

    @abstractmethod
    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        """Its result as one tensor, computed as in training or in scoring according to `component.training`."""

    def compute_output(self, component: Any, inputs: Inputs | None = None) -> Tensor:
        """`call_component`, with the global generator seeded if the engine seeds it."""
        inputs = self.create_inputs() if inputs is None else inputs
        if not self.is_seeded:
            return self.call_component(component, inputs)
        with use_seed(0, device=next((each.device for each in inputs.values()), CPU)), collect_scalars():
            return self.call_component(component, inputs)

    def end_step(self, component: Any) -> None:  # noqa: B027
        """Make the calls that follow an optimiser step."""

    def is_capturable(self, component: Any) -> bool:
        return bool(component.capturable)


class DatasetSubject(Subject):
    slot, is_seeded = "dataset", False

    def load_splits(self) -> Splits:
        return Splits(self.recipe)

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        rows = (f"{name} {list(each.class_names)} {each.fingerprint()}" for name, each in component.load().items())
        return torch.tensor(list(" ".join(rows).encode()))


class SamplerSubject(Subject):
    slot, is_seeded = "sampler", False
    episode_count = 9

    def sample_episodes(self, sampler: Any) -> tuple[Classes, Episodes]:
        """From shuffled classes of unequal sizes, with noise rows. There are more classes than ways, if it allows."""
        class_size = 2 * sampler.images_a_class + 1 if sampler.episodic else 2048
        for extra_class_count in (3, 0):
            sizes = class_size + np.arange(sampler.ways + extra_class_count + 1) % 3
            classes = Classes(np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes)) - 1)
            try:
                sampler.check(classes)
                break
            except FslError:
                if not extra_class_count:
                    raise
        return classes, sampler.sample(classes, self.episode_count, np.random.default_rng(0))

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        return self.sample_episodes(component)[1].rows


class PseudoLabellerSubject(Subject):
    slot, output_shape, is_seeded = "pseudo_labeller", (600,), False

    def create_inputs(self) -> Inputs:
        centres = 4 * create_random_tensor(30, FEATURE_COUNT)
        return {"features": centres.repeat(20, 1) + create_random_tensor(600, FEATURE_COUNT)}

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        features = inputs["features"][:, : None if component.needs_features else 0]
        labels = np.asarray(component.label(features, np.random.default_rng(0)).labels)
        assert labels.dtype.kind in "iu", f"Clustering.labels must be integers, not {labels.dtype}."
        return torch.from_numpy(labels).to(features.device)


class AugmentationSubject(Subject):
    slot, output_shape = "augmentation", (40, 3, 16, 16)

    def create_inputs(self) -> Inputs:
        return {"images": create_random_tensor(*self.output_shape), "labels": torch.arange(40) // 2}

    def create_draw(self, inputs: Inputs) -> Draw:
        return Draw(torch.Generator(inputs["images"].device).manual_seed(0), inputs["labels"])

    def call_component(self, component: Any, inputs: Inputs) -> Tensor:
        images: Tensor = component(inputs["images"], self.create_draw(inputs))
        return images


@attrs.frozen(eq=False)
class _SyntheticTask:
    """Implements `ScoredTask`."""

    embeddings: Tensor
    labels: Tensor
    item_names: Sequence[str]
    _batches: Sequence[tuple[Tensor, Tensor]]

    def average_queries(self, score_queries: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        scores = []
        for logits, labels in self._batches:
            scores.append(values := score_queries(logits, labels))
            assert values.shape == labels.shape, (
                f"score_queries must return [E, Q] = {list(labels.shape)}, not {list(values.shape)}."
            )
        return torch.cat(scores, dim=1).double().mean(dim=1).cpu()


class MetricSubject(Subject):
    slot = "metric"
    ways = 10

    @cached_property
    def recipe(self) -> Recipe:
        return self.resolve_table({"evaluate": {self.slot: self.template}})

    def get_choice(self) -> Choice[Any]:
        return self.recipe.evaluate.metric[0]

    def create_inputs(self) -> Inputs:
        """Every sixth image is labelled -1."""
        labels = torch.arange(6 * self.ways).repeat(4)
        return {
            "embeddings": create_random_tensor(len(labels), FEATURE_COUNT),
            "labels": torch.where(labels % 6 == 5, -1, labels // 6),
            "logits": 8 * create_random_tensor(EPISODE_COUNT, 3 * self.ways, self.ways) - 4,
            "query_labels": torch.arange(self.ways).repeat(EPISODE_COUNT, 3),
        }

    def call_component(self, component: Any, inputs: Inputs, batch_size: int = 3 * ways) -> Tensor:
        batches = zip(*(inputs[name].split(batch_size, dim=1) for name in ("logits", "query_labels")), strict=True)
        labels = inputs["labels"]
        names = [f"class_{label}/{index}.png" for index, label in enumerate(labels.tolist())]
        with torch.no_grad():
            values = component.measure(_SyntheticTask(inputs["embeddings"], labels, names, list(batches)))
        if isinstance(values, Tensor) and values.is_meta:  # the result may be created on the default device
            return labels.new_zeros(values.shape)
        return torch.as_tensor(values, device=labels.device)

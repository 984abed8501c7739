"""A resolved recipe: every component found, and every option typed and filled in."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import attrs
import tomli_w

from fslkit.base.digests import compute_digest
from fslkit.base.options import RunReference, find_values, get_option_fields, map_values, option, serialise_option
from fslkit.contracts.adapter import Adapter
from fslkit.contracts.augmentation import Augmentation
from fslkit.contracts.backbone import Backbone
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.component import Component
from fslkit.contracts.dataset import Dataset
from fslkit.contracts.loss import Loss
from fslkit.contracts.metric import Metric
from fslkit.contracts.pseudo_labeller import PseudoLabeller
from fslkit.contracts.query_encoder import QueryEncoder
from fslkit.contracts.sampler import Sampler
from fslkit.recipe.train_options import Train
from fslkit.registry.hooks import SLOTS, ComponentListing
from fslkit.storage.code_digests import compute_code_digest
from fslkit.storage.content_digests import compute_file_digests

C = TypeVar("C", bound=Component, covariant=True)
Precision = Literal["auto", "float32", "bfloat16"]
DataVersion = Literal[1, 2]

RECIPE_SLOTS = tuple(slot for slot in SLOTS if slot != "metric")
"""The slots at a recipe's top level. Metrics are under `[evaluate]`."""
INHERITED = ("seed", "precision", "data_version", "dataset", "backbone")
"""What a `start_from` recipe takes from the recipe that names it, unless it has its own."""
EPISODE_SHAPE = ("ways", "shots", "queries")
HEADS = ("classifier", "query_encoder")
"""The slots that can change after training."""


@attrs.frozen
class Choice(Generic[C]):
    """A component's class with the options that a recipe gives it."""

    name: str
    listing: ComponentListing
    component_class: type[C]
    options: Mapping[str, Any]
    """A nested component is a `Choice` here, and an instance only in `create`."""
    location: str = attrs.field(default="", eq=False)
    """Its dotted key in the recipe, for error messages."""

    def list_nested(self) -> "list[Choice[Any]]":
        """The components in its options, at any depth."""
        children = find_values(dict(self.options), Choice)
        return [choice for child in children for choice in (child, *child.list_nested())]

    @cached_property
    def code_digest(self) -> str:
        """A digest of the class if it can change without a new version, and otherwise ""."""
        return self.listing.code_digest or (compute_code_digest(self.component_class) if self.listing.editable else "")

    @cached_property
    def input_digests(self) -> dict[str, str]:
        """What its result depends on besides its options: a plugin's code, and the files and runs in its options.

        A data set's files are left out, since the fingerprint of its splits covers them.
        """
        digests = {}
        if self.listing.origin != "fslkit" and not self.listing.editable:  # it may be reinstalled with one version
            digests[f"the code of {self.listing.full_name}"] = compute_code_digest(self.component_class)
        for key, field in get_option_fields(self.component_class).items():
            values = value if isinstance(value := self.options[key], tuple) else (value,)
            if self.listing.slot != "dataset" and not field.metadata["output"]:
                paths = (each for each in values if isinstance(each, Path) and each.exists())
                digests |= {str(path): _compute_path_digest(path) for path in paths}
        for run in find_values(dict(self.options), RunReference):
            if (weights_digest := run.compute_weights_digest()) is not None:
                digests[str(run.folder)] = weights_digest
        return digests

    @property
    def identity(self) -> tuple[str, ...]:
        """For cache keys: the code, files and runs of this component and of its nested components."""
        return tuple(
            part
            for each in (self, *self.list_nested())
            for part in (each.listing.full_name, each.listing.version, each.code_digest, *each.input_digests.values())
        )

    def create(self, **changes: Any) -> C:
        """A new instance, with new instances of its nested components."""
        return self.component_class(**map_values({**self.options, **changes}, Choice, Choice.create))

    def to_table(self) -> dict[str, Any]:
        table: dict[str, Any] = serialise_option(map_values(dict(self.options), Choice, Choice.to_named_table))
        return table

    def to_named_table(self) -> dict[str, Any]:
        return {"name": self.name, **self.to_table()}


def _compute_path_digest(path: Path) -> str:
    files = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    return compute_digest([each.relative_to(path).as_posix() for each in files], compute_file_digests(files))


def _mark_removed_keys(base: object, table: Any) -> Any:
    """`table`, with "none" for each entry of a mapping option that only `base` has, since it is read as an edit."""
    if not (isinstance(base, dict) and isinstance(table, dict)) or base.get("name") != table.get("name"):
        return table
    return dict.fromkeys(base, "none") | {key: _mark_removed_keys(base.get(key), table[key]) for key in table}


def get_default_data_version(dataset: Choice[Dataset] | None) -> DataVersion:
    return 1 if dataset is not None and dataset.component_class.benchmark else 2


@attrs.frozen(kw_only=True)
class Evaluate:
    split: str = option("test", "The split to score.")
    ways: tuple[int | Literal["all"], ...] = option((5,), "Each is scored with each of shots.", at_least=2)
    shots: tuple[int, ...] = option((1, 5), "0 is zero-shot.", at_least=0)
    queries: int = option(15, "Query images per class.", at_least=1)
    episodes: int = option(1000, "Episodes per result.", at_least=2, at_most=1_000_000)
    seed: int = option(0, "Seeds the episodes, independently of the run's seed.", at_least=0)
    before: bool = option(False, "Also score the model before training.")
    generalised: bool = option(False, "Zero-shot among seen and unseen classes together, calibrated on validation.")
    sampler: Choice[Sampler]
    pseudo_labeller: Choice[PseudoLabeller] | None = None
    """Also clusters each episode's images, which is scored by AMI."""
    metric: tuple[Choice[Metric], ...] = ()
    heads: Mapping[str, Choice[Any] | None] = attrs.field(factory=dict)
    """Those of `HEADS` that differ between training and scoring."""

    def as_accuracy_only(self, **changes: Any) -> "Evaluate":
        """A copy with `changes` that measures only accuracy."""
        return attrs.evolve(self, generalised=False, pseudo_labeller=None, metric=(), **changes)


@attrs.frozen(kw_only=True)
class Recipe:
    seed: int = option(0, "Seeds the initial weights, training episodes and augmentation.", at_least=0)
    precision: Precision = option("auto", "Of the backbone's arithmetic. auto is bfloat16 where the hardware has it.")
    data_version: DataVersion = option(
        2, "1 reads and splits data as fslkit 0.2.0 did. It is the default for published benchmarks."
    )
    start_from: "Recipe | Path | None"
    dataset: Choice[Dataset]
    pseudo_labeller: Choice[PseudoLabeller] | None
    sampler: Choice[Sampler]
    augmentation: tuple[Choice[Augmentation], ...]
    backbone: Choice[Backbone] | None
    adapter: Choice[Adapter] | None
    query_encoder: Choice[QueryEncoder] | None
    classifier: Choice[Classifier]
    loss: tuple[Choice[Loss], ...]
    train: Train
    evaluate: Evaluate

    @property
    def trains(self) -> bool:
        return bool(self.loss and self.train.episodes)

    @property
    def uses_teacher_features(self) -> bool:
        """Whether `start_from` gives the pseudo-labeller its features, instead of the initial weights."""
        return self.pseudo_labeller is not None and self.pseudo_labeller.options["features_of"] == "start_from"

    def as_trained(self) -> "Recipe":
        """This recipe, scored with the heads that it trains."""
        return attrs.evolve(self, evaluate=attrs.evolve(self.evaluate, heads={}))

    def as_scored(self) -> "Recipe":
        """This recipe, with the heads that it is scored with in their slots."""
        heads: Mapping[str, Any] = self.evaluate.heads
        return attrs.evolve(self.as_trained(), **heads)

    def with_heads_of(self, other: "Recipe") -> "Recipe":
        return attrs.evolve(self, **{slot: getattr(other, slot) for slot in HEADS})

    def list_choices(self) -> list[Choice[Component]]:
        """Every component, nested ones included, except those of `start_from`."""
        single = (self.dataset, self.pseudo_labeller, self.sampler, self.backbone, self.adapter, self.query_encoder)
        optional = filter(None, (*single, self.evaluate.pseudo_labeller, *self.evaluate.heads.values()))
        top_level = [
            *optional,
            self.classifier,
            *self.augmentation,
            *self.loss,
            self.evaluate.sampler,
            *self.evaluate.metric,
        ]
        return [choice for parent in top_level for choice in (parent, *parent.list_nested())]

    def list_referenced_runs(self) -> list[tuple[str, RunReference]]:
        """Each run in an option of `choices`, with that option's dotted key."""
        return [
            (f"{choice.location}.{key}", run)
            for choice in self.list_choices()
            for key, value in choice.options.items()
            for run in find_values(value, RunReference)
        ]

    def get_plugin_versions(self) -> dict[str, str]:
        versions = {choice.listing.origin: choice.listing.version for choice in self.list_choices()}
        return versions | (self.start_from.get_plugin_versions() if isinstance(self.start_from, Recipe) else {})

    def list_code_digests(self) -> list[str]:
        """The digests of those components whose code can change without a new version."""
        return [choice.code_digest for choice in self.list_choices() if choice.code_digest]

    def collect_input_digests(self) -> dict[str, str]:
        """`Choice.input_digests` of every component, those of `start_from` included."""
        digests = {key: value for choice in self.list_choices() for key, value in choice.input_digests.items()}
        return digests | (self.start_from.collect_input_digests() if isinstance(self.start_from, Recipe) else {})

    def to_table(self) -> dict[str, Any]:
        """A table that resolves to this recipe again, from any working directory."""
        table: dict[str, Any] = {}
        for key, value in attrs.asdict(self, recurse=False).items():
            if isinstance(value, Choice):
                table[key] = value.to_named_table()
            elif isinstance(value, tuple) and value:
                table[key] = {choice.name: choice.to_table() for choice in value}
            elif isinstance(value, Train | Evaluate):
                table[key] = {name: serialise_option(getattr(value, name)) for name in get_option_fields(type(value))}
            elif isinstance(value, int | str | Path):
                table[key] = serialise_option(value)
        if self.data_version == get_default_data_version(self.dataset):  # so that it follows a change of data set
            del table["data_version"]
        sampler = self.evaluate.sampler.to_named_table()
        table["evaluate"]["sampler"] = {key: value for key, value in sampler.items() if key not in EPISODE_SHAPE}
        if self.evaluate.pseudo_labeller:
            table["evaluate"]["pseudo_labeller"] = self.evaluate.pseudo_labeller.to_named_table()
        if self.evaluate.metric:
            table["evaluate"]["metric"] = {choice.name: choice.to_table() for choice in self.evaluate.metric}
        for slot, head in self.evaluate.heads.items():
            table["evaluate"][slot] = _mark_removed_keys(table.get(slot), head.to_named_table()) if head else "none"
        if isinstance(self.start_from, Recipe):
            start = self.start_from.to_table()
            table["start_from"] = {k: v for k, v in start.items() if k not in INHERITED or v != table.get(k)}
        return table

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_table())

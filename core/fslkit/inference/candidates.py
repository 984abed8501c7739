"""Fits a classifier plugin's candidates, with the examples as one episode's support."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError
from fslkit.base.seeding import use_seed
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.component import Shapes
from fslkit.contracts.predictor import Predictor
from fslkit.contracts.query_encoder import QueryEncoder
from fslkit.contracts.support import Support
from fslkit.inference.examples import ClassTable, Examples
from fslkit.model.logits import Scorer, get_query_batch_size
from fslkit.recipe.resolver import resolve_network
from fslkit.recipe.schema import Choice
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry

_MAX_BATCH_SIZE = 1024


@attrs.frozen
class PredictorSpec:
    """What a stored model records of a predictor, besides its tensors."""

    classifier: dict[str, Any] | None
    """As a recipe's `[classifier]` table, or None for the network's own classifier."""
    candidate: str


class FittedClassifier(nn.Module):
    """The scoring path from a backbone's `[N, D]` features to W classes."""

    def __init__(self, source: "CandidateSource", candidate: str, support: Support, predictor: Predictor) -> None:
        super().__init__()
        self.source, self.spec = source, PredictorSpec(source.recipe_table, candidate)
        self.classifier = source.classifier
        self.scorer = Scorer(source.classifier, source.query_encoder, support, predictor)
        self.biases = None if source.table.biases is None else source.table.biases.to(support.features.device)
        self.batch_size = min(_MAX_BATCH_SIZE, get_query_batch_size(support))

    @property
    def has_own_familiarity(self) -> bool:
        return type(self.scorer.predictor).compute_familiarity is not Predictor.compute_familiarity

    def forward(self, features: Tensor) -> Tensor:
        """`[N, W]` logits."""
        return self._subtract_biases(self.scorer(self.classifier.project(features)[None]))[0]

    def compute_familiarity(self, features: Tensor) -> Tensor:
        """`[N]`, low for images of no class."""
        queries, predictor = self.scorer.encode(self.classifier.project(features)[None]), self.scorer.predictor
        return predictor.compute_familiarity(queries, self._subtract_biases(predictor(queries)))[0]

    def embed(self, features: Tensor) -> Tensor:
        """The features in the space in which the nearest example is found."""
        return self.scorer.predictor.embed(self.classifier.project(features)[None])[0]

    def _subtract_biases(self, logits: Tensor) -> Tensor:
        return logits if self.biases is None else logits - self.biases


@attrs.frozen(eq=False)
class CandidateSource:
    """A built classifier in evaluation mode, with its query encoder and the classes to fit."""

    name: str
    """Reported for the candidate that has no name of its own."""
    classifier: Classifier
    table: ClassTable
    query_encoder: QueryEncoder | None = None
    recipe_table: dict[str, Any] | None = None
    """See `PredictorSpec.classifier`."""

    @classmethod
    def create(
        cls, choice: Choice[Classifier], shapes: Shapes, table: ClassTable, device: torch.device
    ) -> "CandidateSource":
        """For a classifier that has no weights, and is not part of a network."""
        classifier = choice.create()
        with use_seed(0, "classifier"):
            classifier.build(shapes)
        return cls(choice.name, classifier.to(device).eval(), table, recipe_table=choice.to_named_table())

    @property
    def is_zero_shot(self) -> bool:
        return "shots" not in self.classifier.required_inputs

    def list_candidates(self, examples: Examples) -> dict[str, Callable[[], FittedClassifier]]:
        support = self._build_support(examples)

        def fit_candidate(candidate: str, build_predictor: Callable[[], Predictor]) -> FittedClassifier:
            return FittedClassifier(self, candidate, support, build_predictor())

        if not (candidates := self.classifier.list_candidates(support)):
            raise FslError(f"{type(self.classifier).__name__}.list_candidates must return at least one candidate.")
        return {name or self.name: partial(fit_candidate, name, build) for name, build in candidates.items()}

    def get_default_candidate(self, examples: Examples) -> str:
        return next(iter(self.classifier.list_candidates(self._build_support(examples))))

    def fit_detector(self, examples: Examples, candidate: str) -> FittedClassifier:
        support = self._build_support(examples)
        return FittedClassifier(self, candidate, support, self.classifier.build_detector(support, candidate))

    def restore(
        self, examples: Examples, candidate: str, state: Mapping[str, Tensor], *, is_detector: bool
    ) -> FittedClassifier:
        """`state` is the predictor's `state_dict`. If it is empty, as in format 1, the predictor is only refitted."""
        support, classifier = self._build_support(examples), self.classifier
        state = {name: tensor.to(examples.features.device) for name, tensor in state.items()}
        try:
            if (predictor := classifier.load_predictor(state) if state else None) is None:
                build_detector = partial(classifier.build_detector, support, candidate)
                predictor = (build_detector if is_detector else classifier.list_candidates(support)[candidate])()
                predictor.load_state_dict(state, strict=bool(state), assign=True)
        except (KeyError, RuntimeError) as error:
            raise FslError(
                f"{type(classifier).__name__} cannot restore the stored predictor: {error} Install the plugin version "
                "that the model was fitted with, or fit again."
            ) from error
        return FittedClassifier(self, candidate, support, predictor)

    def _build_support(self, examples: Examples) -> Support:
        if self.is_zero_shot:
            examples = examples.select_rows(examples.labels[:0])
        features, weights, attributes = (
            self.classifier.project(examples.features),
            examples.get_weights(),
            self.table.attributes,
        )
        return Support(
            features[None],
            examples.labels.to(features.device)[None],
            examples.ways,
            attributes=None if attributes is None else attributes.to(features.device)[None],
            classes=torch.arange(examples.ways, device=features.device)[None],
            split_class_names=list(map(str, self.table.classes)),
            weights=None if (weights == 1).all() else weights.to(features)[None],
        )


def merge_candidates(
    sources: Sequence[CandidateSource], examples: Examples
) -> dict[str, Callable[[], FittedClassifier]]:
    """The candidates of all `sources` in order. Of two with one name, the first is kept."""
    candidates: dict[str, Callable[[], FittedClassifier]] = {}
    for source in sources:
        candidates |= {name: fit for name, fit in source.list_candidates(examples).items() if name not in candidates}
    return candidates


def resolve_classifier(table: Mapping[str, Any], registry: Registry) -> Choice[Classifier]:
    """From a recipe's `[classifier]` table."""
    return resolve_network(TableReader(registry).merge({}, {"classifier": dict(table)}), registry).classifier


def resolve_default_classifier(registry: Registry) -> Choice[Classifier]:
    return resolve_classifier(TableReader(registry).read(registry.get_builtin_part("photos"))["classifier"], registry)

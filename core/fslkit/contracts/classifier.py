"""The classifier slot. Shapes: E episodes, W ways, S support, Q queries, D features."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar

from torch import Tensor

from fslkit.contracts.component import Head
from fslkit.contracts.predictor import Predictor
from fslkit.contracts.support import Support, squared_distances

INPUT_NAMES = ("shots", "class_vectors", "feature_maps", "training_features", "adapter")


class Classifier(Head):
    """The defaults make a nearest-mean classifier. The query encoder runs just before `score` or the predictor.

    Override `represent` or `score` if scoring compares queries with the support directly. Override `build_predictor`
    if it first fits something to the support: that then happens once, however many batches of queries follow.
    """

    zero_shot: ClassVar[bool] = False
    """Represents classes by their attributes, and takes no support images."""

    @property
    def transductive(self) -> bool:
        """Whether a query's scores depend on the other queries."""
        return False

    @property
    def required_inputs(self) -> frozenset[str]:
        """Of "shots", "class_vectors", "feature_maps", "training_features" and "adapter", those that it needs.

        The default follows `zero_shot`, and whether `fit` is overridden. With "feature_maps", each row of features is
        the backbone's map, flattened from `Shapes.feature_map`. It is read before `build`.
        """
        fits = type(self).fit is not Classifier.fit
        return frozenset(["class_vectors" if self.zero_shot else "shots", *["training_features"] * fits])

    def get_unused_options(self) -> dict[str, str]:
        """Each option that has no effect under the present settings, with what it needs. Overriding one is refused.

        An option that has an effect only in `fsl fit` needs "fsl fit".
        """
        return {}

    def fit(self, features: Tensor, labels: Tensor, attributes: Tensor | None) -> None:
        """Set buffers in closed form from the backbone's `[N, D]` training features, after any training."""

    def project(self, features: Tensor) -> Tensor:
        """`[N, D]` to the space that classes are compared in, each row on its own."""
        return features

    def represent(self, support: Support) -> Tensor:
        """The prototypes, `[E, W, D]`."""
        return support.means()

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        """The logits, `[E, Q, W]`. If only `build_predictor` is overridden, they are those of its predictor.

        Training calls this, so a classifier that overrides both must make them agree.
        """
        if _has_only_predictor(self):
            logits: Tensor = self.build_predictor(support).train(self.training)(queries)
            return logits
        return _score_by_distance(queries, prototypes, support)

    def build_predictor(self, support: Support) -> Predictor:
        """Fit to `support`. Evaluation, `fsl fit`, `fsl predict` and the ONNX file all score through the result.

        The default calls `represent` once, and `score` for each batch of queries. Outside training, gradients are
        disabled: use `torch.enable_grad` to optimise.
        """
        score = _score_by_distance if _has_only_predictor(self) else self.score
        return _ScoringPredictor(score, self.represent(support), support)

    def list_candidates(self, support: Support) -> Mapping[str, Callable[[], Predictor]]:
        """The predictors among which `fsl fit` chooses by cross-validation, each built on demand, by name.

        The first is that of `build_predictor`, and another must clearly beat it. Only the names that every fold
        offers are tried. The name "" stands for the classifier's own.
        """
        return {"": partial(self.build_predictor, support)}

    def build_detector(self, support: Support, candidate: str) -> Predictor:
        """The predictor that gives the familiarity once `candidate` is chosen. By default, that candidate.

        `fsl fit` calls this if the candidate overrides `compute_familiarity`, with the outliers removed from `support`.
        """
        return self.list_candidates(support)[candidate]()

    def load_predictor(self, state: Mapping[str, Tensor]) -> Predictor | None:
        """The predictor or detector with this `state_dict`, without fitting again.

        With None, a stored model builds it from the stored examples, and then loads `state` into it.
        """
        return None


def _has_only_predictor(classifier: Classifier) -> bool:
    kind = type(classifier)
    return kind.build_predictor is not Classifier.build_predictor and kind.score is Classifier.score


def _score_by_distance(queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
    return -squared_distances(queries, prototypes)


class _ScoringPredictor(Predictor):
    prototypes: Tensor

    def __init__(
        self, score: Callable[[Tensor, Tensor, Support], Tensor], prototypes: Tensor, support: Support
    ) -> None:
        super().__init__(prototypes)
        self._score, self._support = score, support

    def forward(self, queries: Tensor) -> Tensor:
        return self._score(queries, self.prototypes, self._support)

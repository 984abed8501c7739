"""The default classifier of `fsl fit`, as a scikit-learn estimator on features."""

from functools import cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fslkit.base.seeding import CPU
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.component import Shapes
from fslkit.inference.candidates import CandidateSource, resolve_default_classifier
from fslkit.inference.examples import ClassTable, Examples
from fslkit.inference.selection import select_classifier
from fslkit.recipe.schema import Choice
from fslkit.registry.lookup import Registry
from fslkit.storage.content_digests import compute_row_digests


class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Chooses and calibrates a candidate of the photo classifier by cross-validation. A class may have one sample.

    After `fit`, `rule_` names the candidate and `accuracy_` is its held-out accuracy, or None if nothing was held out.
    Identical rows count once, and `outliers_` has the indices of the rows that are far from the rest of their class.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, unlabelled: ArrayLike | None = None) -> Self:
        features, targets = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class, and a classifier needs two or more.")
        examples = Examples(_copy_to_tensor(features), torch.from_numpy(labels), len(self.classes_))
        digests, new_features = compute_row_digests(features), None
        if unlabelled is not None:
            new_features = self._validate_features(unlabelled)
            new_digests, first_rows = np.unique(compute_row_digests(new_features.numpy()), return_index=True)
            new_features = new_features[np.sort(first_rows[~np.isin(new_digests, digests)])]
        shapes = Shapes(image=None, feature_map=features.shape[1:], features=features.shape[1], attributes=0)
        source = CandidateSource.create(_get_default_classifier(), shapes, ClassTable(self.classes_.tolist()), CPU)
        groups = torch.from_numpy(np.unique(digests, return_inverse=True)[1])
        selection = select_classifier(examples, [source], groups, new_features)
        self.outliers_, self.rule_ = selection.familiarity.outlier_rows.numpy(), selection.name
        self._classifier, self._scale, held_out = selection.classifier, selection.scale, selection.held_out
        self.accuracy_ = held_out and float((held_out.predicted == examples.labels[held_out.rows]).double().mean())
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        check_is_fitted(self)
        batches = self._validate_features(X).split(self._classifier.batch_size)
        return (self._scale * torch.cat(list(map(self._classifier, batches)))).softmax(dim=1).numpy()

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])

    def _validate_features(self, features: ArrayLike) -> torch.Tensor:
        return _copy_to_tensor(validate_data(self, features, dtype=np.float64, reset=False))


@cache
def _get_default_classifier() -> Choice[Classifier]:
    return resolve_default_classifier(Registry.discover())


def _copy_to_tensor(array: NDArray[np.float64]) -> torch.Tensor:
    """The array may be read-only."""
    return torch.from_numpy(np.array(array, order="C"))

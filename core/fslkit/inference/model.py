"""A fitted model, and its predictions."""

import math
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from fslkit.base.errors import FslError
from fslkit.contracts.support import squared_distances
from fslkit.data.image_inputs import ImageInputs, iterate_images
from fslkit.data.labels import REJECTED_LABEL, Label
from fslkit.inference.assessment import Assessment
from fslkit.inference.candidates import FittedClassifier, PredictorSpec
from fslkit.inference.examples import Examples
from fslkit.inference.familiarity import Familiarity, get_threshold
from fslkit.inference.guards import check_finite_logits
from fslkit.model.embedder import Embedder
from fslkit.model.network import Model
from fslkit.model.streaming import Embedded, extract_features, pad_batch, stream_features
from fslkit.storage.content_digests import Digests

_BATCH_SIZE = 64


@attrs.frozen(kw_only=True)
class Description:
    """A model's settings and assessment. The field names are the keys of `model.json`."""

    classes: list[Label]
    examples: list[str]
    """Their paths as passed, so relative to `working_folder` unless absolute."""
    working_folder: str
    network: dict[str, Any]
    sizes: dict[str, Any]
    """The network's `DataSizes`."""
    whole_frame: bool
    """Whether images are padded to the network's shape, in place of the backbone's own preprocessing."""
    predictor: PredictorSpec
    detector: PredictorSpec
    scale: float
    """The inverse temperature."""
    held_out_count: int
    """The number of held-out examples behind the thresholds of `reject`."""
    assessment: Assessment


@attrs.frozen(kw_only=True)
class Prediction:
    path: str
    """Or "image N", for the Nth input, if it was not a file."""
    label: Label | None = None
    """The best class, "unknown" if it was rejected, or None if the image could not be read."""
    probability: float | None = None
    """Of the best class, given that the image is of one of the classes."""
    top: list[tuple[Label, float]] = attrs.field(factory=list)
    familiarity: float | None = None
    """Low for images of no class. Its scale differs from model to model."""
    nearest: str | None = None
    """The most similar example."""
    error: str | None = None


class PhotoModel:
    """What `fslkit.fit` and `fslkit.load` return. `print` shows its assessment."""

    def __init__(
        self,
        description: Description,
        network: Model,
        classifier: FittedClassifier,
        familiarity: Familiarity,
        examples: Examples,
        example_digests: Digests,
    ) -> None:
        """`example_digests` is empty for a model of format 1."""
        self.description, self.network, self.classifier = description, network, classifier
        self.familiarity, self.examples, self.example_digests = familiarity, examples, example_digests
        self.embedder = Embedder(network)

    @property
    def classes(self) -> list[Label]:
        return self.description.classes

    @property
    def assessment(self) -> Assessment:
        return self.description.assessment

    def __repr__(self) -> str:
        return f"{len(self.classes)} classes, from {len(self.description.examples)} examples.\n{self.assessment}"

    def save(self, folder: str | PathLike[str]) -> None:
        from fslkit.inference.directory import ModelDirectory

        ModelDirectory(folder).write(self)

    def features(self, images: ImageInputs) -> np.ndarray[Any, Any]:
        """The backbone's `[N, D]` features, as `FewShotClassifier` and other estimators take them."""
        return extract_features(self.embedder, list(iterate_images(images))).numpy()

    def predict(self, images: ImageInputs, *, top: int = 3, reject: float | None = None) -> list[Prediction]:
        """One for each image. With `reject`, about that fraction of known images are labelled "unknown"."""
        return list(self.stream(images, top=top, reject=reject))

    def stream(self, images: ImageInputs, *, top: int = 3, reject: float | None = None) -> Iterator[Prediction]:
        """Yield the predictions of `predict` one at a time, in constant memory."""
        if top < 1:
            raise FslError(f"--top must be at least 1, not {top}.")
        threshold = self.get_threshold(reject)
        chunks = stream_features(self.embedder, iterate_images(images), store_all=False)
        batches = (
            chunk[start : start + _BATCH_SIZE] for chunk in chunks for start in range(0, len(chunk), _BATCH_SIZE)
        )
        top = min(top, len(self.classes))
        return (prediction for batch in batches for prediction in self._predict_batch(batch, top, threshold))

    def get_threshold(self, reject: float | None) -> float:
        """The familiarity below which an image is unknown: a quantile of the held-out examples'."""
        if reject is None:
            return -math.inf
        if not 0 < reject < 1:
            raise FslError(f"--reject must be a fraction above 0 and below 1, such as 0.05, not {reject}.")
        if REJECTED_LABEL in self.classes:
            raise FslError(
                f"--reject calls images '{REJECTED_LABEL}', which is one of the classes. Rename that, and fit again."
            )
        if reject * (self.description.held_out_count + 1) + 1e-9 < 1:
            raise FslError(
                f"--reject {reject:g} needs {math.ceil(1 / reject - 1 - 1e-9)} held-out examples, and the model had "
                f"{self.description.held_out_count}. Raise it, or fit on more examples."
            )
        return get_threshold(self.familiarity.quantiles, reject)

    @cached_property
    def _embedded_examples(self) -> Tensor:
        return self.classifier.embed(self.examples.features[: len(self.description.examples)])

    def _predict_batch(self, images: list[Embedded], top: int, threshold: float) -> Iterator[Prediction]:
        zeros = np.zeros(self.network.feature_size, np.float32)
        rows = torch.from_numpy(np.stack([zeros if each.features is None else each.features for each in images]))
        features, names = pad_batch(rows, _BATCH_SIZE).to(self.network.device), self.description.examples
        is_readable = torch.tensor([each.features is not None for each in images])
        with self.network.use_eval_mode():
            logits = self.classifier(features)
            check_finite_logits(logits[: len(images)][is_readable])
            probabilities, labels = (
                each.tolist() for each in (self.description.scale * logits).softmax(dim=1).topk(top)
            )
            familiarities = self.familiarity.score(features).tolist()
            distances = squared_distances(self.classifier.embed(features), self._embedded_examples)
        nearest = [names[each] for each in distances.argmin(dim=1).tolist()] if names else [None] * len(features)
        for index, image in enumerate(images):
            if image.features is None:
                yield Prediction(path=image.name, error=image.error)
                continue
            ranked = [
                (self.classes[label], each) for label, each in zip(labels[index], probabilities[index], strict=True)
            ]
            yield Prediction(
                path=image.name,
                label=REJECTED_LABEL if familiarities[index] < threshold else ranked[0][0],
                probability=ranked[0][1],
                top=ranked,
                familiarity=familiarities[index],
                nearest=nearest[index],
            )

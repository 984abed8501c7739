"""Records the images and classes that a model has seen, so that evaluation can exclude them."""

from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from fslkit.data.copies.grouping import SIGNATURE_LENGTH, SIGNATURE_VERSION, Signatures
from fslkit.storage.content_digests import Digests
from fslkit.storage.tensors import Tensors

_TENSOR_FIELDS = ("trained", "validated", "signatures", "signature_digests")


def _create_empty_digests() -> Digests:
    return np.empty(0, np.int64)


@attrs.frozen(eq=False)
class SeenImages:
    """Content digests and near-copy signatures of the images that influenced a model's weights."""

    trained: Digests = attrs.field(factory=_create_empty_digests)
    """The digests of the training images."""
    validated: Digests = attrs.field(factory=_create_empty_digests)
    """The digests of the images that were used to select a checkpoint."""
    class_names: tuple[str, ...] = ()
    """The classes of the `trained` images."""
    signatures: Signatures = attrs.field(factory=lambda: np.empty((0, SIGNATURE_LENGTH), np.uint8))
    """The near-copy signatures of the images that were read under `data_version` 2."""
    signature_digests: Digests = attrs.field(factory=_create_empty_digests)
    signature_labels: NDArray[np.str_] = attrs.field(factory=lambda: np.empty(0, str))
    """For each signature, its image's class name, or "" if it has none."""

    def __add__(self, other: "SeenImages") -> "SeenImages":
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in (*_TENSOR_FIELDS, "signature_labels")
        }
        return SeenImages(class_names=tuple(dict.fromkeys((*self.class_names, *other.class_names))), **arrays)

    def as_validated(self) -> "SeenImages":
        """Return a copy in which the `trained` images are `validated` images instead."""
        return attrs.evolve(self, trained=_create_empty_digests(), validated=self.trained, class_names=())

    def get_excluded_digests(self, split_name: str) -> Digests:
        """Return the digests of the images that must not be scored in the split `split_name`."""
        return self.trained if split_name == "validation" else np.concatenate([self.trained, self.validated])

    def serialise(self) -> tuple[Tensors, dict[str, Any]]:
        """Return the tensors and the JSON metadata that `deserialise` takes."""
        tensors = {name: torch.from_numpy(getattr(self, name)) for name in _TENSOR_FIELDS}
        labels = self.signature_labels.tolist()
        metadata = {"class_names": self.class_names, "signature_version": SIGNATURE_VERSION, "signature_labels": labels}
        return tensors, metadata

    @classmethod
    def deserialise(cls, tensors: Tensors, metadata: dict[str, Any] | None) -> "SeenImages":
        """Invert `serialise`. A run of format 1 has only digests, and `metadata` is None."""
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in tensors.items()}
        if metadata is None:
            return cls(**arrays)
        labels = np.array(metadata["signature_labels"], str)
        return cls(class_names=tuple(metadata["class_names"]), signature_labels=labels, **arrays)

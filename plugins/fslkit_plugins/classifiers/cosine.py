"""Zero-shot classification by cosine similarity, as in CLIP (Radford et al., 2021)."""

from torch import Tensor
from torch.nn import functional

from fslkit import Classifier, FslError, Shapes, Support, option


class Cosine(Classifier):
    """Compares features with class vectors of the same space, such as a backbone's embeddings of the class names."""

    zero_shot = True
    capturable = True
    scale: float = option(100.0, "Multiplies the cosines to give logits.", above=0)

    def build(self, shapes: Shapes) -> None:
        if shapes.attributes != shapes.features:
            raise FslError(
                f"The classifier 'cosine' needs class vectors of the size of the features, {shapes.features}, and they "
                f"have {shapes.attributes} values. Use the default output of a backbone that embeds text, on a data "
                "set without attributes, or a classifier that learns a mapping, such as eszsl."
            )

    def represent(self, support: Support) -> Tensor:
        """`[E, W, D]`: the class vectors, at unit length."""
        assert support.attributes is not None
        return functional.normalize(support.attributes, dim=-1)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        return self.scale * functional.normalize(queries, dim=-1) @ prototypes.mT

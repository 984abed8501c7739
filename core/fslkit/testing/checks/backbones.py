"""Checks of a backbone's optional methods."""

import torch

from fslkit.base.seeding import use_seed
from fslkit.contracts.backbone import Backbone
from fslkit.testing.checks.comparison import change_later_rows, is_close
from fslkit.testing.trained_subjects import CLASS_NAMES, BackboneSubject

_CONVENTIONAL_AXES = {"pooled": ["N", "D"], "map": ["N", "channels", "height", "width"]}


@torch.no_grad()
def check_named_outputs(subject: BackboneSubject) -> None:
    backbone, images = subject.create_component().eval(), subject.create_inputs()["images"][:2]
    names = list(backbone.list_outputs())
    assert "auto" not in names, 'list_outputs must not contain "auto", which selects forward.'
    assert not names or type(backbone).compute_output is not Backbone.compute_output, (
        f"list_outputs returns {names}, so compute_output must be implemented."
    )
    assert type(backbone).list_outputs is not Backbone.list_outputs or (
        type(backbone).compute_output is Backbone.compute_output
    ), "compute_output would never be called. Return its names from list_outputs."
    for name in names:
        with use_seed(0):
            features = subject.compute_features(backbone, images, name)
        with use_seed(0):
            other_features = subject.compute_features(backbone, change_later_rows(images, 0), name)
        if axes := _CONVENTIONAL_AXES.get(name):
            assert features.ndim == len(axes), (
                f"The output '{name}' must be [{', '.join(axes)}], not {list(features.shape)}."
            )
        assert features.isfinite().all(), f"The output '{name}' has values that are not finite."
        assert is_close(features[0], other_features[0]), (
            f"An image's output '{name}' depends on the other images in its batch. Use batch statistics only if "
            "self.training."
        )


@torch.no_grad()
def check_text_embeddings(subject: BackboneSubject) -> None:
    backbone = subject.create_component().eval()
    if not backbone.embeds_text:
        return
    expected_shape = [len(CLASS_NAMES), subject.compute_output(backbone).shape[1]]
    with use_seed(0):
        vectors, reversed_vectors = (backbone.embed_text(names) for names in (list(CLASS_NAMES), CLASS_NAMES[:0:-1]))
    assert list(vectors.shape) == expected_shape, (
        f"embed_text must return [K, D] = {expected_shape}, with the D of forward, not {list(vectors.shape)}."
    )
    assert vectors.isfinite().all(), "embed_text returned values that are not finite."
    assert is_close(vectors[1:], reversed_vectors.flip(0)), (
        "A name's vector depends on the other names or their order. Embed each independently, and mask any padding."
    )

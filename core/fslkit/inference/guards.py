"""Refuses classifiers that cannot give each photo a finite prediction that is independent of the other photos."""

import torch
from torch import Tensor

from fslkit.base.errors import FslError
from fslkit.base.seeding import use_seed
from fslkit.contracts.classifier import Classifier
from fslkit.inference.candidates import FittedClassifier
from fslkit.model.logits import check_query_independence

_PROBE_COUNT = 16
_TRAINED_INPUTS = {
    "class_vectors": "scores classes by their attributes. Add --attributes, and --from with a zero-shot run",
    "training_features": "is fitted to a run's training features. Add --from RUN",
}
"""The `required_inputs` that only a run can supply, each with the cause and the fix."""


def refuse_unsuitable_classifier(name: str, classifier: Classifier, *, has_run: bool) -> None:
    """By what it declares, so `classifier` need not be built."""
    causes = [cause for key, cause in _TRAINED_INPUTS.items() if key in classifier.required_inputs and not has_run]
    if "adapter" in classifier.required_inputs:
        causes.insert(0, "needs an adapter, which fit does not run. Choose another with --set classifier=NAME")
    if classifier.transductive:
        causes.insert(
            0,
            "is transductive, so an image's prediction would depend on the other images. Choose another with "
            "--set classifier=NAME",
        )
    if causes:
        raise FslError(f"The classifier '{name}' {causes[0]}.")


def check_finite_logits(logits: Tensor) -> Tensor:
    """Return the `[N, W]` logits, unless a row has a NaN or its maximum is not finite. -inf rules a class out."""
    if not logits.amax(dim=1).isfinite().all():
        raise FslError(
            "The classifier gave scores that are not finite. Check its options and any attributes, or choose another "
            "with --set classifier=NAME."
        )
    return logits


def probe_classifier(fitted: FittedClassifier, features: Tensor, *, is_detector: bool = False) -> None:
    """Check its outputs on a sample of the examples' `[N, D]` features, or on random ones if there are too few."""
    if len(features) < 4:
        with use_seed(0):
            features = torch.rand(_PROBE_COUNT, features.shape[1]).to(features)
    features = features[:: -(-len(features) // _PROBE_COUNT)].contiguous()

    def compute_outputs(queries: Tensor) -> Tensor:
        outputs = fitted.compute_familiarity(queries[0])[:, None] if is_detector else fitted(queries[0])
        return check_finite_logits(outputs)[None]

    check_query_independence(compute_outputs, features[None])

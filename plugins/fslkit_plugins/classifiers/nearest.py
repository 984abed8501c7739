"""The default photo classifier: the nearest class mean or example, after within-class whitening."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

from torch import Tensor

from fslkit import Classifier, Predictor, Support, option
from fslkit_plugins.classifiers.nearest_fitter import NearestFitter, NearestSettings
from fslkit_plugins.classifiers.nearest_predictors import NearestDetector, NearestPredictor

_MEAN_SHRINKAGES, _EXAMPLE_SHRINKAGES = (1.0, 0.0, 3.0, 0.3, 0.1), (1.0, 0.0)
_MAX_ANCHORS = 10_000


class Nearest(Classifier):
    """The nearest class mean or example, once the directions in which each class varies have been shrunk.

    `fsl fit` chooses each option that is auto by cross-validation. An episode uses means, cosine and a shrinkage of 1.
    """

    anchors: Literal["auto", "means", "examples"] = option(
        "auto", "What a query is compared with. auto tries examples only if there are at most 10,000."
    )
    metric: Literal["auto", "cosine", "distance"] = option("auto", "cosine scales the features to unit length.")
    shrinkage: float | Literal["auto"] = option(
        "auto", "Added to the within-class variances, in units of their mean. 0 disables whitening.", at_least=0
    )
    familiarity_exponent: float = option(
        0.25,
        "For fsl fit's familiarity, divide whitened features by their squared length to this power. 0.5 keeps only "
        "their direction, which reveals a similar unknown class. Their length reveals an unrelated image.",
        at_least=0,
        at_most=0.5,
    )

    def get_unused_options(self) -> dict[str, str]:
        return {"familiarity_exponent": "fsl fit"}

    def build_predictor(self, support: Support) -> Predictor:
        return next(iter(self.list_candidates(support).values()))()

    def list_candidates(self, support: Support) -> Mapping[str, Callable[[], Predictor]]:
        fitter, allows_examples = (
            NearestFitter(support),
            self.anchors != "auto" or support.labels.shape[1] <= _MAX_ANCHORS,
        )
        return {
            name: partial(fitter.fit_predictor, settings)
            for name, settings in self._list_settings().items()
            if allows_examples or not settings.by_example
        }

    def build_detector(self, support: Support, candidate: str) -> Predictor:
        by_example = self._list_settings()[candidate].by_example
        settings = NearestSettings(by_example, cosine=True, shrinkage=0.0 if by_example else 1.0)
        return NearestFitter(support).fit_detector(settings, self.familiarity_exponent)

    def load_predictor(self, state: Mapping[str, Tensor]) -> Predictor:
        return (NearestDetector if "size_factors" in state else NearestPredictor)(**state)

    def _list_settings(self) -> dict[str, NearestSettings]:
        settings = {}
        for anchors in ("means", "examples") if self.anchors == "auto" else (self.anchors,):
            shrinkages = _MEAN_SHRINKAGES if anchors == "means" else _EXAMPLE_SHRINKAGES
            for metric in ("cosine", "distance") if self.metric == "auto" else (self.metric,):
                for shrinkage in shrinkages if self.shrinkage == "auto" else (self.shrinkage,):
                    name = f"nearest {'class mean' if anchors == 'means' else 'example'} by {metric}"
                    name += f", whitened (shrinkage {shrinkage:g})" if shrinkage else ""
                    settings[name] = NearestSettings(anchors == "examples", metric == "cosine", shrinkage)
        return settings

"""Checks of a classifier's predictors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fslkit.base.seeding import use_seed
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.predictor import Predictor
from fslkit.contracts.support import Support
from fslkit.testing.checks.comparison import change_later_rows, is_close, save_and_load
from fslkit.testing.subjects import EPISODE_COUNT, WAYS
from fslkit.testing.trained_subjects import ClassifierSubject, perturb_parameters, require_predictor

PredictorFactory = Callable[[], Predictor]


def _prepare_episodes(subject: ClassifierSubject, episode_count: int) -> tuple[Any, Support, Tensor]:
    """A classifier in evaluation mode, a support, and `[E, Q, D]` projected queries."""
    classifier = perturb_parameters(subject.create_component()).eval()
    inputs = {name: each[:episode_count] for name, each in subject.create_inputs().items()}
    with use_seed(0):
        return classifier, *subject.project_inputs(classifier, inputs)


def _build_predictor(factory: PredictorFactory, seed: int = 0) -> Predictor:
    with use_seed(seed):
        return require_predictor(factory())


def _compute_outputs(predictor: Predictor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and the familiarity."""
    with use_seed(0):
        logits = predictor(queries.clone())
        return logits, predictor.compute_familiarity(queries, logits)


def _iterate_factories(classifier: Any, support: Support) -> Iterator[tuple[str, PredictorFactory]]:
    """What `fsl fit` may build, each with a description. It refuses a transductive classifier."""
    for name, factory in ({} if classifier.transductive else classifier.list_candidates(support)).items():
        yield (f"The candidate '{name}'" if name else "The predictor"), factory
        if type(_build_predictor(factory)).compute_familiarity is not Predictor.compute_familiarity:
            yield (
                f"The detector of '{name}'" if name else "The detector",
                partial(classifier.build_detector, support, name),
            )


@torch.no_grad()
def check_predictor(subject: ClassifierSubject) -> None:
    classifier, support, queries = _prepare_episodes(subject, EPISODE_COUNT)

    def compute_logits(factory: PredictorFactory, seed: int = 0) -> Tensor:
        with use_seed(seed):
            logits: Tensor = require_predictor(factory())(queries.clone())
        return logits

    factory = partial(classifier.build_predictor, support)
    logits, predictor = compute_logits(factory), _build_predictor(factory)
    if is_close(logits, compute_logits(factory, seed=1)):  # otherwise two methods may order their draws differently
        assert is_close(logits, subject.compute_scores(classifier, support, queries.clone())), (
            "score, which training uses, and build_predictor, which evaluation uses, give different logits. Make "
            "them agree, or remove score."
        )
        if predictor.prototypes is not None:
            assert is_close(predictor.prototypes, classifier.represent(support)), (
                "Predictor.prototypes differs from represent, so a query encoder would be trained on other "
                "prototypes than it is scored with. Make them equal, or keep the tensor under another name."
            )
    expected = _compute_outputs(predictor, queries)[0]
    _compute_outputs(predictor, 1 - queries)
    assert is_close(expected, _compute_outputs(predictor, queries)[0]), (
        "The predictor's logits depend on its earlier calls. Do not change its state in forward."
    )
    if type(classifier).list_candidates is not Classifier.list_candidates:
        classifier, support, queries = _prepare_episodes(subject, 1)
        candidates = classifier.list_candidates(support)
        assert candidates, "list_candidates must return at least one candidate."
        first_logits = compute_logits(next(iter(candidates.values())))
        assert is_close(first_logits, compute_logits(partial(classifier.build_predictor, support))), (
            "The first of list_candidates must give the logits of build_predictor."
        )


@torch.no_grad()
def check_predictor_state(subject: ClassifierSubject) -> None:
    """Restores each predictor as a stored model does."""
    classifier, support, queries = _prepare_episodes(subject, 1)
    for description, factory in _iterate_factories(classifier, support):
        predictor = _build_predictor(factory)
        state = save_and_load({"predictor": predictor.state_dict()}).get("predictor", {})
        if (restored := classifier.load_predictor(state) if state else None) is None:
            restored = _build_predictor(factory, seed=1)
            restored.load_state_dict(state, assign=True)
        outputs = (_compute_outputs(each, queries) for each in (predictor, require_predictor(restored)))
        assert all(map(is_close, *outputs)), (
            f"{description} gives other values after saving and loading. Keep what is fitted in buffers or "
            "parameters, and restore all of them in any load_predictor."
        )


@torch.no_grad()
def check_familiarity(subject: ClassifierSubject) -> None:
    classifier, support, queries = _prepare_episodes(subject, 1)
    for description, factory in _iterate_factories(classifier, support):
        predictor = _build_predictor(factory)
        for batch in (queries[:, :1], queries):
            logits, familiarity = _compute_outputs(predictor, batch)
            shape = list(batch.shape[:2])
            for method, actual, expected in (
                ("forward", logits.shape, [*shape, WAYS]),
                ("compute_familiarity", familiarity.shape, shape),
                ("embed", (embeddings := predictor.embed(batch)).shape, [*shape, embeddings.shape[-1]]),
            ):
                assert list(actual) == expected, (
                    f"{description} must return {expected} from {method}, not {list(actual)}."
                )
        assert familiarity.isfinite().all(), f"{description} gives a familiarity that is not finite."
        assert is_close(familiarity[:, 0], _compute_outputs(predictor, change_later_rows(queries, 1))[1][:, 0]), (
            f"{description} gives a familiarity that depends on the other queries. Compute each query's independently."
        )

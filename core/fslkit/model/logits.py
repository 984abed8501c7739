"""The scoring path from projected queries to logits, in bounded memory, and the check that it is inductive."""

from collections.abc import Callable, Iterator

from torch import Tensor, nn

from fslkit.base.errors import FslError
from fslkit.base.memory import check_memory
from fslkit.base.seeding import use_seed
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.predictor import Predictor
from fslkit.contracts.query_encoder import QueryEncoder
from fslkit.contracts.support import Support
from fslkit.model.network import Model

_MAX_BATCH_ELEMENTS = 1 << 22
_MIN_BATCH_SIZE = 128
_TRANSDUCTIVE_BYTES_PER_LOGIT = 32
"""An iterative classifier holds about eight float32 tensors of its logits' shape."""


class Scorer(nn.Module):
    """A query encoder, if any, and then a predictor that `classifier` built from `support`. For evaluation mode."""

    def __init__(
        self, classifier: Classifier, query_encoder: QueryEncoder | None, support: Support, predictor: Predictor
    ) -> None:
        super().__init__()
        if not isinstance(predictor, Predictor):
            raise FslError(
                f"{type(classifier).__name__} must build a fslkit.Predictor, not a {type(predictor).__name__}."
            )
        self.query_encoder, self.predictor, self.prototypes = query_encoder, predictor.eval(), predictor.prototypes
        if query_encoder is not None and self.prototypes is None:
            self.prototypes = classifier.represent(support)

    def encode(self, queries: Tensor) -> Tensor:
        """`[E, Q, D]` projected queries to the predictor's input."""
        encoded: Tensor = queries if self.query_encoder is None else self.query_encoder(queries, self.prototypes)
        return encoded

    def forward(self, queries: Tensor) -> Tensor:
        """`[E, Q, D]` projected queries to `[E, Q, W]` logits."""
        logits: Tensor = self.predictor(self.encode(queries))
        return logits


def build_scorer(model: Model, support: Support) -> Scorer:
    return Scorer(model.classifier, model.query_encoder, support, model.classifier.build_predictor(support))


def iterate_logits(model: Model, support: Support, embeddings: Tensor, rows: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Batches of the queries `embeddings[rows]`: each one's columns of the `[E, Q]` `rows`, and `[E, B, W]` logits.

    A transductive classifier gets all its queries in one batch.
    """
    batch_size = get_query_batch_size(support)
    if model.classifier.transductive:
        _check_transductive_memory(model, support, batch_size := rows.shape[1])
    scorer = build_scorer(model, support)
    for start in range(0, rows.shape[1], batch_size):
        columns = slice(start, start + batch_size)
        yield columns, scorer(nn.functional.embedding(rows[:, columns], embeddings))


def get_query_batch_size(support: Support) -> int:
    """Queries per episode in a batch. A classifier may compare each with every class and every support row."""
    episode_count, support_count, feature_count = support.features.shape
    elements_per_query = episode_count * max(support.ways, support_count, feature_count)
    return max(_MIN_BATCH_SIZE, _MAX_BATCH_ELEMENTS // elements_per_query)


def check_inductive(model: Model, support: Support, queries: Tensor) -> None:
    """Raise `FslError` if a query's logits depend on other queries, unless the classifier declares `transductive`.

    `queries` are `[E, Q, D]`, projected. At most one batch of them is scored, evenly spaced.
    """
    if model.classifier.transductive:
        return
    queries = queries[:, :: max(1, -(-queries.shape[1] // get_query_batch_size(support)))].contiguous()
    with model.use_eval_mode():
        with use_seed(0, device=model.device):
            scorer = build_scorer(model, support)
        check_query_independence(scorer, queries)


def check_query_independence(compute_logits: Callable[[Tensor], Tensor], queries: Tensor) -> None:
    """Raise `FslError` if replacing the second half of the `[E, Q, ...]` queries changes the first half's logits."""
    kept_count = max(1, queries.shape[1] // 2)
    replaced = queries.clone()
    replaced[:, kept_count:] = queries[:, :1]
    logits = []
    for each in (queries, replaced):
        with use_seed(0, device=queries.device):
            # An infinite logit rules a class out, and would make the comparison NaN.
            logits.append(compute_logits(each)[:, :kept_count].nan_to_num(0, 0, 0))
    if (logits[0] - logits[1]).abs().max() > 1e-4 * logits[0].abs().max():
        raise FslError(
            "A query's scores depend on the other queries, but the classifier does not declare that it is "
            "transductive. Fix the classifier or query encoder, or set `transductive = True` on the classifier."
        )


def _check_transductive_memory(model: Model, support: Support, query_count: int) -> None:
    logit_count = (support.labels.numel() + len(support.labels) * query_count) * support.ways
    try:
        check_memory(_TRANSDUCTIVE_BYTES_PER_LOGIT * logit_count, model.device)
    except MemoryError as error:
        raise FslError(
            f"The classifier '{model.recipe.classifier.name}' is transductive, so it must score all {query_count} "
            f"queries against {support.ways} classes at once. That {error}. Lower evaluate.ways or evaluate.queries, "
            "or choose an inductive classifier."
        ) from error

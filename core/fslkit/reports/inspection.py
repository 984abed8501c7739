"""Analyses a trained model on held-out images: an embedding map, confused classes and nearest neighbours."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslkit.base.array_types import Indices
from fslkit.base.errors import FslError
from fslkit.base.seeding import use_seed
from fslkit.contracts.pseudo_labeller import Neighbours
from fslkit.data.split import Split
from fslkit.evaluation.evaluator import Evaluator
from fslkit.evaluation.protocol import EvaluationProtocol
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.resolver import resolve_network
from fslkit.recipe.schema import Recipe
from fslkit.registry.lookup import Registry
from fslkit.runs.rescoring import RestoredRun

_NEIGHBOUR_COUNT = 8
_MAP_CLASS_COUNT, _MAP_IMAGES_PER_CLASS = 20, 20
_NEIGHBOUR_POOL_SIZE, _PROBE_COUNT = 2000, 4
_MAX_WAYS, _CONFUSION_EPISODE_COUNT, _MAX_CONFUSIONS, _EXAMPLES_PER_CONFUSION = 500, 10, 8, 4


class EmbeddingMap(NamedTuple):
    points: NDArray[np.float32]
    labels: Indices | None


class Confusion(NamedTuple):
    true_label: int
    predicted_label: int
    error_count: int
    query_count: int
    """The number of queries of the true class, in the episodes that had both classes."""
    error_rows: list[int]
    """The rows of the most often misclassified queries."""
    example_rows: list[int]
    """The rows of some images of the predicted class."""


class NeighbourRanking(NamedTuple):
    distance: str
    rows: Indices
    """`[probes, neighbours]`, padded with -1."""
    precision: float | None
    """The fraction of all images' neighbours that have the image's class. None without labels."""


class Inspection:
    def __init__(self, restored: RestoredRun, recipe: Recipe, registry: Registry) -> None:
        """Embed the evaluated split or, if the data set has no labels, the training split."""
        self.recipe, self.registry, self.rng = recipe, registry, np.random.default_rng(0)
        self.evaluator = None
        self.split: Split
        if any(split.labels is not None for split in restored.splits.loaded.values()):
            config = recipe.evaluate
            widest_config = config.as_accuracy_only(shots=(max(config.shots),), episodes=_CONFUSION_EPISODE_COUNT)
            if "all" not in config.ways:
                widest_config = attrs.evolve(widest_config, ways=(_MAX_WAYS,))
            protocol = EvaluationProtocol.prepare(widest_config, restored.splits, restored.seen_images, cap_ways=True)
            self.evaluator = Evaluator(restored.model, protocol)
            self.split, self.split_name, self.labels = protocol.split, config.split, protocol.classes.labels
        else:
            self.split, self.split_name = restored.splits.training, "train"
            self.labels = np.zeros(len(self.split), np.int64)
        self.loader = SplitLoader(self.split.items, restored.model)
        self.embeddings = self.loader.compute_embeddings()

    def _sample_rows(self, class_count: int, images_per_class: int, max_rows: int) -> Indices:
        """Sample at most `max_rows` rows. With labels, take `images_per_class` from each of `class_count` classes."""
        order = self.rng.permutation(len(self.labels))
        if self.evaluator is None:
            return order[:max_rows]
        sampled_labels = self.rng.permutation(np.unique(self.labels[self.labels >= 0]))[:class_count]
        class_rows = [order[self.labels[order] == label][:images_per_class] for label in sampled_labels]
        return np.concatenate(class_rows)[:max_rows]

    def compute_embedding_map(self) -> EmbeddingMap:
        """Project a random sample of the embeddings to 2-D with t-SNE."""
        from sklearn.manifold import TSNE

        rows = self._sample_rows(_MAP_CLASS_COUNT, _MAP_IMAGES_PER_CLASS, _MAP_CLASS_COUNT * _MAP_IMAGES_PER_CLASS)
        points = self.embeddings[rows].cpu().numpy()
        tsne = TSNE(perplexity=min(20, (len(rows) - 1) / 3), init="random", max_iter=500, random_state=0)
        return EmbeddingMap(tsne.fit_transform(points), self.labels[rows] if self.evaluator else None)

    def find_confusions(self) -> tuple[str, list[Confusion]]:
        """Return the name of the task with the most ways, and its most frequent errors."""
        if self.evaluator is None:
            return "", []
        sampler, model = self.evaluator.protocol.samplers[-1], self.evaluator.model
        episodes: list[tuple[Indices, ...]] = []
        with model.use_eval_mode(), use_seed(0, device=model.device):
            for batch, predicted in self.evaluator.iterate_predictions(self.embeddings, sampler):
                parts = (batch.classes, batch.queries, batch.classes.gather(1, predicted.clamp_min(0)))
                episodes += zip(*(tensor.cpu().numpy() for tensor in parts), strict=True)
        rows, predicted_labels = (np.concatenate([episode[index] for episode in episodes]) for index in (1, 2))
        true_labels = self.labels[rows]
        is_error = true_labels != predicted_labels
        confusions = []
        error_counts = Counter(zip(true_labels[is_error], predicted_labels[is_error], strict=True))
        for (true_label, predicted_label), error_count in error_counts.most_common(_MAX_CONFUSIONS):
            shared_queries = (queries for classes, queries, _ in episodes if predicted_label in classes)
            query_count = sum((self.labels[queries] == true_label).sum() for queries in shared_queries)
            row_counts = Counter(rows[(true_labels == true_label) & (predicted_labels == predicted_label)].tolist())
            error_rows = [row for row, _ in row_counts.most_common(_EXAMPLES_PER_CONFUSION)]
            example_rows = np.flatnonzero(self.labels == predicted_label)[:_EXAMPLES_PER_CONFUSION].tolist()
            confusions.append(
                Confusion(true_label, predicted_label, error_count, query_count, error_rows, example_rows)
            )
        return f"{sampler.ways}-way {sampler.shots}-shot", confusions

    def rank_neighbours(self) -> tuple[Indices, list[NeighbourRanking], int]:
        """Return the probes' rows, their neighbours under each distance, and the number of images searched."""
        rows = self._sample_rows(_NEIGHBOUR_POOL_SIZE // 4, 30, _NEIGHBOUR_POOL_SIZE)
        points, count = self.embeddings[rows], min(_NEIGHBOUR_COUNT, len(rows) - 1)
        euclidean = torch.cdist(points, points).fill_diagonal_(torch.inf).topk(count, largest=False).indices
        neighbour_sets = [
            Neighbours("nearest", euclidean.cpu().numpy()),
            *filter(None, [self._find_labeller_neighbours(points, count)]),
        ]
        tables = [np.where(neighbours.rows >= 0, rows[neighbours.rows], -1) for neighbours in neighbour_sets]
        matches = [(table >= 0) & (self.labels[table] == self.labels[rows, None]) for table in tables]
        is_tied = matches[0].sum(axis=1) == matches[-1].sum(axis=1)
        probes = np.lexsort((self.rng.random(len(rows)), is_tied))[:_PROBE_COUNT]
        rankings = [
            NeighbourRanking(neighbours.distance, table[probes], float(hits.mean()) if self.evaluator else None)
            for neighbours, table, hits in zip(neighbour_sets, tables, matches, strict=True)
        ]
        return rows[probes], rankings, len(rows)

    def _find_labeller_neighbours(self, points: Tensor, count: int) -> Neighbours | None:
        """Use the run's pseudo-labeller or, failing that, the first installed one with a custom distance."""
        run_labeller = self.recipe.pseudo_labeller
        if run_labeller is not None and (neighbours := run_labeller.create().neighbours(points, count)) is not None:
            return neighbours
        for listing in self.registry.listings:
            if listing.slot != "pseudo_labeller":
                continue
            with suppress(FslError):  # it fails to load, or has a required option
                choice = resolve_network({listing.slot: {"name": listing.full_name}}, self.registry).pseudo_labeller
                if choice is not None and (neighbours := choice.create().neighbours(points, count)) is not None:
                    return neighbours
        return None

"""The evaluation loop: embed each image once, then score episodes in batches.

Shapes: N images, E episodes, Q queries, W ways, D features.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslkit.base.errors import FslError, add_memory_advice
from fslkit.base.events import Progress, emit_event, track_progress
from fslkit.base.information import compute_agreement
from fslkit.base.results import Result, compute_half_interval
from fslkit.base.seeding import use_seed
from fslkit.contracts.episodes import Episodes
from fslkit.contracts.metric import Metric
from fslkit.contracts.pseudo_labeller import PseudoLabeller
from fslkit.contracts.sampler import Sampler
from fslkit.contracts.support import Support
from fslkit.evaluation.class_effects import ClassEffects
from fslkit.evaluation.generalised import GeneralisedScores
from fslkit.evaluation.metric_task import MetricTask
from fslkit.evaluation.protocol import EvaluationProtocol
from fslkit.evaluation.scores import Scores
from fslkit.labelling.rounds import cluster_features
from fslkit.model.adaptation import AdaptedEpisode
from fslkit.model.episodes import split_episodes
from fslkit.model.logits import check_inductive, check_query_independence, iterate_logits
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.schema import Choice


class _Measurement(NamedTuple):
    """A result with the per-episode and per-class values that it summarises."""

    result: Result
    values: NDArray[np.float64]
    class_values: NDArray[np.float64] | None


class Evaluator:
    """Scores a model on the episodes of an evaluation protocol."""

    def __init__(self, model: Model, protocol: EvaluationProtocol) -> None:
        self.model, self.protocol = model, protocol
        self.loader = SplitLoader(protocol.split.items, model)
        self.class_descriptions = model.describe_classes(protocol.split.class_names, protocol.split.attributes)
        self.image_count = int(protocol.classes.sizes.sum())

    def compute_scores(self, features: Tensor | None = None, seen_class_bias: float = 0.0) -> Scores:
        """Score the model with its current weights.

        `features` are the backbone's `[N, D]` outputs for the split; if None, they are computed. In generalised
        zero-shot evaluation, `seen_class_bias` is subtracted from the logits of the seen classes.
        """
        embeddings, config = self.loader.compute_embeddings(features), self.protocol.config
        with self.model.use_eval_mode(), add_memory_advice("Lower evaluate.ways, evaluate.shots or evaluate.queries."):
            self._check_inductive(embeddings)
            with use_seed(config.seed, "evaluate", device=self.model.device):
                if config.generalised:
                    measurements = self._measure_generalised(embeddings, seen_class_bias)
                else:
                    measurements = [self._measure_accuracy(embeddings, sampler) for sampler in self.protocol.samplers]
                if config.pseudo_labeller is not None:
                    labeller = config.pseudo_labeller.create()
                    measurements += [
                        self._measure_clustering(embeddings, sampler, labeller) for sampler in self.protocol.samplers
                    ]
                for metric in config.metric:
                    measurements += [
                        self._measure_metric(embeddings, sampler, metric) for sampler in self.protocol.samplers
                    ]
        class_values = {
            index: measurement.class_values
            for index, measurement in enumerate(measurements)
            if measurement.class_values is not None
        }
        results = [measurement.result for measurement in measurements]
        values = [measurement.values for measurement in measurements]
        return Scores(results, values, self.protocol.compute_key(), class_values, self.image_count)

    def compute_generalised_scores(self, embeddings: Tensor) -> GeneralisedScores:
        """Score the single episode of generalised zero-shot evaluation, before any seen-class bias is applied."""
        episode = next(self.protocol.iterate_episodes(self.protocol.samplers[0])).to(self.model.device)
        labels, seen_classes = episode.query_labels[0], episode.classes[0] < self.protocol.seen_class_count
        scores = GeneralisedScores(*(np.empty(len(labels), dtype) for dtype in (np.int64, bool, bool, np.float64)))
        with self.model.use_eval_mode():
            for columns, logits in self._iterate_logits(embeddings, episode):
                self._check_finite(bool(logits.isfinite().all()))
                for field, values in zip(
                    scores, GeneralisedScores.from_logits(logits[0], labels[columns], seen_classes), strict=True
                ):
                    field[columns] = values
        return scores

    def iterate_predictions(self, embeddings: Tensor, sampler: Sampler) -> Iterator[tuple[Episodes, Tensor]]:
        """Yield batches of episodes with their `[E, Q]` predicted labels. A query with non-finite logits gets -1."""
        for episodes in self._iterate_episodes(embeddings, sampler):
            yield episodes, self._predict_labels(embeddings, episodes, find_runner_up=False)[0]

    def _iterate_episodes(self, embeddings: Tensor, sampler: Sampler) -> Iterator[Episodes]:
        config, device = self.protocol.config, self.model.device
        description = f"Scoring {sampler.ways}-way {sampler.shots}-shot"
        max_batch_elements, completed_count = 1 << (21 if device.type == "cpu" else 22), 0
        for sampled in self.protocol.iterate_episodes(sampler):
            episodes = sampled.to(device)
            episode_elements = episodes[:1].rows.shape[1] * max(embeddings.shape[1], episodes.ways)
            batch_size = max(1, max_batch_elements // episode_elements)
            for start in range(0, len(episodes), batch_size):
                emit_event(Progress(description, completed_count + start, config.episodes))
                yield episodes[start : start + batch_size]
            completed_count += len(episodes)
        emit_event(Progress(description, config.episodes, config.episodes))

    def _predict_labels(self, embeddings: Tensor, episodes: Episodes, *, find_runner_up: bool) -> tuple[Tensor, Tensor]:
        """Return the `[E, Q]` predicted labels and, with `find_runner_up`, whether each true label is in the top 2."""
        predicted = torch.empty_like(episodes.queries)
        runner_up = torch.zeros_like(predicted, dtype=torch.bool)
        for columns, logits in self._iterate_logits(embeddings, episodes):
            best = logits.max(dim=-1)
            predicted[:, columns] = torch.where(best.values.isfinite(), best.indices, -1)
            if find_runner_up:
                true_logits = logits.gather(2, episodes.query_labels[:, columns, None])
                runner_up[:, columns] = (logits > true_logits).sum(dim=-1) <= 1
        return predicted, runner_up

    def _measure_accuracy(self, embeddings: Tensor, sampler: Sampler) -> _Measurement:
        effects = ClassEffects(len(self.protocol.classes)) if self.protocol.random_classes else None
        accuracies: list[float] = []
        is_constant = True
        for episodes in self._iterate_episodes(embeddings, sampler):
            outputs = self._predict_labels(embeddings, episodes, find_runner_up=effects is not None)
            classes, labels, predicted, runner_up = (
                tensor.cpu().numpy() for tensor in (episodes.classes, episodes.query_labels, *outputs)
            )
            self._check_finite(bool((predicted >= 0).all()))
            accuracies += (predicted == labels).mean(axis=1).tolist()
            is_constant = is_constant and bool((predicted == predicted[:, :1]).all())
            if effects is not None:
                effects.add_predictions(classes, labels, predicted, runner_up, per_class=False)
        if (episode_count := len(accuracies)) == 1:
            indices = np.unique(labels[0], return_inverse=True)[1]
            accuracies = (np.bincount(indices, (predicted == labels)[0]) / np.bincount(indices)).tolist()
            if effects is not None:
                effects = ClassEffects(len(self.protocol.classes))
                effects.add_predictions(classes, labels, predicted, runner_up, per_class=True)
        values = np.array(accuracies, np.float32).astype(np.float64)  # as `Scores` stores them
        class_values = None if effects is None else effects.compute_pseudo_values()
        task_fields = {"ways": episodes.ways, "shots": sampler.shots, "episodes": episode_count}
        return self._create_measurement(values, class_values, constant_predictions=is_constant, **task_fields)

    def _measure_generalised(self, embeddings: Tensor, seen_class_bias: float) -> list[_Measurement]:
        """Measure seen, unseen and harmonic-mean accuracy. Their values are already per class."""
        task_fields = {"ways": len(self.protocol.classes), "shots": 0, "episodes": 1}
        return [
            self._create_measurement(
                values, values if self.protocol.random_classes else None, measure=measure, **task_fields
            )
            for measure, values in self.compute_generalised_scores(embeddings).compute_measures(seen_class_bias).items()
        ]

    def _measure_clustering(self, embeddings: Tensor, sampler: Sampler, labeller: PseudoLabeller) -> _Measurement:
        """Cluster each episode, and measure the AMI with its true labels. Each noise point is a singleton cluster."""
        values: list[float] = []
        effects = ClassEffects(len(self.protocol.classes)) if self.protocol.random_classes else None
        for episodes in self.protocol.iterate_episodes(sampler):
            for rows in track_progress(episodes.rows, f"Clustering {sampler.ways}-way episodes", len(episodes)):
                clusters = cluster_features(labeller, embeddings[rows.to(embeddings.device)], len(values))[0].labels
                clusters = np.where(clusters < 0, len(rows) + np.arange(len(rows)), clusters)
                labels = self.protocol.classes.labels[rows.numpy()]
                values.append(compute_agreement(labels, clusters).ami)
                if effects is not None:
                    effects.add_clustering(labels, clusters, values[-1])
        if len(values) < 2:
            raise FslError(
                "The interval of AMI needs at least 2 episodes. Set evaluate.sampler to an episodic sampler."
            )
        task_fields = {"ways": sampler.ways, "shots": sampler.shots, "episodes": len(values)}
        class_values = None if effects is None else effects.compute_pseudo_values()
        return self._create_measurement(np.array(values), class_values, measure="AMI", transductive=True, **task_fields)

    def _measure_metric(self, embeddings: Tensor, sampler: Sampler, metric: Choice[Metric]) -> _Measurement:
        iterate_episodes = partial(self._iterate_episodes, embeddings, sampler)
        task = MetricTask(embeddings, self.protocol, iterate_episodes, partial(self._iterate_logits, embeddings))
        values = torch.as_tensor(metric.create().measure(task)).cpu().float().double().numpy()
        if values.ndim != 1 or len(values) < 2:
            raise FslError(
                f"The metric '{metric.name}' must measure a vector of at least 2 values, not {list(values.shape)}."
            )
        if not ((values >= 0) & (values <= 1)).all():
            raise FslError(
                f"The metric '{metric.name}' must return values from 0 to 1, and its results range from "
                f"{values.min():.3g} to {values.max():.3g}. Rescale them."
            )
        class_values = task.class_means if self.protocol.random_classes else None
        task_fields = {"ways": sampler.ways, "shots": sampler.shots, "episodes": task.episode_count}
        return self._create_measurement(values, class_values, measure=metric.name, **task_fields)

    def _create_measurement(
        self, values: NDArray[np.float64], class_values: NDArray[np.float64] | None, **result_fields: Any
    ) -> _Measurement:
        result_fields = {"split": self.protocol.config.split, "transductive": self.model.transductive, **result_fields}
        accuracy, ci95 = float(values.mean()), compute_half_interval(values)
        result = Result(accuracy=accuracy, ci95=ci95, seen_classes=self.protocol.seen_classes, **result_fields)
        if class_values is not None:
            result = result.with_class_interval(compute_half_interval(class_values), self.image_count)
        return _Measurement(result, values, class_values)

    def _check_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise FslError(f"The classifier '{self.model.recipe.classifier.name}' returned scores that are not finite.")

    def _iterate_logits(self, embeddings: Tensor, episodes: Episodes) -> Iterator[tuple[slice, Tensor]]:
        if self.model.adapter is None:
            return iterate_logits(self.model, self._gather_support(embeddings, episodes), embeddings, episodes.queries)
        logits = [self._adapt_and_score(embeddings, episodes[index : index + 1]) for index in range(len(episodes))]
        return iter([(slice(None), torch.cat(logits))])

    def _adapt_and_score(self, embeddings: Tensor, episode: Episodes) -> Tensor:
        support = self._gather_support(embeddings, episode)
        adapted = AdaptedEpisode(self.model, self.loader.load_inputs(episode.support[0]), support)
        return adapted.compute_query_logits(self.loader.load_inputs(episode.queries[0]))

    def _gather_support(self, embeddings: Tensor, episodes: Episodes) -> Support:
        episodes = attrs.evolve(episodes, queries=episodes.queries[:, :0])
        support_embeddings = torch.nn.functional.embedding(episodes.rows, embeddings)
        return split_episodes(episodes, support_embeddings, self.class_descriptions)[0]

    def _check_inductive(self, embeddings: Tensor) -> None:
        episode = next(self.protocol.iterate_episodes(self.protocol.samplers[0]))[:1].to(self.model.device)
        if self.model.adapter is None:
            check_inductive(self.model, self._gather_support(embeddings, episode), embeddings[episode.queries])
        elif not self.model.transductive:  # from the images, since the backbone is part of the episode's forward pass
            check_query_independence(
                lambda rows: self._adapt_and_score(embeddings, attrs.evolve(episode, queries=rows)), episode.queries
            )

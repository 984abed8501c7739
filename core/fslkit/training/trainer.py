"""The training loop. Each round takes its labels from the data set or the pseudo-labeller."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import torch

from fslkit.base.errors import FslError, add_memory_advice
from fslkit.base.events import Progress, emit_event, emit_notice
from fslkit.base.seeding import derive_seed
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.data.split import Split
from fslkit.evaluation.evaluator import Evaluator
from fslkit.labelling import rounds as labelling
from fslkit.model.episodes import ClassDescriptions
from fslkit.model.fitting import fit_classifier
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.model.state import load_state, register_stored_buffers
from fslkit.storage.tensors import Tensors, load_tensors, save_tensors
from fslkit.training.episode_stream import EpisodeStream
from fslkit.training.interrupts import defer_signals
from fslkit.training.learner import Learner
from fslkit.training.metric_logger import MetricLogger, Record
from fslkit.training.monitor import TrainingMonitor
from fslkit.training.optimiser_state import get_optimiser_scalars, get_optimiser_tensors, restore_optimisers
from fslkit.training.optimisers import set_learning_rate
from fslkit.training.schedule import compute_learning_rate, get_image_size

CHECKPOINT_EVERY_SECONDS = 45.0
_LOG_EVERY_STEPS = 50


@attrs.define
class TrainerState:
    round: int = 0
    step: int = 0
    """Steps completed in this round."""
    total: int = 0
    """Steps completed in all rounds."""
    best_step: int = 0
    best_accuracy: float = -1.0


class Trainer:
    def __init__(
        self,
        model: Model,
        split: Split,
        path_stem: Path,
        validator: Evaluator | None = None,
        stop_at: float = math.inf,
        teacher: Model | None = None,
    ) -> None:
        """`path_stem` is the path, without its suffix, of the metrics and the checkpoint.

        If there is a `teacher`, the pseudo-labeller clusters its features.
        """
        self.teacher_features = (
            SplitLoader(split.items, teacher, training=True).compute_embeddings() if teacher else None
        )
        self.model, self.split, self.validator, self.stop_at = model, split, validator, stop_at
        self.recipe, self.options = model.recipe, model.recipe.train
        self.checkpoint_path = path_stem.with_suffix(".checkpoint")
        self.labeller = self.recipe.pseudo_labeller.create() if self.recipe.pseudo_labeller else None
        self.sampler = self.recipe.sampler.create()
        self.stream = EpisodeStream(self.sampler, self.recipe.seed, model.device)
        descriptions = (
            ClassDescriptions() if self.labeller else model.describe_classes(split.class_names, split.attributes)
        )
        self.learner = Learner(SplitLoader(split.items, model, training=True), descriptions)
        self.learner.train()  # before a restore, whose components may put their own modules in evaluation mode
        self.monitor = TrainingMonitor(self.recipe)
        self.state, self.last_save_time = TrainerState(), time.monotonic()
        self.best_weights: Tensors = {}
        self.classes: Classes | None = None
        tensors, metadata = load_tensors(self.checkpoint_path) if self.checkpoint_path.exists() else ({}, {})
        loss_names = [choice.name for choice in self.recipe.loss]
        self.logger = MetricLogger(path_stem.with_suffix(".jsonl"), loss_names, metadata.get("records", []))
        if metadata:
            try:
                self._restore_checkpoint(tensors, metadata)
            except FslError as error:
                raise FslError(
                    f"Cannot resume from {self.checkpoint_path}: {error}. Install the plugin versions in run.json, or "
                    "delete the checkpoint to train from the start."
                ) from error

    def train(self) -> int:
        """Train to the end. Leave the selected weights in the model, and return their step count."""
        state, round_count = self.state, self.options.rounds
        self.learner.loader.prepare()
        if self.classes is None:
            self._label_and_start_round()
        self._train_round()
        while state.round + 1 < round_count and state.total < self.stop_at:
            state.round, state.step = state.round + 1, 0
            self._label_and_start_round()
            self._train_round()
        emit_event(Progress("Training", round_count, round_count))
        if not self.best_weights:
            return state.total
        load_state(self.model, self.best_weights, self._get_frozen_prefixes())
        emit_notice(f"Keeping step {state.best_step}, the best on validation: {100 * state.best_accuracy:.2f}%.")
        return state.best_step

    def _label_and_start_round(self) -> None:
        self._start_round(self._assign_labels())
        if self.labeller is not None and self.labeller.needs_features:
            self._save_checkpoint()

    def _assign_labels(self) -> Classes:
        if self.labeller is None:
            assert self.split.labels is not None
            return Classes(self.split.labels, self.split.class_names)
        seed = derive_seed(self.recipe.seed, "pseudo_labeller", self.state.round)
        with self._add_step_to_errors():
            features = self._compute_labeller_features()
        try:
            with add_memory_advice("Lower the pseudo-labeller's number of pairs, neighbours or clusters."):
                classes, metrics = labelling.cluster_features(self.labeller, features, seed)
            metrics |= labelling.measure_label_agreement(classes, self.split.labels)
            self._write_record({"event": "labels", **metrics})
            summary = ", ".join(
                f"{name} {value:.{8 if isinstance(value, int) else 3}g}" for name, value in metrics.items()
            )
            emit_notice(f"Round {self.state.round + 1} of {self.options.rounds}: {summary}")
            labelling.check_pseudo_labels(classes)
            self._check_sampler(classes)
        except FslError as error:
            message = f"The pseudo-labeller's round {self.state.round + 1} cannot be trained on: {error}"
            if self.classes is None:
                raise FslError(message) from error
            emit_notice(f"{message} This round keeps the labels of the last.")
            self._write_record({"event": "labels_kept"})
            return self.classes
        return classes

    @contextmanager
    def _add_step_to_errors(self) -> Iterator[None]:
        try:
            yield
        except FslError as error:
            raise FslError(f"At step {self.state.total}: {error}") from error

    def _compute_labeller_features(self) -> torch.Tensor:
        if self.labeller is None or not self.labeller.needs_features:
            return torch.empty(len(self.split), 0)
        return self.learner.loader.compute_embeddings() if self.teacher_features is None else self.teacher_features

    def _check_sampler(self, classes: Classes) -> None:
        try:
            self.sampler.check(classes)
        except FslError as error:
            raise FslError(f"{error} Or choose a sampler that takes clusters of uneven size.") from error

    def _start_round(self, classes: Classes) -> None:
        self.classes = classes
        self.learner.start_round(self.state.round, classes, self.sampler, *filter(None, [self.labeller]))
        self.learner.rebuild_optimisers()

    def _count_round_steps(self, classes: Classes) -> int:
        if not self.options.epochs:
            return self.options.episodes
        episode_count = self.options.epochs * self.sampler.count_epoch_episodes(classes)
        return math.ceil(episode_count / self.options.episodes_per_step)

    def _train_round(self) -> None:
        assert self.classes is not None
        options, state = self.options, self.state
        round_steps = self._count_round_steps(self.classes)
        last_step = int(min(round_steps, state.step + self.stop_at - state.total))
        episodes = self.stream.iterate(self.classes, state.round, state.step * options.episodes_per_step)
        loss_summary = ""
        advice = "Lower sampler.ways, sampler.shots or sampler.queries, which size a training step, or backbone.size."
        if not self.sampler.episodic:
            advice = "Lower the sampler's batch size, or backbone.size."
        with defer_signals() as signals, add_memory_advice(advice):
            while state.step < last_step:
                rate = compute_learning_rate(options, state.round, state.step, round_steps, state.total - state.step)
                set_learning_rate(self.learner.optimisers, rate)
                self._run_step(episodes, get_image_size(options, state.round, state.step, round_steps))
                state.step, state.total = state.step + 1, state.total + 1
                is_round_end = state.step == last_step
                if state.step % _LOG_EVERY_STEPS == 0 or is_round_end:
                    self.monitor.check_finite()
                    means = self.logger.pop_means()
                    self._write_record({"event": "step", "learning_rate": rate, **means})
                    loss_summary = " ".join(f"{name} {value:.3g}" for name, value in means["loss"].items())
                is_run_end = is_round_end and state.round + 1 == options.rounds
                if self.validator is not None and (state.total % options.validate_every == 0 or is_run_end):
                    self._validate_model(self.validator)
                progress = state.round + (state.step - 0.5) / round_steps
                emit_event(Progress("Training", progress, options.rounds, loss_summary))
                if signals or is_round_end or time.monotonic() - self.last_save_time > CHECKPOINT_EVERY_SECONDS:
                    self._save_checkpoint()
                if signals:
                    emit_notice(f"Stopped at step {state.total}. Run the same command to resume.")
                    break

    def _run_step(self, episodes: Iterator[tuple[Episodes, int]], image_size: int | None) -> None:
        """Sample, seed, log and monitor around the learner's step."""
        state, episode_count = self.state, self.options.episodes_per_step
        for index in range(episode_count):
            episode, max_class_size = next(episodes)
            with self.learner.use_episode_seed(state.round, state.step * episode_count + index):
                losses, probes, scalars = self.learner.compute_gradients(
                    episode, max_class_size, image_size, accumulate=index > 0
                )
                if index + 1 == episode_count:
                    probes["gradient"], step_end_scalars = self.learner.update_weights()
                    scalars += step_end_scalars
            self.monitor.add_probes(state.total + 1, probes)
            self.logger.add_losses(losses)
            self.logger.add_scalars(scalars)

    def _validate_model(self, validator: Evaluator) -> None:
        self.monitor.check_finite()
        fit_classifier(self.model, self.split)
        with self._add_step_to_errors():
            results = validator.compute_scores().results
        accuracy = sum(each.accuracy for each in results) / len(results)
        self._write_record({"event": "validation", "accuracy": accuracy, "results": list(map(attrs.asdict, results))})
        if accuracy >= self.state.best_accuracy:
            self.state.best_step, self.state.best_accuracy = self.state.total, accuracy
            weights = self._exclude_frozen(self.model.state_dict())
            self.best_weights = {name: each.clone() for name, each in weights.items()}

    def _write_record(self, record: Record) -> None:
        self.logger.write_record({"round": self.state.round, "step": self.state.total, **record})

    def _exclude_frozen(self, tensors: Tensors, prefix: str = "") -> Tensors:
        return {name: each for name, each in tensors.items() if not name.startswith(self._get_frozen_prefixes(prefix))}

    def _get_frozen_prefixes(self, prefix: str = "") -> tuple[str, ...]:
        return (f"{prefix}backbone.",) if self.model.frozen else ()

    def _list_optimisers(self) -> list[torch.optim.Optimizer]:
        return [*self.learner.optimisers, *self.learner.get_loss_optimisers()]

    def _save_checkpoint(self) -> None:
        assert self.classes is not None
        self.monitor.check_finite()
        is_round_end = self.state.step >= self._count_round_steps(self.classes)
        next_episode_index = 0 if is_round_end else self.state.step * self.options.episodes_per_step
        tensors = {
            "sampler": self.stream.get_sampler_state(next_episode_index),
            "pseudo_labeller": self.labeller.state_dict() if self.labeller else {},
            "learner": self._exclude_frozen(self.learner.state_dict(), "model."),
            "optimisers": get_optimiser_tensors(self._list_optimisers()),
            "best": self.best_weights,
            "waiting": {f"{index:06}": torch.as_tensor(each) for index, each in enumerate(self.logger.pending_losses)},
            "scalars": self.logger.get_pending_scalars(),
            "round": {"labels": torch.from_numpy(self.classes.labels)},
        }
        metadata = {
            "position": attrs.asdict(self.state),
            "records": self.logger.records,
            "optimiser_scalars": get_optimiser_scalars(self._list_optimisers()),
        }
        save_tensors(self.checkpoint_path, tensors, metadata)
        self.last_save_time = time.monotonic()

    def _restore_checkpoint(self, tensors: dict[str, Tensors], metadata: dict[str, Any]) -> None:
        self.state, self.best_weights = TrainerState(**metadata["position"]), tensors.get("best", {})
        class_names = () if self.labeller else self.split.class_names
        self._start_round(classes := Classes(tensors["round"]["labels"].numpy(), class_names))
        if tensors.get("learner", {}).keys() - self.learner.state_dict().keys():
            self._create_lazy_state(classes)
        load_state(self.learner, tensors.get("learner", {}), self._get_frozen_prefixes("model."))
        for slot, component in (("sampler", self.sampler), ("pseudo_labeller", self.labeller)):
            if component is not None:
                register_stored_buffers(component, tensors.get(slot, {}))
                load_state(component, tensors.get(slot, {}))
        restore_optimisers(self._list_optimisers(), tensors.get("optimisers", {}), metadata.get("optimiser_scalars"))
        for _, losses in sorted(tensors.get("waiting", {}).items()):
            self.logger.add_losses(losses.to(self.model.device))
        for name, values in tensors.get("scalars", {}).items():
            self.logger.add_scalars([(name, value) for value in values.to(self.model.device)])
        emit_notice(f"Resuming from step {self.state.total}.")

    def _create_lazy_state(self, classes: Classes) -> None:
        """Run one step without an update, so that components create the tensors that they create on first use."""
        episode, _ = next(self.stream.iterate(classes, self.state.round, 0))
        self.learner.backward(episode, self.state.round, 0)
        if self.state.round:  # the optimiser of a later round includes the parameters that were created before it
            self.learner.rebuild_optimisers()

"""A study's unit of work: one training run, and every arm that scores its weights."""

import traceback
from collections.abc import Callable
from pathlib import Path

import attrs
import torch

from fslkit.base.errors import FslError, translate_system_errors
from fslkit.base.events import subscribe_plugin_observers, track_progress
from fslkit.base.float32 import use_exact_float32
from fslkit.evaluation.scores import Scores
from fslkit.evaluation.splits import Splits
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.resolver import deserialise_recipe
from fslkit.recipe.schema import Recipe
from fslkit.recipe.tables import Table
from fslkit.registry.lookup import ComponentListing, Registry
from fslkit.runs.directory import Run
from fslkit.runs.execution import execute_run, run_in_cache, score_experiment
from fslkit.runs.experiment import Experiment
from fslkit.runs.stored import StoredModel
from fslkit.runs.tensorboard import log_to_tensorboard

Outcome = dict[str, Scores | str]
"""For each trial key, its scores or an error message."""


@attrs.frozen
class Job:
    """A training run and its trials. All fields are picklable, so it can run in another process or on another node."""

    label: str
    directory: Path
    recipe: Table
    data_key: str
    trials: dict[str, Table]
    tensorboard: bool
    script_listings: tuple[ComponentListing, ...] = ()
    """The components that were defined in a script, which are pickled by value."""

    def create_failure(self, reason: str) -> Outcome:
        return dict.fromkeys(self.trials, reason)

    def run(self, device: torch.device, splits_cache: dict[str, Splits] | None = None) -> Outcome:
        """Train, then score each trial. Exceptions are returned as error messages, not raised."""
        try:
            registry = Registry.discover().with_script_listings(self.script_listings)
            with translate_system_errors(), use_exact_float32(), subscribe_plugin_observers(registry.observers):
                return self._run(device, registry, splits_cache)
        except Exception as error:
            return self.create_failure(_format_error(error))

    def _run(self, device: torch.device, registry: Registry, splits_cache: dict[str, Splits] | None) -> Outcome:
        experiment = Experiment(deserialise_recipe(self.recipe, registry), registry, splits_cache)
        if experiment.compute_data_key() != self.data_key:
            raise FslError(
                "The job's data, starting weights or code changed after the study was planned. Use the same files."
            )
        run, failure = Run(self.directory), None
        try:
            with translate_system_errors(), log_to_tensorboard(self.directory, self.tensorboard):
                execute_run(experiment, run, device, wait=True)
        except Exception as error:
            if experiment.learns and not run.weights_file.exists():
                raise
            failure = _format_error(error)  # only the run's own heads failed, and other arms do not use them
        own_keys = [key for key in self.trials if self.trials[key] == self.recipe]
        outcome: Outcome = {key: failure or Scores.load(run.scores_file) for key in own_keys}
        if other_keys := [key for key in self.trials if key not in outcome]:
            score_recipe = _create_scorer(experiment, run, device, splits_cache)
            for key in track_progress(other_keys, "Scoring arms", len(other_keys)):
                try:
                    with translate_system_errors():
                        outcome[key] = score_recipe(deserialise_recipe(self.trials[key], registry))
                except Exception as error:
                    outcome[key] = _format_error(error)
        return outcome


def _create_scorer(
    experiment: Experiment, run: Run, device: torch.device, splits_cache: dict[str, Splits] | None
) -> Callable[[Recipe], Scores]:
    """Return a function that scores a recipe's heads on the weights of `run`.

    If `run` is untrained and failed before it stored weights, each recipe is scored with its own weights.
    """

    def score_separately(recipe: Recipe) -> Scores:
        own_experiment = Experiment(recipe, experiment.registry, splits_cache)
        return score_experiment(own_experiment, run_in_cache(own_experiment, device).build_model(device), recipe)

    if not run.weights_file.exists():
        return score_separately
    assert experiment.test is not None
    model = StoredModel.read(run, experiment.registry).build_model(device)
    features = SplitLoader(experiment.test.split.items, model).load_features()
    return lambda recipe: score_experiment(experiment, model, recipe, features)


def _format_error(error: Exception) -> str:
    """Return the message of an `FslError`. For any other exception, return its repr and then its traceback."""
    return str(error) if isinstance(error, FslError) else "".join([f"{error!r}\n", *traceback.format_exception(error)])

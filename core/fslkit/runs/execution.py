"""Trains and scores a validated experiment into a run directory, skipping the stages that are already stored."""

import time

import attrs
import torch

from fslkit.base.devices import describe_device, get_library_versions, uses_bfloat16
from fslkit.base.errors import CorruptFileError, FslError
from fslkit.base.events import Finished, Started, emit_event, emit_notice
from fslkit.base.results import AT_CHANCE_MESSAGE
from fslkit.evaluation.evaluator import Evaluator
from fslkit.evaluation.scores import Scores
from fslkit.evaluation.splits import Splits
from fslkit.model.fitting import build_scoring_model, fit_classifier
from fslkit.model.network import Model
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.schema import Recipe
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import Run
from fslkit.runs.experiment import Experiment
from fslkit.runs.stored import StoredModel, store_model
from fslkit.storage.cache.entries import lock_cache_entry
from fslkit.storage.files import remove_path
from fslkit.training.trainer import Trainer


def execute_run(experiment: Experiment, run: Run, device: torch.device, *, wait: bool = False) -> Run:
    """With `wait=True`, block while another process holds the directory's lock, instead of raising `FslError`."""
    start_times, recipe, test = (time.monotonic(), time.process_time()), experiment.recipe, experiment.test
    metadata = {
        "data": experiment.compute_data_key(),
        "splits": experiment.splits.fingerprint,
        "sizes": experiment.splits.sizes._asdict(),
        "code": recipe.list_code_digests(),
        "inputs": recipe.collect_input_digests(),
        "classes": experiment.splits.random_classes,
        "seeded": experiment.seeded,
        "device": describe_device(device),
        "bfloat16": uses_bfloat16(recipe.precision, device),
        "versions": _collect_versions(recipe),
    }
    with run.claim(recipe, metadata, experiment.registry, wait=wait):
        if run.finished:
            emit_notice(f"Reusing the finished run in {run.folder}.")
            if run.read_json("results.json").get("at_chance"):
                emit_notice(AT_CHANCE_MESSAGE)
            return run
        emit_event(Started(run.folder, recipe.to_table()))
        start = _load_start(experiment, device)
        model = _build_initial_model(experiment, start, device, report_skipped=True)
        for scored in filter(None, (test, experiment.validation)):
            SplitLoader(scored.split.items, model).prepare()  # a bad image should stop the run now
        before = score_experiment(experiment, model, recipe).results if test and recipe.evaluate.before else []
        if run.weights_file.exists():
            model = Model.restore(recipe, model.sizes, device, StoredModel.read(run, experiment.registry).weights)
        else:
            model = _train_model(experiment, model, start, run)
            store_model(run, model, experiment.seen_images)
        run.remove_checkpoints()
        results, summary = [], dict[str, object]()
        if test:
            bias = calibrate_seen_class_bias(recipe, experiment.splits, experiment.registry, device)
            summary |= {"seen_class_bias": bias} if recipe.evaluate.generalised else {}
            scores = score_experiment(experiment, model, recipe, seen_class_bias=bias)
            scores.save(run.scores_file)
            results = scores.results
        if at_chance := experiment.learns and any(each.at_chance for each in results):
            emit_notice(AT_CHANCE_MESSAGE)
        summary |= {"at_chance": at_chance}
        summary |= {"results": list(map(attrs.asdict, results)), "before": list(map(attrs.asdict, before))}
        durations = {"seconds": time.monotonic() - start_times[0], "cpu_seconds": time.process_time() - start_times[1]}
        run.write_json("results.json", summary | {name: round(each, 1) for name, each in durations.items()})
        emit_event(Finished(run.folder, results))
    return run


def score_experiment(
    experiment: Experiment,
    model: Model,
    recipe: Recipe,
    features: torch.Tensor | None = None,
    seen_class_bias: float | None = None,
) -> Scores:
    """Score the experiment's test episodes with the heads of `recipe`. `seen_class_bias=None` calibrates it."""
    assert experiment.test is not None
    scorer = build_scoring_model(model, recipe, lambda: experiment.final_split)
    if seen_class_bias is None:
        seen_class_bias = calibrate_seen_class_bias(recipe, experiment.splits, experiment.registry, model.device)
    return Evaluator(scorer, experiment.test).compute_scores(features, seen_class_bias)


def calibrate_seen_class_bias(recipe: Recipe, splits: Splits, registry: Registry, device: torch.device) -> float:
    """Choose the bias on validation classes, with a surrogate run of `recipe` that is not trained on them."""
    if not recipe.evaluate.generalised:
        return 0.0
    surrogate, protocol = Experiment.for_calibration(recipe, splits, registry)
    emit_notice("Calibrating on the validation classes, with a run that has not seen them.")
    model = build_scoring_model(
        run_in_cache(surrogate, device).build_model(device), recipe, lambda: surrogate.final_split
    )
    evaluator = Evaluator(model, protocol)
    return evaluator.compute_generalised_scores(evaluator.loader.compute_embeddings()).find_best_bias()


def _load_start(experiment: Experiment, device: torch.device) -> StoredModel | None:
    start = experiment.start
    if not isinstance(start, Experiment):
        return start
    emit_notice("First, the run that this one starts from.")
    return run_in_cache(start, device)


def run_in_cache(experiment: Experiment, device: torch.device) -> StoredModel:
    """Execute `experiment` in a cache entry, or reuse that entry. A corrupt entry is recomputed."""
    recipe = experiment.recipe
    key = (
        experiment.get_directory_key(),
        _collect_versions(recipe),
        device.type,
        uses_bfloat16(recipe.precision, device),
    )
    with lock_cache_entry("runs", *key) as directory:
        try:
            return StoredModel.read(execute_run(experiment, Run(directory), device), experiment.registry)
        except FslError as error:
            if not isinstance(error, CorruptFileError) and not Run(directory).finished:
                raise
        emit_notice("Its copy in the cache is damaged, so it is run again.")
        remove_path(directory)
        return StoredModel.read(execute_run(experiment, Run(directory), device), experiment.registry)


def _build_initial_model(
    experiment: Experiment, start: StoredModel | None, device: torch.device, *, report_skipped: bool = False
) -> Model:
    start = None if experiment.recipe.uses_teacher_features else start
    model = Model(experiment.recipe, experiment.splits.sizes, device, initialise=start is None)
    if start is not None:
        model.load(start.weights, start.recipe, report_skipped=report_skipped)
    return model


def _train_model(experiment: Experiment, model: Model, start: StoredModel | None, run: Run) -> Model:
    if experiment.learns:
        validator = Evaluator(model, experiment.validation) if experiment.validation else None
        teacher = start.build_model(model.device) if start and experiment.recipe.uses_teacher_features else None
        steps = Trainer(model, experiment.splits.training, run.folder / "metrics", validator, teacher=teacher).train()
        if experiment.recipe.train.refit:
            emit_notice(f"Refitting on train and validation for {steps} steps.")
            model = _build_initial_model(experiment, start, model.device)
            Trainer(model, experiment.final_split, run.folder / "refit", stop_at=steps, teacher=teacher).train()
    elif experiment.recipe.trains:
        emit_notice("The losses have no weights to train, so there is no training.")
    if model.needs_fit:
        fit_classifier(model, experiment.final_split)
    return model


def _collect_versions(recipe: Recipe) -> dict[str, str]:
    return get_library_versions() | recipe.get_plugin_versions()

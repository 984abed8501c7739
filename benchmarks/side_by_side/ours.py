"""The fslkit implementation of each benchmark case."""

import csv
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import fslkit
from side_by_side import work
from side_by_side.work import ImageDataset, Timing


def build_overrides(images: ImageDataset, steps: int) -> dict[str, object]:
    return {
        "dataset": images.table,
        "backbone": {"name": "conv4", "size": images.size, "channels": images.channels, "invert": False},
        "sampler": {"ways": work.WAYS, "shots": work.SHOTS, "queries": work.QUERIES},
        "classifier.length": None,
        "augmentation": None,
        "train": {"episodes": steps, "optimiser": "adam", "learning_rate": 0.001, "weight_decay": 0},
        "train.schedule": "constant",
        "train.warm_up": 0,
    }


def time_training_steps(name: str, overrides: dict[str, object], device: str) -> Timing:
    """Return the seconds per training step, and the mean loss."""
    timestamps, losses = [], []

    class StepTimer:
        @fslkit.hookimpl
        def fsl_event(self, event: fslkit.Event) -> None:
            if isinstance(event, fslkit.Recorded):
                losses.append(event.record["loss"]["softmax"])
            elif isinstance(event, fslkit.Progress) and event.task == "Training":
                timestamps.append(time.perf_counter())
                if len(timestamps) == overrides["train"]["episodes"]:
                    raise KeyboardInterrupt  # skip the evaluation

    fslkit.keep_freed_memory()
    with tempfile.TemporaryDirectory() as out, fslkit.using(StepTimer()), suppress(KeyboardInterrupt):
        fslkit.run(name, overrides, out=out, device=device, progress=False)
    return Timing(
        (timestamps[-1] - timestamps[work.WARMUP_STEPS - 1]) / (len(timestamps) - work.WARMUP_STEPS), losses[0]
    )


def train(images: ImageDataset, device: str, precision: str = "auto") -> Timing:
    return time_training_steps(
        "protonet_omniglot", build_overrides(images, images.steps) | {"precision": precision}, device
    )


def time_shipped_step(name: str, images: ImageDataset, device: str) -> Timing:
    return Timing(time_training_steps(name, {"dataset": images.table, "train": {"episodes": 100}}, device).seconds)


def evaluate(run: Path, overrides: dict[str, object], device: str) -> Timing:
    """Time all of `fslkit.evaluate`, including opening the run directory."""
    fslkit.keep_freed_memory()
    fslkit.evaluate(run, overrides | {"evaluate.episodes": 2}, device=device, progress=False)  # warms up the imports
    start_time = time.perf_counter()
    [result] = fslkit.evaluate(run, overrides, device=device, progress=False)
    return Timing(time.perf_counter() - start_time, result.accuracy)


def score(run: Path, overrides: dict[str, object], device: str) -> Timing:
    """Time only the scoring in `fslkit.evaluate`, after the features are loaded, as for easyfsl."""
    from fslkit.evaluation.evaluator import Evaluator

    scores, durations = Evaluator.compute_scores, []

    def time_scores(*args: object, **kwargs: object) -> object:
        start_time, result = time.perf_counter(), scores(*args, **kwargs)
        durations.append(time.perf_counter() - start_time)
        return result

    with mock.patch.object(Evaluator, "compute_scores", time_scores):
        return evaluate(run, overrides, device)._replace(seconds=durations[-1])


def predict(model: Path, photos: Path, device: str) -> Timing:
    """Time the whole `fsl predict` command."""
    seconds, output = time_command("-m", "fslkit", "predict", model, photos, "--quiet", f"--device={device}")
    rows = list(csv.DictReader(output.splitlines()))
    return Timing(seconds, sum(row["label"] == Path(row["path"]).parent.name for row in rows) / len(rows))


def time_command(*arguments: object) -> tuple[float, str]:
    start_time = time.perf_counter()
    output = subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start_time, output


def time_start_up(*arguments: str) -> Timing:
    return Timing(statistics.median(time_command(*arguments)[0] for _ in range(9)))

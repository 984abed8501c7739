"""Kills runs with SIGKILL at random moments, resumes them, and compares each with an uninterrupted run.

    python benchmarks/kills.py --kills 50

The run has a warm-up, clustering, validation and an empty cache. Its checkpoint interval is shortened, so that it
writes many checkpoints in a few seconds.
"""

import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image

import fslkit
from fslkit.base.events import subscribe_observer
from fslkit.labelling import rounds as labelling
from fslkit.storage import tensors
from fslkit.storage.cache import arrays
from fslkit.storage.tensors import load_tensors
from fslkit.training import trainer

PHASES = ("Decoding", "Training", "Embedding", "Clustering", "Saving", "Scoring")
RECIPE = """
start_from.pseudo_labeller = "instance"
start_from.sampler = { name = "clusters", queries = 1 }
start_from.loss = ["nca"]
start_from.train.episodes = 20
dataset = { name = "folder", root = "images" }
backbone = { name = "conv4", size = 16, filters = 16 }
pseudo_labeller = { name = "dbscan", k1 = 8, pairs_per_point = 3 }
sampler = { name = "clusters", ways = 8, queries = 3 }
query_encoder = "attention_cnn"
loss = ["softmax", "s3"]
augmentation = ["affine"]
train = { rounds = 4, episodes = 30, schedule = "cosine", validate_every = 25, validation_episodes = 20 }
evaluate = { shots = 1, queries = 5, episodes = 200 }
"""


def write_data(directory: Path) -> None:
    rng = np.random.default_rng(0)
    for label in range(40):
        pattern = rng.uniform(0, 255, (4, 4, 3)).repeat(16, 0).repeat(16, 1)
        (directory / f"images/{label}").mkdir(parents=True)
        for index in range(12):
            pixels = rng.normal(pattern, 90).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(directory / f"images/{label}/{index}.png", compress_level=1)
    (directory / "recipe.toml").write_text(RECIPE)


def _run_worker(directory: Path, name: str, sender: Connection) -> None:
    """Execute the run in a child process, and send the name of each phase to `sender`."""
    os.environ["FSL_CACHE_DIR"] = str(directory / f"{name}-cache")
    trainer.CHECKPOINT_EVERY_SECONDS, arrays.SEAL_INTERVAL_SECONDS = 0.05, 0.01
    for module, function, phase in ((tensors, "save", "Saving"), (labelling, "cluster_features", "Clustering")):
        setattr(module, function, _wrap_with_phase_report(getattr(module, function), phase, sender))
    with subscribe_observer(
        lambda event: sender.send(event.task.split()[0]) if isinstance(event, fslkit.Progress) else None
    ):
        fslkit.run(directory / "recipe.toml", out=directory / name, device="cpu", progress=False)


def _wrap_with_phase_report(function, phase: str, sender: Connection):
    return lambda *arguments: (sender.send(phase), function(*arguments))[1]


def run_until_killed(directory: Path, name: str, target_phase: str | None, rng: random.Random) -> str | None:
    """Kill the run at a random moment of `target_phase`. Return the phase that it died in, or None if it finished."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fslkit.api.runs", "sklearn.cluster", "fslkit_plugins.pseudo_labellers.krjd"])
    receiver, sender = context.Pipe(duplex=False)
    (process := context.Process(target=_run_worker, args=(directory, name, sender))).start()
    sender.close()
    max_events = {"Decoding": 200, "Training": 40, "Saving": 5}.get(target_phase or "", 1)
    phase, remaining_events = None, rng.randint(1, max_events)
    try:
        while True:
            phase = receiver.recv()
            if phase == target_phase and (remaining_events := remaining_events - 1) == 0:
                time.sleep(rng.uniform(0, 0.003))
                process.kill()
    except EOFError:
        process.join()
    if process.exitcode not in (0, -9):
        raise RuntimeError(f"The run failed with status {process.exitcode}.")
    return phase if process.exitcode else None


def read_outputs(run: fslkit.Run) -> tuple[object, ...]:
    weights = load_tensors(run.weights_file)[0]["model"]
    files = sorted(path.name for path in run.folder.iterdir())
    return {name: tensor.tolist() for name, tensor in weights.items()}, run.results, run.metrics, files


def survive(directory: Path, kills: int, seed: int = 0) -> tuple[Counter[str], list[bool]]:
    """Return the kill count per phase and, for each interrupted run, whether its outputs equal the reference run's."""
    rng, kill_counts, matches = random.Random(seed), Counter[str](), list[bool]()
    write_data(directory)
    run_until_killed(directory, "reference", None, rng)
    while kill_counts.total() < kills:
        name = f"interrupted{len(matches)}"
        for target_phase in [*PHASES[:-1], *rng.choices(PHASES[1:], k=5), None]:
            phase = run_until_killed(directory, name, target_phase if kill_counts.total() < kills else None, rng)
            if phase is None:
                break
            kill_counts[phase] += 1
        matches.append(read_outputs(fslkit.Run(directory / name)) == read_outputs(fslkit.Run(directory / "reference")))
    return kill_counts, matches


@click.command(help=__doc__)
@click.option("--kills", default=50)
@click.option("--seed", default=0)
def main(kills: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        kill_counts, matches = survive(Path(directory), kills, seed)
    click.echo(f"{kill_counts.total()} kills on {torch.get_num_threads()} threads: {dict(kill_counts)}")
    click.echo(f"{sum(matches)} of {len(matches)} runs ended with the same weights, results, metrics and files.")
    raise SystemExit(not all(matches))


if __name__ == "__main__":
    main()

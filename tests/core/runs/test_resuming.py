import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fslkit
from fslkit.base.events import Progress, subscribe_observer
from fslkit.training import trainer as training
from helpers import have_same_weights, run

OVERRIDES = ["query_encoder=attention_cnn", "augmentation=affine", "train.schedule=cosine"]
VARIANTS = {
    "validated and refitted": [*OVERRIDES, "loss=softmax,s3", "train.validate_every=4", "train.refit=true"],
    "rounds": ["pseudo_labeller=kmeans", "pseudo_labeller.clusters=8", "sampler=clusters", "train.rounds=3"],
    "teachers": ["loss=softmax,momentum_teacher,l2_sp", "augmentation=flip", "train.rounds=2"],
    "minibatches": [
        "sampler={name='minibatch',batch_size=4}",
        "loss=all_classes",
        "augmentation=crop",
        "train={optimiser='muon',schedule='linear',max_gradient_norm=1,episodes_per_step=2,rounds=2}",
        "train.lr_multipliers.loss=2",
        "train.image_size_schedule=[[0.3, 20]]",
    ],
    "losses with state": ["loss=linear,critic", "train.rounds=2", "train.optimiser=sgd"],
}


class Crash(Exception):
    pass


@pytest.mark.parametrize("overrides", VARIANTS.values(), ids=VARIANTS)
def test_repeatedly_resumed_run_equals_unbroken_run(toys, tiny, monkeypatch, overrides):
    unbroken = run(tiny, *overrides, out="unbroken")
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_SECONDS", 0)
    steps = []

    def crash_every_fifth_step(event):
        if isinstance(event, Progress) and event.task == "Training":
            steps.append(event)
            if len(steps) % 5 == 0:
                raise Crash

    broken, crashes = fslkit.Run("broken"), 0
    while not broken.finished:
        try:
            with subscribe_observer(crash_every_fifth_step):
                run(tiny, *overrides, out=broken.folder)
        except Crash:
            crashes += 1
    assert crashes >= 3
    assert have_same_weights(unbroken, broken)
    assert (unbroken.results, unbroken.metrics) == (broken.results, broken.metrics)
    assert not list(broken.folder.glob("*.checkpoint"))


def test_run_resumes_exactly_after_signals(tiny):
    overrides = [*OVERRIDES, "train.episodes=500"]
    command = [
        sys.executable,
        "-m",
        "fslkit",
        "run",
        tiny,
        "--out=out",
        "--device=cpu",
        *(f"--set={each}" for each in overrides),
    ]
    metrics = Path("out/metrics.jsonl")
    for lines, number in ((1, signal.SIGTERM), (3, signal.SIGINT), (5, signal.SIGKILL)):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint)
        while process.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") >= lines):
            time.sleep(0.005)
        process.send_signal(number)
        stderr = process.communicate(timeout=30)[1]
        assert process.returncode != 0
        assert ("Run the same command to resume" in stderr) == (number != signal.SIGKILL)
        assert "Traceback" not in stderr
    assert have_same_weights(run(tiny, *overrides, out="out"), run(tiny, *overrides, out="unbroken"))


def restore_sigint():
    """A shell's background jobs, and so their children, ignore SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

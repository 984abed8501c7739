"""Fault injection in real processes: kills, resource limits, non-finite values and corrupt files."""

import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import kills
import pytest
import torch

import fslkit
from fslkit.base.events import subscribe_observer
from fslkit.training import trainer as training
from helpers import CLUSTERING, capture_notices, fsl, have_same_weights, run, write_classes

STORED = Path(__file__).parents[2] / "stored"


def start_process(recipe, *arguments, before=(), **options):
    command = [*before, sys.executable, "-m", "fslkit", "run", recipe, "--device=cpu", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def read_error_output(process):
    message = process.communicate(timeout=120)[0]
    assert (process.returncode, "Traceback" in message) == (1, False), message
    return message


def test_run_killed_in_each_phase_resumes_identically(tmp_path):
    killed_phases, matches = kills.survive(tmp_path, kills=5)
    assert (matches, len(killed_phases) >= 3) == ([True], True)


@contextmanager
def interrupt_at_step(number):
    def interrupt(event):
        if isinstance(event, fslkit.Recorded) and event.record["step"] == number:
            raise KeyboardInterrupt

    with (
        mock.patch.object(training, "CHECKPOINT_EVERY_SECONDS", 0),
        pytest.raises(KeyboardInterrupt),
        subscribe_observer(interrupt),
    ):
        yield


def test_full_disk_or_read_only_directory_leaves_the_checkpoint_intact(tiny):
    with interrupt_at_step(12):
        run(tiny, out="out")
    checkpoint = Path("out/metrics.checkpoint").read_bytes()
    limit = (len(checkpoint) // 2,) * 2
    message = read_error_output(
        start_process(tiny, "--out=out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    )
    assert "metrics.checkpoint'. Free some space" in message
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    if not unprivileged or shutil.which("setpriv"):
        Path("out").chmod(0o555)
        assert "choose another folder" in read_error_output(start_process(tiny, "--out=out", before=unprivileged))
        Path("out").chmod(0o755)
    assert Path("out/metrics.checkpoint").read_bytes() == checkpoint
    assert have_same_weights(run(tiny, out="out"), run(tiny, out="uninterrupted"))


def test_running_process_locks_its_directory_and_shares_the_cache(tiny, empty_cache):
    process = start_process(tiny, "--set=train.episodes=1000000", "--out=out")
    try:
        while process.poll() is None and not (empty_cache / "pixels").exists():
            time.sleep(0.002)
        shared = run(tiny, out="other")
        assert "Another process" in fsl("run", tiny, "--set=train.episodes=1000000", "--out=out").stderr
        assert "is using the cache" in fsl("cache", "clear").stderr
        assert process.poll() is None
    finally:
        process.kill()
        process.communicate()
    assert fsl("cache", "clear").exit_code == 0
    assert have_same_weights(shared, run(tiny, out="alone"))


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        (["sampler=clusters", "sampler.queries=200", "backbone.size=512"], "Lower sampler.ways"),
        (["evaluate.classifier=greedy"], "Lower evaluate.ways"),
    ],
)
def test_running_out_of_memory_names_the_option(tiny, installed_toys, overrides, advice):
    limit = (2_500_000_000,) * 2
    arguments = [f"--set={each}" for each in (*overrides, "evaluate.ways=2")]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = start_process(
        tiny, *arguments, env=one_thread, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, limit)
    )
    assert f"Out of memory. {advice}" in read_error_output(process)


class NanOnFifthCall:
    """Returns NaN on its fifth call in training mode."""

    calls = 0

    def inject_nan(self, values):
        self.calls += self.training and len(values.flatten()) > 0
        return values * torch.nan if self.calls == 5 and self.training else values


class BadBackbone(NanOnFifthCall, fslkit.Backbone):
    def build(self, initialise):
        self.layer = torch.nn.Conv2d(3, 4, 8)
        return fslkit.ImageFormat(height=8, width=8)

    def forward(self, images):
        return self.inject_nan(self.layer(images))


class BadAugmentation(NanOnFifthCall, fslkit.Augmentation):
    def forward(self, images, draw):
        return self.inject_nan(images)


class BadEncoder(NanOnFifthCall, fslkit.QueryEncoder):
    def forward(self, queries, prototypes):
        return self.inject_nan(queries)


class InfiniteGradient(fslkit.Loss):
    def forward(self, step):
        return (0 * step.embeddings).sum().sqrt()


class NanInEvaluation(BadBackbone):
    def forward(self, images):
        return self.layer(images) / (self.training or self.layer.weight.grad is None)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"backbone": BadBackbone}, "backbone 'bad_backbone' is not finite at step 5"),
        ({"augmentation": BadAugmentation}, r"\(bad_augmentation\) is not finite at step 5"),
        ({"query_encoder": BadEncoder}, "query encoder 'bad_encoder' is not finite at step 5"),
        (
            {"loss": InfiniteGradient, "train.episodes": 1},
            r"gradient of the losses \('infinite_gradient'\) is not finite at step 1",
        ),
        (
            {"backbone": NanInEvaluation, "train.rounds": 2, **dict(each.split("=") for each in CLUSTERING[::2])}
            | {"pseudo_labeller.clusters": 8},
            "At step 12: The backbone 'nan_in_evaluation' gave features that are not finite",
        ),
    ],
)
def test_the_first_value_that_is_not_finite_is_named_with_its_step(tiny, overrides, message):
    with pytest.raises(fslkit.FslError, match=message):
        fslkit.run(tiny, overrides, out="out", progress=False, device="cpu")
    assert not Path("out/weights.safetensors").exists()


def test_chance_accuracy_is_reported_even_when_quiet_or_reused(tiny, toys):
    for _ in range(2):
        shuffled = ["--set=dataset=shuffled", "--set=dataset.split=test", "--set=dataset.root=noise"]
        Path("noise").exists() or write_classes(Path("noise"), 20, 8, noise=5000)
        assert "no better than chance" in fsl("run", tiny, "--quiet", *shuffled).stdout


def test_copies_across_splits_are_named_before_training(tiny, tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        write_classes(tmp_path / "data" / split, 4, 6, seed, split)
    shutil.copy("data/train/train01/2.png", "data/val/val03/duplicate.png")
    _, message = capture_notices(lambda: fslkit.check(tiny, ["dataset.root=data"], progress=False))
    assert f"train01/2.png = {tmp_path}/data/val/val03/duplicate.png" in message


def test_one_flipped_bit_in_stored_weights_is_found(tiny):
    path = run(tiny, out="out").weights_file
    path.write_bytes((content := path.read_bytes())[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    assert "is damaged" in fsl("evaluate", "out").stderr


@pytest.mark.parametrize(("kind", "command"), [("run", ["evaluate"]), ("study", ["report"]), ("model", ["export"])])
def test_a_newer_format_is_refused(kind, command):
    shutil.copytree(STORED / f"{kind}_1", "newer")
    path = Path(f"newer/{kind}.json")
    path.write_text(path.read_text().replace('"format": 1', '"format": 3'))
    assert "has format 3, and this fslkit reads 2. Upgrade fslkit." in fsl(*command, "newer").stderr

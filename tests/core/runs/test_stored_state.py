"""A resumed or reopened run has all of its state, or is refused with the cause."""

import copy
import signal
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from torch import nn

import fslkit
from fslkit.base.events import Progress, subscribe_observer
from fslkit.storage.tensors import load_tensors, save_tensors
from fslkit_plugins.samplers.clusters import ClusterSampler
from helpers import VECTORS, have_same_weights, run
from toy_plugin import Blobs


class LazyTeacher(fslkit.Loss):
    def forward(self, step):
        if not hasattr(self, "teacher"):
            self.teacher = copy.deepcopy(step.backbone).eval()
        with torch.no_grad():
            targets = self.teacher(step.images).flatten(1)
        return (step.features - targets).square().mean()


class CountingLabeller(fslkit.PseudoLabeller):
    def label(self, features, rng):
        if not hasattr(self, "calls"):
            self.calls = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.calls += 1
        return fslkit.Clustering(np.arange(len(features)) // (4 + int(self.calls)))


class ShiftingSampler(ClusterSampler):
    def __attrs_post_init__(self):
        self.shift = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def start_round(self, number, classes):
        self.shift += 10 * number

    def sample(self, classes, count, rng):
        self.shift += 1
        return super().sample(classes, count, np.random.default_rng(int(self.shift)))


class CountingOptimiser(torch.optim.Optimizer):
    def step(self):
        [group] = self.param_groups
        state = self.state[group["params"][0]]
        state["count"] = state.get("count", 0) + 1
        group["lr"] *= 0.9
        group["params"][0].data += group["lr"] * state["count"]


class SteppedScale(fslkit.Loss):
    def build(self, shapes):
        self.scale = nn.Parameter(torch.ones(()))
        self.optimiser = CountingOptimiser([self.scale], {"lr": 0.1})

    def optimisers(self):
        return [self.optimiser]

    def forward(self, step):
        self.optimiser.step()
        self.log_scalar("scale", self.scale)
        return self.scale.detach() * step.embeddings.square().mean()


def run_until(progress, *arguments, **options):
    def interrupt(event):
        if isinstance(event, Progress) and event.task == "Training" and event.done >= progress:
            signal.raise_signal(signal.SIGINT)

    with subscribe_observer(interrupt), pytest.raises(KeyboardInterrupt):
        run(*arguments, **options)


@pytest.mark.parametrize("progress", [0.4, 0.95, 1.4])
@pytest.mark.parametrize(
    "overrides",
    [
        ["loss=lazy_teacher,all_classes"],
        ["loss=softmax,stepped_scale"],
        ["pseudo_labeller=counting_labeller", "sampler=shifting_sampler", "sampler.queries=2"],
    ],
    ids=["lazy module", "optimiser scalars", "labeller and sampler buffers"],
)
def test_resumed_run_equals_unbroken_run(tiny, overrides, progress):
    arguments = (tiny, *overrides, "train.rounds=3", "train.episodes=6")
    with fslkit.using(LazyTeacher, CountingLabeller, ShiftingSampler, SteppedScale):
        run_until(progress, *arguments, out="resumed")
        resumed, unbroken = (run(*arguments, out=name) for name in ("resumed", "unbroken"))
    assert have_same_weights(resumed, unbroken)
    assert resumed.metrics == unbroken.metrics


def test_resume_within_a_later_block_of_episodes(tiny):
    arguments = (tiny, *VECTORS, "loss=all_classes", "sampler=shifting_sampler", "train.episodes_per_step=100")
    with fslkit.using(Blobs, ShiftingSampler):
        run_until(0.6, *arguments, "train.episodes=4", out="resumed")
        resumed, unbroken = (run(*arguments, "train.episodes=4", out=name) for name in ("resumed", "unbroken"))
    assert resumed.metrics == unbroken.metrics


@pytest.mark.parametrize(("name", "cause"), [("helpers.0.extra", "stored but unknown"), (None, "not stored")])
def test_checkpoint_that_does_not_fit_is_refused_and_kept(tiny, name, cause):
    run_until(0.4, tiny, out="run")
    tensors, metadata = load_tensors(path := Path("run/metrics.checkpoint"))
    tensors["learner"].popitem() if name is None else tensors["learner"].update({name: torch.ones(2)})
    save_tensors(path, tensors, metadata)
    with pytest.raises(fslkit.FslError, match=f"Cannot resume from .*{cause}"):
        run(tiny, out="run")
    assert path.exists()


def test_weights_of_a_component_that_left_the_recipe_are_refused(tiny):
    finished = run(tiny, "query_encoder=attention_cnn")
    table = tomllib.loads(finished.recipe_file.read_text())
    del table["query_encoder"]
    finished.recipe_file.write_text(tomli_w.dumps(table))
    with pytest.raises(fslkit.FslError, match="query_encoder.conv.weight.* are stored but unknown"):
        fslkit.evaluate(finished, progress=False)


def test_loaded_tensors_do_not_map_their_file():
    """Windows cannot replace a mapped file."""
    save_tensors(path := Path("state").resolve(), {"group": {"values": torch.ones(100_000)}})
    tensors, _ = load_tensors(path)
    with path.open("r+b") as file:
        file.seek(-4, 2)
        file.write(bytes(4))
    assert tensors["group"]["values"][-1] == 1
    assert not Path("/proc/self/maps").exists() or str(path) not in Path("/proc/self/maps").read_text()


def test_checkpoint_of_the_user_is_kept(tiny):
    run_until(0.4, tiny, out="run")
    Path("run/backup.checkpoint").write_text("the user's")
    assert [path.name for path in run(tiny, out="run").folder.glob("*.checkpoint")] == ["backup.checkpoint"]


def test_sampler_and_labeller_receive_start_round(tiny, capsys):
    class Announcing:
        def start_round(self, number, classes):
            print(type(self).__name__, number, len(classes))

    class LoudSampler(Announcing, ClusterSampler):
        pass

    class LoudLabeller(Announcing, CountingLabeller):
        pass

    overrides = {"sampler": LoudSampler(queries=2), "pseudo_labeller": LoudLabeller, "train.rounds": 2}
    fslkit.run(tiny, overrides, progress=False)
    expected = [f"{name} {call}" for call in ("0 20", "1 16") for name in ("LoudSampler", "LoudLabeller")]
    assert capsys.readouterr().out.splitlines() == expected


def test_start_round_of_a_data_set_is_refused(tiny):
    class Growing(fslkit.Dataset):
        def load(self):
            return {}

        def start_round(self, number, classes):
            pass

    with pytest.raises(fslkit.FslError, match="Growing.start_round would never be called"):
        fslkit.check(tiny, {"dataset": Growing})

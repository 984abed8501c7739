import subprocess
import sys

import pytest

import fslkit
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry
from helpers import ablate, capture_notices, fsl, refusal, run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a one-module distribution with an fslkit entry point on the path."""

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[fslkit]\nbuiltin = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def render_loss_plugin(module, name):
    return f"""
import fslkit

class Norm(fslkit.Loss):
    def forward(self, step):
        return step.embeddings.square().mean()

@fslkit.hookimpl
def fsl_loss():
    return [fslkit.Entry("{name}", "Short embeddings", "{module}:Norm")]
"""


def test_an_installed_plugin_runs_in_a_recipe(install, tiny):
    install("plugin_a", render_loss_plugin("plugin_a", "norm"))
    finished = fslkit.run(tiny, ["loss.norm.weight=0.1"], progress=False)
    assert finished.metrics[0]["loss"]["norm"] > 0
    assert finished.metadata["versions"]["plugin_a"] == "1.0"


FAULTS = {
    "imports": ("raise ImportError('no such library')", "no such library"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "misspelt": (
        render_loss_plugin("x", "x").replace("fsl_loss", "fsl_losses"),
        "fsl_losses. Did you mean 'fsl_loss'?",
    ),
    "unmarked": (render_loss_plugin("x", "x").replace("@fslkit.hookimpl", ""), "does not mark it"),
    "arguments": (render_loss_plugin("x", "x").replace("fsl_loss()", "fsl_loss(step)"), "step"),
    "newer": (render_loss_plugin("x", "x") + "FSL_API = 2", "needs plugin API 2"),
    "strings": (render_loss_plugin("x", "x").replace("[fslkit.Entry(", "[*("), "must return a list of fslkit.Entry"),
    "target": (render_loss_plugin("nowhere", "x"), "failed to import"),
    "clash": (render_loss_plugin("plugin_clash", "s3"), "plugin_clash:s3"),
}


@pytest.mark.parametrize("fault_name", FAULTS)
def test_faulty_plugin_is_reported_and_the_others_load(install, tiny, fault_name):
    install(f"plugin_{fault_name}", FAULTS[fault_name][0])
    checked = fsl("plugins", "--check")
    [fault] = checked.stderr.splitlines()
    assert (checked.exit_code, f"plugin_{fault_name}" in fault, FAULTS[fault_name][1] in fault) == (1, True, True)
    assert "softmax" in checked.stdout
    assert fslkit.check(tiny).classifier.name == "prototype"


def test_plugin_cannot_shadow_a_default_a_recipe_or_a_stored_component(install, tiny, tmp_path):
    finished = run(tiny)
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped/quickstart.toml").write_text("seed = 1")
    source = render_loss_plugin("plugin_d", "softmax") + "@fslkit.hookimpl\ndef fsl_recipes(): return 'shipped'\n"
    install("plugin_d", source + "@fslkit.hookimpl\ndef fsl_classifier(): return [('prototype', '', 'no:Such')]")
    assert fslkit.evaluate(finished, progress=False) == finished.results
    assert fslkit.check(tiny, ["loss=nca"]).classifier.listing.origin == "fslkit"
    assert "fslkit:quickstart" in refusal("quickstart")
    assert TableReader(Registry.discover()).find("plugin_d:quickstart").parent.name == "shipped"


OBSERVER_SOURCE = """
import fslkit
events = []

@fslkit.hookimpl
def fsl_event(event):
    events.append(event)
"""


def test_observer_receives_each_event_once(install, tiny, no_pages):
    install("plugin_e", OBSERVER_SOURCE)
    study = ablate(tiny, "train.episodes=2,3", seeds=1)
    events = [each for each in sys.modules["plugin_e"].events if not isinstance(each, fslkit.Progress | fslkit.Notice)]
    assert list(map(type, events)) == [fslkit.Started, fslkit.Recorded, fslkit.Finished] * 2
    started, recorded, finished = events[3:]
    assert (started.recipe["train"]["episodes"], recorded.record["step"]) == (3, 3)
    assert finished.results == fslkit.Run(study.folder / study.summary.arms[1].runs[0]).results


def test_observer_that_raises_is_unsubscribed_and_the_run_finishes(install, tiny):
    install("plugin_f", OBSERVER_SOURCE + "    raise OSError('server is down')")
    finished, notices = capture_notices(lambda: run(tiny))
    assert (finished.finished, notices.count("plugin_f"), "server is down" in notices) == (True, 1, True)
    assert len(sys.modules["plugin_f"].events) == 1


def test_name_conflict_is_an_error_only_for_the_unqualified_name(install, tiny):
    install("plugin_c", render_loss_plugin("plugin_c", "softmax"))
    assert "plugin_c:softmax" in refusal(tiny)
    assert fslkit.check(tiny, ["loss=plugin_c:softmax"]).loss[0].listing.origin == "plugin_c"


@pytest.mark.parametrize("command", ["--help", "plugins", "recipes", "completion bash"])
def test_listing_needs_no_torch(command):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fslkit", *command.split()], capture_output=True, text=True
    )
    assert process.returncode == 0
    assert "click" in process.stderr
    assert "torch" not in process.stderr

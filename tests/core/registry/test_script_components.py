import pickle

import pytest

import fslkit
from fslkit_plugins.classifiers.prototype import Prototype
from helpers import capture_notices, figures, have_same_weights

NOTEBOOK_CELL = """
import fslkit
POWER = {power}

def shrink(values):
    return values.abs() ** POWER

class ShortRows(fslkit.Loss):
    factor: float = fslkit.option(1.0, "Scales it.")

    def forward(self, step):
        return self.factor * sum(shrink(each).mean() for each in step.embeddings)  # {comment}
"""


def define_loss_class(power=2, comment=""):
    """As a notebook defines it: with no file, and no module that another process could import."""
    exec(NOTEBOOK_CELL.format(power=power, comment=comment), namespace := {"__name__": "__main__"})
    return namespace["ShortRows"]


def run(recipe, overrides, **options):
    return fslkit.run(recipe, overrides, progress=False, device="cpu", **options)


def test_an_instance_a_class_and_a_name_give_one_run(tiny):
    loss_class = define_loss_class()
    first = run(tiny, {"loss": ["softmax", loss_class(factor=0.5)], "classifier": Prototype(length=3)})
    assert first.recipe["loss"]["short_rows"] == {"weight": 1.0, "factor": 0.5}
    assert (first.recipe["classifier"]["name"], first.metadata["versions"]["script"]) == ("prototype", "0")
    assert run(tiny, {"loss.any": loss_class, "loss.short_rows.factor": 0.5, "classifier.length": 3}) == first
    with fslkit.using(loss_class):
        assert run(tiny, ["loss.short_rows.factor=0.5", "classifier.length=3"]) == first
        assert fslkit.evaluate(first, progress=False) == first.results
    with pytest.raises(fslkit.FslError, match="short_rows.*fslkit.using"):
        fslkit.evaluate(first, progress=False)


def test_edited_code_does_not_reuse_the_earlier_run(tiny):
    first = run(tiny, {"loss": define_loss_class()})
    assert run(tiny, {"loss": define_loss_class(comment="only a comment")}) == first
    assert not have_same_weights(run(tiny, {"loss": define_loss_class(power=1)}), first)
    with pytest.raises(fslkit.FslError, match="or code"):
        run(tiny, {"loss": define_loss_class(power=1)}, out=first.folder)


def test_study_sends_script_components_to_its_workers(tiny, no_pages, one_thread):
    vary = {"loss": ["softmax", define_loss_class()(factor=2.0)]}
    sequential, parallel = (
        fslkit.ablate(tiny, vary, seeds=1, jobs=jobs, out=f"study{jobs}", progress=False, device="cpu")
        for jobs in (1, 2)
    )
    assert (parallel.summary.failures, parallel.summary.arms[1].name) == ({}, "loss=short_rows{factor=2.0}")
    assert figures(sequential) == figures(parallel)


def test_plugin_object_receives_events(tiny):
    class Tracker(list):
        @fslkit.hookimpl
        def fsl_event(self, event):
            self.append(event)

        __hash__, __eq__ = object.__hash__, object.__eq__

    with fslkit.using(tracker := Tracker()):
        finished = run(tiny, {})
    assert tracker[-1] == fslkit.Finished(finished.folder, finished.results)


def test_wrong_slot_and_duplicate_name_are_refused(tiny):
    with pytest.raises(fslkit.FslError, match="'short_rows' is a loss"):
        run(tiny, {"classifier": define_loss_class()})
    with pytest.raises(fslkit.FslError, match="already called 'softmax'. Rename"):
        run(tiny, {"loss": type(fslkit.Loss)("Softmax", (define_loss_class(),), {})})


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"build": lambda self: None}, r"must take \(self, shapes\)"),
        ({"__init__": lambda self, k=1: None}, "no __init__"),
    ],
)
def test_wrong_signature_is_refused(tiny, members, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        run(tiny, {"loss": type(fslkit.Loss)("Mine", (define_loss_class(),), members)})


@pytest.mark.parametrize(
    ("hook", "expected"),
    [(lambda self, event: None, "does not mark"), (fslkit.hookimpl(lambda self, e: None), "arguments")],
)
def test_a_faulty_plugin_object_is_an_error(tiny, hook, expected):
    with (
        fslkit.using(type("Watcher", (), {"fsl_event": hook})()),
        pytest.raises(fslkit.FslError, match=f"Watcher.*{expected}"),
    ):
        run(tiny, {})


def test_opening_a_run_with_edited_code_emits_a_notice(tiny):
    finished = run(tiny, {"loss": define_loss_class()})
    for power, changed in ((2, False), (1, True)):
        with fslkit.using(define_loss_class(power)):
            assert (
                "code has changed" in capture_notices(lambda: fslkit.evaluate(finished, progress=False))[1]
            ) == changed


def test_returned_run_loads_its_model_and_can_be_pickled(tiny):
    finished_run = run(tiny, {"loss": ["softmax", define_loss_class()()]})
    assert not finished_run.load_model().training
    assert pickle.loads(pickle.dumps(finished_run)) == finished_run

import pytest

from helpers import run


def test_the_event_file_holds_the_metrics(tiny):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    finished = run(tiny, "train.episodes=60", "train.validate_every=30", tensorboard=True)
    events = reader.EventAccumulator(str(finished.folder)).Reload()
    logged = [each for each in finished.metrics if each["event"] == "step"]
    assert [each.step for each in events.Scalars("step/loss.softmax")] == [50, 60]
    assert events.Scalars("step/loss.softmax")[1].value == pytest.approx(logged[1]["loss"]["softmax"])
    assert len(events.Scalars("validation/accuracy")) == 2

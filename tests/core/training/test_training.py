import math

import pytest
import torch

import fslkit
from fslkit.recipe.train_options import Train
from fslkit.training.schedule import compute_learning_rate
from helpers import DEVICES, VECTORS, ZERO_SHOT, capture_notices, have_same_weights, run, weights

CDFS = ["query_encoder=attention_cnn", "loss=softmax,s3", "augmentation=new_classes,affine,elastic,crop,flip,colour"]


def select_events(finished, kind):
    return [each for each in finished.metrics if each["event"] == kind]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_lowers_the_loss(tiny, device, precision):
    finished = run(tiny, *CDFS, "augmentation=affine", "train.episodes=100", f"precision={precision}", device=device)
    first, last = (each["loss"]["softmax"] for each in select_events(finished, "step"))
    assert last < 0.8 * first
    assert finished.results[0].accuracy > 0.6


@pytest.mark.parametrize("device", DEVICES)
def test_zero_shot_learns_unseen_classes(toys, tiny, device):
    finished = run(tiny, *ZERO_SHOT, "sampler.ways=20", "train.episodes=100", "evaluate.before=true", device=device)
    assert finished.results[0].accuracy > max(0.85, finished.before[0].accuracy + 0.2)


def test_the_seed_alone_decides_a_run_and_global_state_is_untouched(tiny):
    state = torch.get_rng_state()
    first = run(tiny, *CDFS, out="first")
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(3)
    assert have_same_weights(first, run(tiny, *CDFS, out="second"))
    assert not have_same_weights(first, run(tiny, *CDFS, "seed=1"))


def test_a_loss_of_weight_zero_changes_nothing(tiny):
    assert have_same_weights(run(tiny), run(tiny, "loss.s3.weight=0"))


def test_the_best_validation_weights_are_kept(tiny):
    overrides = ["train.validate_every=2", "train.learning_rate=0.3", "evaluate.split=validation"]
    finished = run(tiny, *overrides, "train.validation_episodes=20")
    scores = [each["accuracy"] for each in select_events(finished, "validation")]
    assert len(scores) == 6
    assert finished.results[0].accuracy == max(scores) > min(scores)


def test_refit_trains_on_train_and_validation_for_the_best_length(tiny):
    refitted = run(tiny, "train.validate_every=3", "train.refit=true", "train.learning_rate=0.3")
    best = max(select_events(refitted, "validation"), key=lambda each: (each["accuracy"], each["step"]))["step"]
    direct = run(tiny, "dataset.train_on_validation=true", f"train.episodes={best}", "train.learning_rate=0.3")
    assert have_same_weights(refitted, direct)


def test_a_frozen_backbone_keeps_its_weights_and_statistics(tiny):
    start = weights(run(tiny, "train.episodes=0"))
    for extra in (["backbone.views=flips"], ["augmentation=flip"]):
        trained = weights(run(tiny, "backbone.frozen=true", "query_encoder=attention_cnn", *extra))
        assert all(torch.equal(trained[name], each) for name, each in start.items())
        assert trained["query_encoder.gate"] != 0


def test_with_nothing_to_train_the_run_says_so(toys, tiny):
    finished, notices = capture_notices(lambda: run(tiny, *VECTORS))
    assert "no training" in notices
    assert finished.results[0].accuracy > 0.7


def test_a_closed_form_classifier_is_fitted_stored_and_swapped_in(toys, tiny):
    fitted = run(tiny, *VECTORS, "loss=none", "classifier=fitted")
    assert weights(fitted)["classifier.means"].shape == (30, 10)
    assert fslkit.evaluate(fitted) == fitted.results
    assert fslkit.evaluate(run(tiny, *VECTORS, "loss=none"), ["classifier=fitted"]) == fitted.results


def test_a_non_finite_loss_is_named_with_its_step(toys, tiny):
    with pytest.raises(fslkit.FslError, match="'nan' is not finite at step 7"):
        run(tiny, "loss=softmax,nan")


def test_chance_level_accuracy_is_called_out(toys, tiny, photos):
    _, notices = capture_notices(lambda: run(tiny, "dataset=shuffled", f"dataset.root={photos}", "dataset.split=test"))
    assert "no better than chance" in notices


@pytest.mark.parametrize(
    ("overrides", "step", "expected"),
    [
        ({}, 70, 1),
        ({"schedule": "halving", "halve_every": 50}, 70, 1 / 8),
        ({"schedule": "cosine", "final_rate": 0.1}, 0, 0.55),
        (
            {"schedule": "cosine", "final_rate": 0.1, "schedule_span": "round"},
            25,
            0.1 + 0.9 * math.cos(math.pi / 8) ** 2,
        ),
        ({"schedule": "exponential", "hold": 0.5, "schedule_span": "round"}, 49, 1),
        ({"schedule": "exponential", "hold": 0.5, "schedule_span": "round"}, 75, 0.001**0.5),
        ({"schedule": "linear", "hold": 0.3, "final_rate": 0.2}, 30, 0.6),
        ({"warm_up": 0.1, "schedule_span": "round"}, 4, 0.5),
    ],
)
def test_the_rate_in_the_second_of_two_rounds(overrides, step, expected):
    assert compute_learning_rate(Train(learning_rate=1, rounds=2, **overrides), 1, step, 100, 100) == pytest.approx(
        expected
    )

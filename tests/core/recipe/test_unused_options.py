import pytest

import fslkit
from helpers import ZERO_SHOT, ablate, refusal, run


@pytest.mark.parametrize(
    ("override", "condition"),
    [
        ("train.halve_every=5", "train.schedule=halving"),
        ("train.hold=0.5", "train.schedule=cosine"),
        ("train.validation_episodes=5", "train.validate_every=5"),
        ("train.augment=queries", "augmentation=flip"),
    ],
)
def test_override_without_effect_is_refused_until_its_condition_is_met(tiny, override, condition):
    assert f"{override.partition('=')[0]}: has no effect without" in refusal(tiny, override)
    assert fslkit.check(tiny, [override, condition], progress=False).trains


def test_training_option_without_a_loss_is_refused(tiny):
    assert "evaluate.shots sizes the test episodes" in refusal(tiny, "loss=none", "sampler.shots=2")
    assert "a loss to train with" in refusal(tiny, "loss=none", "train.episodes=5")
    assert not fslkit.check(tiny, ["loss=none", "train.episodes=0"], progress=False).trains


@pytest.mark.parametrize(("key", "shots"), [("queries", 1), ("episodes", 0)])
def test_option_that_the_sampler_ignores_is_refused(tiny, toys, key, shots):
    overrides = [*ZERO_SHOT * (not shots), "evaluate.sampler=whole_split", "evaluate.ways=all", f"evaluate.{key}=4"]
    assert f"evaluate.{key}: has no effect without an evaluate.sampler" in refusal(tiny, *overrides)


def test_study_refuses_a_key_that_no_arm_uses(tiny):
    with pytest.raises(fslkit.FslError, match="train.halve_every: has no effect"):
        ablate(tiny, "train.halve_every=2,5")
    vary = ["train.schedule=constant,halving", "train.halve_every=2,5"]
    assert len(fslkit.check_study(tiny, vary, progress=False)) == 4


@pytest.mark.parametrize("key", ["evaluate.before", "dataset.train_on_validation"])
def test_evaluate_refuses_options_of_training(tiny, key):
    with pytest.raises(fslkit.FslError, match=f"{key}: .* Set it in fsl run"):
        fslkit.evaluate(run(tiny), {key: True}, progress=False)

import pytest
import torch
from torch import nn

import fslkit
from fslkit.training.muon import Muon
from helpers import VECTORS, refusal, run

MINIBATCH = ["sampler={name='minibatch',batch_size=10}", "loss=all_classes"]


def copy_parameters(learner):
    return {name: each.detach().clone() for name, each in learner.named_parameters()}


def compute_updates(learner, episode):
    before = copy_parameters(learner)
    learner.compute_gradients(episode, 4)
    learner.update_weights()
    return {name: each - before[name] for name, each in copy_parameters(learner).items()}


def test_gradients_of_a_step_are_the_mean_over_its_episodes(create_learner):
    single, *episodes = create_learner()
    gradients = []
    for episode in episodes:
        single.compute_gradients(episode, 4)
        gradients.append([each.grad for each in single.parameters()])
    double, *_ = create_learner("train.episodes_per_step=2")
    for index, episode in enumerate(episodes):
        double.compute_gradients(episode, 4, accumulate=index > 0)
    for parameter, first, second in zip(double.parameters(), *gradients, strict=True):
        torch.testing.assert_close(parameter.grad, (first + second) / 2)


def test_steps_take_consecutive_episodes_and_discard_gradients_from_within_a_loss(tiny):
    episodes = []

    class Recording(fslkit.Loss):
        def forward(self, step):
            episodes.append(step.images.sum().item())
            step.embed(step.images).sum().backward()
            return 0 * step.embeddings.sum()

        def setup_model(self, model):
            self.model = model

        def on_step_end(self):
            assert not any(each.grad.any() for each in self.model.parameters())

    for count in (1, 3):
        overrides = {"train.episodes": 6 // count, "train.episodes_per_step": count}
        fslkit.run(tiny, {"loss": Recording, "augmentation": "noise", **overrides}, progress=False)
    assert episodes[:7] == episodes[7:]
    assert len(set(episodes)) == 7  # with the trial step


def test_clipping_bounds_the_update(create_learner):
    learner, episode, _ = create_learner("train={optimiser='sgd',learning_rate=1,max_gradient_norm=0.01}")
    norm = nn.utils.get_total_norm(compute_updates(learner, episode).values())
    assert norm.item() == pytest.approx(1.9 * 0.01, rel=1e-3)  # Nesterov's first step is 1 + momentum gradients


@pytest.mark.parametrize("optimiser", ["adam", "sgd", "muon"])
def test_longest_prefix_scales_the_update(create_learner, optimiser):
    overrides = ["loss=softmax,all_classes", f"train.optimiser={optimiser}", "train.learning_rate=0.1"]
    multipliers = "train.lr_multipliers={backbone=0.5, 'backbone.blocks.1'=0, loss.all_classes.head.bias=3}"
    plain, scaled = (compute_updates(*create_learner(*overrides, *extra)[:2]) for extra in ([], [multipliers]))
    for name, update in scaled.items():
        factor = 0 if "blocks.1" in name else 0.5 if "backbone" in name else 3 if name.endswith("bias") else 1
        torch.testing.assert_close(update, factor * plain[name])


@pytest.mark.parametrize("shape", [(12, 3, 3, 3), (20, 6)])
def test_muon_matches_torch_on_the_flattened_filter(shape):
    generator = torch.Generator().manual_seed(0)
    initial, *gradients = torch.randn(4, *shape, generator=generator)
    actual, expected = nn.Parameter(initial.clone()), nn.Parameter(initial.flatten(1).clone())
    options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
    optimisers = [
        Muon([actual], options | {"newton_schulz_steps": 3, "dtype": torch.float32}),
        torch.optim.Muon([expected], **options, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
    ]
    for gradient in gradients:
        actual.grad, expected.grad = gradient, gradient.flatten(1)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(actual.flatten(1), expected, atol=3e-3, rtol=0)  # torch's iteration is in bfloat16


def test_muon_takes_the_filters_and_adamw_the_rest(create_learner):
    adamw, muon = create_learner("train.optimiser=muon", "loss=all_classes")[0].optimisers
    assert [each.ndim for each in muon.param_groups[0]["params"]] == [4] * 4
    assert (type(adamw), len(adamw.param_groups[0]["params"])) == (torch.optim.AdamW, 10)


@pytest.mark.parametrize("augmentation", ["none", "crop,flip", "flip"])
def test_image_size_follows_its_schedule(tiny, augmentation):
    sizes = []

    class Measuring(fslkit.Loss):
        def forward(self, step):
            assert step.images.shape == step.clean_images.shape
            sizes.append(step.images.shape[2:])
            return step.embeddings.square().mean()

    overrides = {"backbone.size": 24, "train.episodes": 4, "train.image_size_schedule": [[0.25, 16], [0.75, 28]]}
    fslkit.run(tiny, {"loss": Measuring, "augmentation": augmentation, **overrides}, progress=False)
    assert sizes[-4:] == [(side, side) for side in (24, 16, 16, 28)]


def test_minibatch_epochs_count_images(tiny):
    finished = run(tiny, *MINIBATCH, "train.episodes=1000", "train.epochs=2", "train.episodes_per_step=2")
    assert finished.metrics[-1]["step"] == 96 // 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.lr_multipliers.backbon=2"], "starts with 'backbon'. Did you mean 'backbone'?"),
        (["train.lr_multipliers.classifier=2"], "no trained parameter's name starts with 'classifier'"),
        (["train.lr_multipliers.backbone=-1"], "must be at least 0"),
        (["train.lr_multipliers.backbone=2", "loss=none"], "a loss to train with"),
        (["train.newton_schulz_steps=3"], "without train.optimiser=muon"),
        (["train.optimiser=muon", "backbone.frozen=true", "loss=all_classes"], "none is trained. Use adamw"),
        (["train.image_size_schedule=[[0.5, 16], [0.2, 20]]"], "must increase"),
        (["train.image_size_schedule=[[0, 0]]"], "each size must be"),
        (["train.image_size_schedule=[[0, 8]]"], "cannot take images of 8 px"),
        (["train.image_size_schedule=[[0, 32]]"], "gives 48 features at 32 px, but 12"),
        (["train.image_size_schedule=[[0, 20]]", "loss=bigan"], "cannot take images of 20 px"),
        (["train.image_size_schedule=[[0, 20]]", "backbone.frozen=true"], "not fixed features"),
        (["train.image_size_schedule=[[0, 20]]", *VECTORS], "not fixed features"),
        (["sampler=minibatch"], "the sampler 'minibatch' draws plain batches"),
        ([*MINIBATCH, "sampler.ways=3"], "sampler.ways: has no effect"),
        ([*MINIBATCH, "sampler.batch_size=97"], "only 96 images"),
        (["evaluate.sampler=minibatch"], "draws training batches"),
    ],
)
def test_option_that_cannot_work_is_refused(toys, tiny, overrides, message):
    assert message in refusal(tiny, *overrides)

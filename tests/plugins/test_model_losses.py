"""The losses that use `setup_model`, against their formulas."""

import math
from types import SimpleNamespace

import attrs
import pytest
import torch

import fslkit
from fslkit.contracts.loss import attach_loss
from fslkit_plugins.losses.distillation import Distillation
from fslkit_plugins.losses.l2_sp import L2Sp
from fslkit_plugins.losses.momentum_teacher import MomentumTeacher
from helpers import TINY_RECIPE, refusal, run

IMAGES = torch.rand(5, 1, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def teacher(tmp_path_factory, photos):
    """A run whose image size, normalisation and embedding size differ from those of `tiny`."""
    recipe = tmp_path_factory.mktemp("teacher") / "teacher.toml"
    recipe.write_text(TINY_RECIPE.format(root=photos.as_posix()))
    overrides = ["backbone.size=32", "backbone.invert=true", "backbone.filters=5", "precision=float32"]
    return run(recipe, *overrides, out=recipe.with_name("run"))


def add_to_parameters(model, increment):
    for parameter in model.parameters():
        parameter.data += increment


def test_l2_sp_is_half_the_squared_distance_from_the_initial_weights(teacher):
    attach_loss(loss := L2Sp(), model := teacher.load_model())
    add_to_parameters(model, 0.5)
    (value := loss(None)).backward()
    assert value.item() == pytest.approx(sum(each.numel() for each in model.parameters()) / 8)
    assert all(torch.allclose(each.grad, torch.tensor(0.5)) for each in model.parameters())


def test_momentum_teacher_is_a_moving_average_that_embeds_clean_images(teacher):
    attach_loss(loss := MomentumTeacher(momentum=0.75), model := teacher.load_model())
    for _ in range(2):
        add_to_parameters(model, 0.1)
        loss.on_step_end()
    add_to_parameters(expected_teacher := teacher.load_model(), 0.75 * 0.25 * 0.1 + 0.25 * 0.2)
    torch.testing.assert_close(loss.teacher.state_dict(), expected_teacher.state_dict())
    images = IMAGES.repeat(1, 1, 2, 2)
    step = SimpleNamespace(clean_images=images, embeddings=-3 * expected_teacher.embed(images))
    assert loss.train()(step).item() == pytest.approx(2)


def test_distillation_matches_plain_loops_at_the_teachers_size(teacher):
    def compute_probabilities(points, anchor):
        terms = [math.exp(torch.cosine_similarity(points[anchor], each, dim=0) / 0.2) for each in points]
        del terms[anchor]
        return [term / sum(terms) for term in terms]

    network, embeddings = teacher.load_model(), IMAGES[:, 0, 0]
    targets = network.embed(torch.nn.functional.interpolate(IMAGES, 32, mode="bilinear")).detach()
    expected = sum(
        target * math.log(target / actual)
        for anchor in range(5)
        for target, actual in zip(*(compute_probabilities(each, anchor) for each in (targets, embeddings)), strict=True)
    )
    loss = Distillation(teacher=teacher, temperature=0.2)
    loss.setup_model(SimpleNamespace(device=network.device, image=attrs.evolve(network.image, height=16, width=16)))
    actual = loss.train()(SimpleNamespace(images=IMAGES, embeddings=embeddings))
    assert actual.item() == pytest.approx(expected / 5, rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "name"),
    [({"fit": "stretch"}, "fit"), ({"crop_share": 0.8}, "crop_share"), ({"width": 20}, "aspect ratio")],
)
def test_distillation_refuses_images_that_resizing_cannot_match(teacher, changes, name):
    image = fslkit.ImageFormat(**{"height": 16, "width": 16, "channels": 1} | changes)
    with pytest.raises(fslkit.FslError, match=f"student's in {name}, "):
        Distillation(teacher=teacher).setup_model(SimpleNamespace(device="cpu", image=image))


def test_student_learns_from_an_earlier_run(tiny, teacher):
    overrides = ["loss=distillation", f"loss.distillation.teacher={teacher.folder}", "train.rounds=3"]
    first, _, last = run(tiny, *overrides).metrics
    assert last["loss"]["distillation"] < first["loss"]["distillation"]
    assert 0 < last["scalars"]["loss.distillation.neighbour_agreement"] <= 1
    assert "student's in channels" in refusal(tiny, *overrides, "backbone.channels=3")


def test_model_whose_recipe_names_a_run_can_be_copied(tiny, teacher):
    overrides = ["loss=distillation,momentum_teacher", f"loss.distillation.teacher={teacher.folder}"]
    assert fslkit.check(tiny, overrides, progress=False).trains


def test_l2_sp_refuses_a_frozen_backbone(tiny):
    assert "l2_sp needs a backbone that is trained" in refusal(tiny, "loss=l2_sp", "backbone.frozen=true")

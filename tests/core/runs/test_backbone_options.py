import pytest

import fslkit
from helpers import refusal

RESNET = ["backbone=torchvision", "backbone.model=resnet18", "backbone.size=32"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([*RESNET, "backbone.pretrained=false", "backbone.weights=IMAGENET1K_V1"], "backbone.weights: pretrained"),
        ([*RESNET, "backbone.frozen=true", "backbone.neck=batch_norm", "loss=none"], "backbone.neck: an untrained"),
        (["backbone.views=ten_crops"], "backbone.views: the backbone sees the whole image"),
    ],
)
def test_option_without_effect_is_refused_except_under_data_version_1(tiny, overrides, expected):
    assert expected in refusal(tiny, *overrides)
    fslkit.check(tiny, [*overrides, "data_version=1"], progress=False)

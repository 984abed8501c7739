"""The ONNX example of docs/photos.md gives the predictions of `predict`, without torch or fslkit."""

import re
import sys
from pathlib import Path

import pytest

import fslkit
from helpers import fit
from photo_toys import draw_scene, write_scenes

PAGE = Path(__file__).parents[3] / "docs" / "photos.md"


def test_documented_example_matches_predict(pooling, capsys, monkeypatch):
    pytest.importorskip("onnxruntime")
    examples = write_scenes("examples", {"robin": 1, "wren": 2}, transform=lambda image: image.resize((90, 60)))
    model = fit(examples, overrides=pooling, out="birds")
    fslkit.export("birds")
    draw_scene(77, 2).resize((90, 60)).save("one.jpg")
    [code] = (
        each for each in re.findall("```python\n(.*?)```", PAGE.read_text("utf-8"), re.S) if "onnxruntime" in each
    )
    with monkeypatch.context() as patch:
        for name in ("torch", "fslkit"):
            patch.setitem(sys.modules, name, None)  # importing it now fails
        exec(code, variables := {})
    [expected] = model.predict("one.jpg")
    assert (capsys.readouterr().out.split()[-1], expected.label) == ("wren", "wren")
    assert variables["probabilities"].max() == pytest.approx(expected.probability, abs=1e-4)
    assert variables["_"][0] == pytest.approx(expected.familiarity, abs=1e-4)

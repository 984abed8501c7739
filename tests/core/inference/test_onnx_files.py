import json
import shutil
from pathlib import Path

import attrs
import numpy as np
import pytest
from PIL import Image, ImageOps

import fslkit
from helpers import fit

onnxruntime = pytest.importorskip("onnxruntime")
exporting = pytest.importorskip("fslkit.inference.exporting")


def preprocess(path, metadata):
    """As the documentation tells a caller to."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB" if metadata["channels"] == 3 else "L")
    size, resample = (metadata["width"], metadata["height"]), Image.Resampling[metadata["interpolation"].upper()]
    if metadata["fit"] == "pad":
        image = ImageOps.pad(image, size, resample, color=(metadata["padding_value"],) * metadata["channels"])
    elif metadata["fit"] == "stretch":
        image = image.resize(size, resample)
    else:
        image = ImageOps.fit(image, size, resample)
    return np.atleast_3d(image)


def assert_same_predictions(path, model):
    session = onnxruntime.InferenceSession(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["input"])
    expected = model.predict("new")
    pixels = np.stack([preprocess(prediction.path, metadata) for prediction in expected])
    probabilities, familiarity = session.run(None, {metadata["name"]: pixels})
    assert np.take(model.classes, probabilities.argmax(axis=1)).tolist() == [each.label for each in expected]
    assert familiarity == pytest.approx([each.familiarity for each in expected], abs=1e-3)
    return session, pixels


@pytest.mark.parametrize(
    ("fit_mode", "decoder_version", "expected_name"),
    [("pad", 2, "frames"), ("stretch", 2, "frames"), ("stretch", 1, "images"), ("crop", 2, "images")],
)
def test_metadata_suffices_and_centre_crop_code_fails_on_whole_frames(
    examples, trained, fit_mode, decoder_version, expected_name
):
    for index, path in enumerate(sorted(Path("new").glob("*/*.png"))):
        Image.open(path).resize([(40, 23), (19, 50)][index % 2]).save(path)
    model = fit(examples, run=trained)
    image_format = attrs.evolve(model.embedder.image, fit=fit_mode, decoder_version=decoder_version)
    model.network.image = model.embedder.image = image_format
    exporting.export_onnx(model, Path("model.onnx"), None)
    session, pixels = assert_same_predictions("model.onnx", model)
    assert [each.name for each in session.get_inputs()] == [expected_name]
    if expected_name == "frames":
        with pytest.raises(ValueError, match="frames"):
            session.run(None, {"images": pixels})


def test_large_model_uses_external_data_and_both_files_are_owned(examples, trained, monkeypatch):
    monkeypatch.setattr("fslkit.inference.onnx_files._MAX_INLINE_BYTES", 0)
    exporting.export_onnx(fit("new", run=trained), Path("first/model.onnx"), None)
    directory = Path(shutil.move("first", "moved"))
    [old_data] = directory.glob("*.data")
    (user_data := directory / "model.onnx.data").write_text("notes")
    exporting.export_onnx(model := fit(examples, run=trained), path := directory / "model.onnx", None)
    assert_same_predictions(path, model)
    [data] = set(directory.glob("*.data")) - {user_data}
    assert (user_data.read_text(), data.stat().st_size > 10_000) == ("notes", True)
    assert data == old_data or not list(directory.glob(f"*{old_data.name}*"))

    original = data.read_bytes()
    data.write_bytes(b"modified")
    with pytest.raises(fslkit.FslError, match="data was modified"):
        exporting.export_onnx(model, path, None)
    data.write_bytes(original)
    monkeypatch.setattr("fslkit.inference.onnx_files._MAX_INLINE_BYTES", 1 << 30)
    exporting.export_onnx(model, path, None)
    assert list(directory.glob("*.data*")) == [user_data]

    path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(fslkit.FslError, match="onnx was modified"):
        exporting.export_onnx(model, path, None)

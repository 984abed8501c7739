import json

import numpy as np
import pytest
from PIL import Image

import fslkit
from helpers import fit, run


@pytest.mark.parametrize(
    "classifier",
    [
        "{name='nearest', anchors='examples', metric='cosine', shrinkage=0}",
        "{name='nearest', anchors='means', metric='distance', shrinkage=1}",
        None,
    ],
)
def test_onnxruntime_gives_the_same_predictions(examples, tiny, classifier):
    runtime = pytest.importorskip("onnxruntime")
    query_encoder = ["query_encoder=attention_cnn"] * (classifier is None)
    trained = run(tiny, "backbone.channels=3", "augmentation=affine", *query_encoder)
    model = fit(examples, run=trained, overrides=[f"classifier={classifier}"] if classifier else [], out="model")
    path = fslkit.export("model", reject=0.2)
    assert b"site-packages" not in path.read_bytes()
    session = runtime.InferenceSession(path)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    expected = model.predict("new", reject=0.2)
    images = np.stack([np.asarray(Image.open(each.path)) for each in expected])
    probabilities, familiarity = session.run(None, {"images": images})
    labels = np.where(
        familiarity < metadata["unknown_below"], "unknown", np.take(metadata["classes"], probabilities.argmax(axis=1))
    )
    assert labels.tolist() == [each.label for each in expected]
    assert probabilities.max(axis=1) == pytest.approx([each.probability for each in expected], abs=1e-3)
    assert session.run(None, {"images": images[:1]})[0] == pytest.approx(probabilities[:1], abs=1e-4)
    with pytest.raises(fslkit.FslError, match="would be overwritten"):
        fslkit.export("model", tiny)

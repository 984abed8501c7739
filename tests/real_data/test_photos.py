import numpy as np

import fslkit


def test_default_model_classifies_birds(shared_data):
    classes = fslkit.read_classes(fslkit.unpack(shared_data / "cub200-2010.tgz") / "CUB_200_2010" / "images")
    subset = dict(list(classes.items())[::25])
    fslkit.fit({name: paths[:3] for name, paths in subset.items()}, out="birds", progress=False)
    predictions = fslkit.load("birds").predict([paths[3:6] for paths in subset.values()])
    assert np.mean(np.array([prediction.label for prediction in predictions]) == np.repeat(list(subset), 3)) > 0.85

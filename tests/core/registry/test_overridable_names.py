"""A component that was named before a built-in of the same name existed keeps that name."""

import pytest

import fslkit
from fslkit.registry.lookup import Registry
from fslkit_plugins.classifiers import cosine


class Cosine(fslkit.Classifier):
    pass


def test_script_component_takes_an_overridable_name(tiny):
    finished = fslkit.run(tiny, {"classifier": Cosine}, progress=False)
    with fslkit.using(Cosine):
        assert type(fslkit.Run(finished.folder).load_model().classifier) is Cosine
        assert fslkit.plugins().faults == []
        assert Registry.discover().find("classifier", "fslkit:cosine").load() is cosine.Cosine
    with pytest.raises(fslkit.FslError, match="fslkit.using"):
        fslkit.Run(finished.folder).load_model()

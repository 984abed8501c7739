"""Fuzz tests: checking any edit of a recipe returns a recipe or raises `FslError`."""

import datetime
from pathlib import Path

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fslkit
from fslkit.recipe.tables import flatten_table
from fslkit.registry.lookup import Registry
from helpers import CLUSTERING

SLOW_COMPONENTS = ("glyphs", "timm", "torchvision", "resnet12")
NAMES = [each.entry.name for each in Registry.discover().listings if each.entry.name not in SLOW_COMPONENTS]
TABLES = ["extends", "start_from", "evaluate.sampler", "evaluate.classifier", "evaluate.pseudo_labeller", "loss.s3"]
SCALARS = st.one_of(
    st.sampled_from([*NAMES, "none", "all", "", ".", "~", "~nobody", "a\0b", "edited.toml", "x" * 300, "queries"]),
    st.sampled_from([-1, 0, 1, 2, 3, 17, 2**62, 0.5, 1e-300, 1e300, float("nan"), float("inf"), True, False]),
    st.just(datetime.date(2020, 1, 1)),
)
VALUES = st.one_of(
    SCALARS,
    SCALARS,
    st.lists(SCALARS, max_size=2),
    st.dictionaries(st.sampled_from(["name", "ways", *NAMES]), SCALARS, max_size=2),
)
FUZZ_SETTINGS = settings(
    max_examples=250, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


def check_recipe(path):
    try:
        return fslkit.check(path, progress=False).to_toml()
    except fslkit.FslError as error:
        return str(error)


@pytest.fixture
def full_recipe(tiny, toys):
    extras = ["query_encoder=attention_cnn", "augmentation=affine", "train.validate_every=5", *CLUSTERING]
    return fslkit.check(tiny, extras, progress=False)


@FUZZ_SETTINGS
@given(data=st.data())
def test_any_values_resolve_or_raise_fsl_error(full_recipe, data):
    table = full_recipe.to_table()
    keys = st.sampled_from([*flatten_table(table), *table, *TABLES])
    for key, value in data.draw(st.lists(st.tuples(keys, st.none() | VALUES), min_size=1, max_size=2)):
        *parents, last = key.split(".")
        node = table
        for parent in parents:
            node = node[parent] if isinstance(node.get(parent), dict) else {}
        node.pop(last, None) if value is None else node.update({last: value})
    Path("edited.toml").write_text(tomli_w.dumps(table))
    assert check_recipe("edited.toml")


@settings(FUZZ_SETTINGS, max_examples=60)
@given(
    position=st.floats(0, 1),
    deleted_count=st.integers(0, 30),
    inserted=st.binary(max_size=3) | st.sampled_from(b'[ ] " = . {'.split()),
)
def test_any_bytes_resolve_or_raise_fsl_error(full_recipe, position, deleted_count, inserted):
    text = full_recipe.to_toml().encode()
    start = int(position * len(text))
    Path("edited.toml").write_bytes(text[:start] + inserted + text[start + deleted_count :])
    assert check_recipe("edited.toml")

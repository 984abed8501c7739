"""Every shipped recipe and study is valid, and runs for a few steps on made-up data and random weights."""

import math
from pathlib import Path

import pytest
import tomli_w

import fslkit
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry
from fslkit.studies.design import read_design
from helpers import run

SMALLEST = {"inception_v3.tv_in1k": 75, "alexnet": 63}
MOST = {"ways": 4, "shots": 2, "queries": 2, "episodes": 2, "rounds": 2, "validate_every": 2, "unlabelled": 1}
MOST |= {"validation_episodes": 2, "clusters": 4, "k1": 6, "k2": 2, "min_size": 2, "min_samples": 2}


def shrunk(table):
    """The same components and choices, at the smallest sizes that they take."""
    small = {key: shrunk(each) if isinstance(each, dict) else each for key, each in table.items()}
    for key in small.keys() & MOST.keys():
        values = small[key] if isinstance(small[key], list) else [small[key]]
        values = [each if each == "all" else min(each, MOST[key]) for each in values]
        small[key] = values if isinstance(small[key], list) else values[0]
    if "dataset" in small:
        common = {key: small["dataset"][key] for key in ("train_on_validation", "test_seen")}
        small["dataset"] = {"name": "tints", "classes": [8, 4, 4], "each": 6, **common}
        if "backbone" not in small:
            small["dataset"] = {"name": "blobs", **common}
    if "backbone" in small:
        small["backbone"]["size"] = SMALLEST.get(small["backbone"].get("model"), 28)
    changes = {"pretrained": False, "epochs": "none"}
    if "rho" in small:
        changes |= {"rho": "none", "pairs_per_point": 2}
    return small | {key: changes[key] for key in changes if key in small}


def with_data(table, reader):
    return reader.override(table, {"dataset.root": "."}) if table["dataset"]["name"] != "glyphs" else table


def runs(recipe):
    Path("small.toml").write_text(tomli_w.dumps(shrunk(recipe.to_table())))
    results = run("small.toml", "precision=float32").results
    return bool(results) and all(math.isfinite(each.accuracy) for each in results)


@pytest.mark.parametrize("name", [each.name for each in fslkit.recipes()])
def test_a_shipped_recipe_runs(name, toys):
    reader = TableReader(toys)
    assert runs(resolve_recipe(with_data(reader.read(reader.find(name)), reader), toys))


@pytest.mark.parametrize("name", [each.name for each in fslkit.recipes(studies=True)])
def test_the_arms_of_a_shipped_study_are_valid_and_all_differ_and_the_last_runs(name, toys):
    reader = TableReader(toys)
    design = read_design(name, (), (), {}, reader)
    recipes = [resolve_recipe(with_data(design.build_table(arm, reader), reader), toys) for arm in design.arms]
    assert len({each.to_toml() for each in recipes}) == len(design.arms) > 1
    assert design.settings.baseline in (None, *design.arms)
    assert runs(recipes[-1])


def test_each_opens_with_its_command():
    registry = Registry.discover()
    for verb, files in (("run", registry.index_recipes()), ("ablate", registry.index_studies())):
        for name, path in files.items():
            assert path.read_text().splitlines()[1].split()[1:4] == ["fsl", verb, name]

"""An explicit option is applied or refused, and ordinary values are read."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

import fslkit
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.tables import TableReader, flatten_table, refuse_other_keys
from fslkit.registry.lookup import Registry
from fslkit_plugins.classifiers.knn import Knn
from fslkit_plugins.losses.nca import Nca


class Tagged(fslkit.Classifier):
    tags: tuple[str, ...] = fslkit.option(("a",), "Text values.")
    rates: tuple[float, ...] = fslkit.option((1.0,), "Numeric values.")


def resolve_settings(overrides, recipe="quickstart"):
    """The resolved recipe's values by dotted key."""
    with fslkit.using(Tagged):
        registry = Registry.discover()
    reader = TableReader(registry)
    return flatten_table(
        resolve_recipe(reader.override(reader.read(reader.find(recipe)), overrides), registry).to_table()
    )


@pytest.fixture(autouse=True)
def _write_start_recipe(_change_to_temporary_directory):
    Path("start.toml").write_text("[loss.softmax]\n[train]\nepisodes = 3")
    Path("finished_run").mkdir()


@pytest.mark.parametrize(
    ("selections", "key", "value"),
    [
        (["classifier=knn"], "classifier.k", 3),
        (["classifier.name=knn"], "classifier.k", 3),
        (["sampler=clusters"], "sampler.ways", 7),
        (["backbone=resnet12"], "backbone.size", 32),
        (["dataset=folder"], "dataset.root", "/photos"),
        (["pseudo_labeller=kmeans"], "pseudo_labeller.clusters", 9),
        (["query_encoder=attention_cnn"], "query_encoder.filters", 2),
        (["evaluate.classifier=knn"], "evaluate.classifier.k", 3),
        (["evaluate.sampler=semi_supervised"], "evaluate.sampler.unlabelled", 3),
        (["loss=softmax,nca"], "loss.nca.weight", 0.5),
        (["augmentation=noise,flip"], "augmentation.flip.probability", 0.25),
        (["start_from=start.toml"], "start_from.train.episodes", 5),
        (["start_from=start.toml"], "start_from.loss.nca.weight", 0.5),
        (["start_from=start.toml", "start_from.classifier=knn"], "start_from.classifier.k", 3),
        (["start_from=start.toml", "start_from.evaluate.classifier=knn"], "start_from.evaluate.classifier.k", 3),
    ],
)
def test_option_applies_in_any_order(selections, key, value):
    first, *others = (resolve_settings(order) for order in permutations([*selections, f"{key}={value}"]))
    assert first[key] == value
    assert all(list(each.items()) == list(first.items()) for each in others)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["classifier.length=3", "classifier=knn"], "classifier.length: unknown key"),
        (["loss.s3.weight=1", "loss=nca"], "loss.s3.weight: has no effect.*removes loss.s3"),
        (["loss.s3.weight=1", "loss.s3=none"], "loss.s3.weight: has no effect"),
        (["loss.s3.weight=1", "loss=none"], "loss.s3.weight: has no effect"),
        (["query_encoder.filters=2", "query_encoder.name=none"], "query_encoder.filters: has no effect"),
        (["start_from.train.episodes=5", "start_from=none"], "start_from.train.episodes: has no effect"),
        (["start_from.train.episodes=5", "start_from=finished_run"], "finished run"),
        (["start_from=finished_run", "start_from.train.episodes=5"], "finished run"),
        (["augmentation=affine,flip,affine"], "'affine' is listed twice"),
        ({"loss": [Nca(weight=1), Nca(weight=2)]}, "'nca' is listed twice"),
        ([("seed", 1)], "is not KEY=VALUE"),
    ],
)
def test_inapplicable_option_is_refused(overrides, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        resolve_settings(overrides)


def test_last_value_of_a_key_wins():
    assert resolve_settings(["classifier.k=3", "classifier=knn", "classifier.k=5"])["classifier.k"] == 5
    assert resolve_settings(["classifier.k=3", 'classifier={k=5, name="knn"}'])["classifier.k"] == 5
    assert resolve_settings(['classifier={k=5, name="knn"}', "classifier=prototype"])["classifier.name"] == "prototype"


def test_instance_overrides_only_its_changed_options():
    assert resolve_settings({"classifier.k": 3, "classifier": Knn})["classifier.k"] == 3
    assert resolve_settings({"classifier.k": 3, "classifier": Knn()})["classifier.k"] == 3
    assert resolve_settings({"classifier.k": 3, "classifier": Knn(k=np.int64(7))})["classifier.k"] == 7
    assert resolve_settings({"loss.nca.weight": 3, "loss": ("softmax", Nca())})["loss.nca.weight"] == 3
    assert resolve_settings({"loss.nca.weight": 3, "loss.any": Nca(weight=2)})["loss.nca.weight"] == 2


def test_naming_the_current_component_keeps_file_options():
    Path("knn.toml").write_text(
        'extends = "quickstart"\nclassifier = {name = "knn", k = 3}\nevaluate.classifier.k = 7\nloss.s3.weight = 2'
    )
    overrides = ["evaluate.classifier=knn", "loss=fslkit:s3"]
    settings = resolve_settings(overrides, "knn.toml")
    assert (settings["evaluate.classifier.k"], settings["loss.fslkit:s3.weight"]) == (7, 2)
    assert resolve_settings(["classifier=fslkit:knn"], "knn.toml")["classifier.k"] == 3


def test_iterator_of_overrides_is_refused_where_it_would_be_read_twice():
    with pytest.raises(fslkit.FslError, match="not an iterator"):
        refuse_other_keys(iter(["precision=float32"]), ["precision"], "")


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("evaluate.ways", "5,all", [5, "all"]),
        ("evaluate.ways", "[all, 5]", ["all", 5]),
        ("evaluate.ways", '"all",5', ["all", 5]),
        ("evaluate.ways", "all", ["all"]),
        ("train.epochs", "None", "none"),
        ("classifier.rates", ".5,1e-3,2", [0.5, 0.001, 2.0]),
        ("classifier.tags", "a,2024,true", ["a", "2024", "true"]),
        ("classifier.tags", "'a,b'", ["a,b"]),
    ],
)
def test_command_line_lists(key, text, expected):
    assert resolve_settings(["classifier=tagged", f"{key}={text}"])[key] == expected


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("seed", np.int64(3), 3),
        ("seed", np.uint8(3), 3),
        ("seed", np.array(3), 3),
        ("seed", torch.tensor(3), 3),
        ("train.learning_rate", np.float32(0.1), 0.1),
        ("train.learning_rate", np.float16(0.1), 0.1),
        ("train.learning_rate", torch.tensor(0.1, requires_grad=True), 0.1),
        ("train.learning_rate", torch.tensor(0.5, dtype=torch.bfloat16), 0.5),
        ("evaluate.before", np.True_, True),
        ("train.optimiser", np.str_("sgd"), "sgd"),
        ("evaluate.shots", np.arange(1, 4), [1, 2, 3]),
        ("evaluate.shots", range(1, 4), [1, 2, 3]),
        ("evaluate.shots", torch.tensor([1, 5]), [1, 5]),
        ("evaluate.ways", [np.int32(5), np.str_("all")], [5, "all"]),
    ],
)
def test_array_values_become_builtins(key, value, expected):
    assert repr(resolve_settings({key: value})[key]) == repr(expected)


def test_array_of_names_selects_components():
    assert resolve_settings({"loss": np.array(["nca", "s3"])}) == resolve_settings(["loss=nca,s3"])


@pytest.mark.parametrize("value", [np.float32(2.5), np.True_, np.array([1, 2]), np.complex64(1)])
def test_array_values_stay_strict(value):
    with pytest.raises(fslkit.FslError, match="seed: expected a whole number"):
        resolve_settings({"seed": value})


@pytest.mark.parametrize("path", [r"C:\Users\me", r"D:\data", r"C:\new\table", r"\\nas\photos", "C:\\\\data\\"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_windows_path_in_double_quotes_names_cause_and_fix(path, ending):
    Path("windows.toml").write_text(f'[dataset]\nname = "folder"\nroot = "{path}"{ending}')
    with pytest.raises(fslkit.FslError, match="backslash.*single quotes"):
        resolve_settings([], "windows.toml")
    with pytest.raises(fslkit.FslError, match="backslash.*single quotes"):
        resolve_settings(["dataset=folder", f'dataset.root="{path}"'])


def test_existing_path_with_control_character_is_accepted():
    Path("a\tb").mkdir()
    assert resolve_settings({"dataset": "folder", "dataset.root": "a\tb"})["dataset.root"].endswith("a\tb")

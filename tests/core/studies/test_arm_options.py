"""Each option of a study applies to the arms that accept it, in any order."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

import fslkit
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.tables import TableReader, flatten_table
from fslkit.registry.lookup import Registry
from fslkit.studies.design import read_design
from fslkit_plugins.classifiers.knn import Knn


def get_arm_values(key, vary=(), overrides=(), source="quickstart", **settings):
    """Return the value of `key` in each arm, keyed by the arm's labels in alphabetical order."""
    reader = TableReader(Registry.discover())
    design = read_design(source, vary, overrides, settings, reader)
    recipes = {name: resolve_recipe(design.build_table(name, reader), reader.registry) for name in design.arms}
    return {
        ", ".join(sorted(name.split(", "))): flatten_table(recipe.to_table()).get(key)
        for name, recipe in recipes.items()
    }


def write_study(text):
    Path("study.toml").write_text(f'recipe = "quickstart"\n{text}')
    return "study.toml"


@pytest.mark.parametrize("slot", ["classifier", "evaluate.classifier", "start_from.classifier"])
def test_varied_option_applies_to_arms_whose_component_has_it(slot):
    for vary in permutations([f"{slot}.k=1,15", f"{slot}=knn,logistic"]):
        assert get_arm_values(f"{slot}.k", vary) == {
            f"{slot}.k=1, {slot}=knn": 1,
            f"{slot}.k=15, {slot}=knn": 15,
            f"{slot}=logistic": None,
        }


def test_scoring_option_follows_trained_classifier():
    values = get_arm_values("evaluate.classifier.k", ["evaluate.classifier.k=2,3", "classifier=knn,logistic"])
    assert list(values.values()) == [2, None, 3]


def test_shared_option_applies_to_arms_whose_component_has_it():
    expected = {"classifier=knn": 3, "classifier=logistic": None}
    assert get_arm_values("classifier.k", ["classifier=knn,logistic"], ["classifier.k=3"]) == expected
    assert get_arm_values("classifier.k", {"classifier": [Knn, "logistic"]}, {"classifier.k": 3}) == expected
    source = write_study('[set]\nclassifier.k = 3\n[vary]\nclassifier = ["knn", "logistic"]')
    assert get_arm_values("classifier.k", source=source) == expected


def test_shared_option_is_excluded_from_arm_without_the_part():
    vary, overrides = ["query_encoder=none,attention_cnn"], ["evaluate.query_encoder.filters=2"]
    assert list(get_arm_values("evaluate.query_encoder.filters", vary, overrides).values()) == [None, 2]


def test_shared_option_given_with_a_name_applies_to_other_components():
    source = write_study('[set.backbone]\nname = "conv4"\nsize = 40\ninvert = true\n[vary]\nbackbone = ["resnet12"]')
    assert get_arm_values("backbone.size", source=source) == {"backbone=resnet12": 40}


def test_named_arms_combine_with_shared_and_varied_options():
    source = write_study('[set]\nclassifier.k = 3\n[arms.a]\nclassifier = "knn"\n[arms.b]')
    assert get_arm_values("classifier.k", source=source) == {"a": 3, "b": None}
    assert get_arm_values("classifier.k", ["classifier.k=5"], source=source) == {"a, classifier.k=5": 5, "b": None}
    source = write_study("[arms.a]\nclassifier.k = 2\n[arms.b]\nclassifier.k = 4")
    assert list(get_arm_values("classifier.k", ["classifier=knn"], source=source).values()) == [2, 4]


def test_loss_options_combine_with_lists_in_any_order():
    assert get_arm_values("loss.nca.weight", ["loss=[softmax,nca],s3"], ["loss.nca.weight=2"]) == {
        "loss=[softmax,nca]": 2,
        "loss=s3": None,
    }
    for vary in permutations(["loss.nca.weight=2,3", "loss=[softmax,nca],s3,none"]):
        assert get_arm_values("loss.nca.weight", vary) == {
            **{f"loss.nca.weight={n}, loss={names}": n for n in (2, 3) for names in ("[softmax,nca]", "s3")},
            "loss=none": None,
        }


@pytest.mark.parametrize(
    ("selection", "key"),
    [
        ("loss.s3=none,{}", "loss.s3.weight"),
        ("query_encoder.name=none,attention_cnn", "query_encoder.filters"),
        ("start_from=none,quickstart", "start_from.train.episodes"),
        ("start_from=.,quickstart", "start_from.train.episodes"),
    ],
)
def test_option_is_not_varied_in_arm_that_removes_its_part(selection, key):
    for vary in permutations([selection, f"{key}=2,3"]):
        assert sorted(get_arm_values(key, vary).values(), key=str) == [2, 3, None]
    assert list(get_arm_values(key, [selection], [f"{key}=2"]).values()) == [None, 2]


@pytest.mark.parametrize(
    ("vary", "overrides", "settings", "expected"),
    [
        (["classifier.k=1,15", "classifier=logistic"], [], {}, "classifier.k: unknown key"),
        (["classifier=knn,logistic"], ["classifier.kk=3"], {}, "classifier.kk: unknown key"),
        (["classifier.k=1,15", "classifier=knn"], [], {"design": "one_at_a_time"}, "classifier.k: unknown key"),
        (["loss=softmax,s3"], ["loss.nca.weight=2"], {}, "loss.nca.weight: has no effect"),
        (["loss.s3.weight=1,2", "loss.s3=none"], [], {}, "loss.s3.weight: has no effect"),
        (["train.refit=true,false"], [], {"pick": True}, "--pick sets it to false"),
    ],
)
def test_option_that_applies_to_no_arm_is_refused(vary, overrides, settings, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        get_arm_values("seed", vary, overrides, **settings)


@pytest.mark.parametrize("name", ["power_0.5", "resnet18.a1_in1k", "v1.2.3"])
def test_unquoted_dot_in_arm_name_names_cause_and_fix(name):
    with pytest.raises(fslkit.FslError, match=rf'dot.*\[arms\."{name}"\]'):
        get_arm_values("seed", source=write_study(f"[arms.{name}]\nclassifier.power = 0.5"))
    source = write_study(f'[arms."{name}"]\nclassifier.power = 0.5')
    assert get_arm_values("classifier.power", source=source) == {name: 0.5}


@pytest.mark.parametrize(
    "values",
    [
        np.logspace(-2, -1, 2),
        np.array([0.01, 0.1], np.float32),
        [np.float32(0.01), torch.tensor(0.1)],
        torch.tensor([0.01, 0.1]),
        {"low": 0.01, "high": 0.1}.values(),
    ],
)
def test_array_axes_are_stored_and_labelled_as_decimals(values):
    assert get_arm_values("train.learning_rate", {"train.learning_rate": values}, seeds=np.int64(2)) == {
        "train.learning_rate=0.01": 0.01,
        "train.learning_rate=0.1": 0.1,
    }


def test_arms_score_with_their_own_option(tiny, no_pages):
    overrides = ["loss=none", "backbone.frozen=true", "evaluate.shots=5"]
    vary = {"classifier.k": np.array([1, 7]), "classifier": ["knn"]}
    study = fslkit.ablate(tiny, vary, overrides, seeds=1, progress=False, device="cpu")
    assert study.summary.failures == {}
    for arm, k in zip(study.summary.arms, (1, 7), strict=True):
        run = fslkit.run(tiny, [*overrides, "classifier=knn", f"classifier.k={k}"], progress=False, device="cpu")
        assert arm.results[0].accuracy == pytest.approx(run.results[0].accuracy)
    assert study.summary.arms[0].results[0].accuracy != study.summary.arms[1].results[0].accuracy

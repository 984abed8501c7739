from pathlib import Path

import pytest

import fslkit
from helpers import ablate


def resolve_arms(source, *vary, **settings):
    return fslkit.check_study(source, vary, progress=False, **settings)


def get_error_message(source, *vary, **settings):
    with pytest.raises(fslkit.FslError) as error_info:
        ablate(source, *vary, out="study", **settings)
    assert not Path("study").exists()
    return str(error_info.value)


def test_grid_has_every_combination(tiny):
    recipes = resolve_arms(tiny, "query_encoder=none,attention_cnn", "loss.s3.weight = 0, 5e-3")
    assert list(recipes)[1] == "query_encoder=none, loss.s3.weight=5e-3"
    settings = [(bool(recipe.query_encoder), recipe.loss[1].options["weight"]) for recipe in recipes.values()]
    assert settings == [(False, 0), (False, 0.005), (True, 0), (True, 0.005)]


def test_one_at_a_time_includes_base_recipe_once(tiny):
    recipes = resolve_arms(
        tiny, "sampler.ways=3,4", "loss=[softmax,s3],nca,{nca={weight=2},s3={}}", design="one_at_a_time"
    )
    assert list(recipes)[:4] == ["base", "sampler.ways=3", "loss=[softmax,s3]", "loss=nca"]
    assert [len(recipe.loss) for recipe in recipes.values()] == [1, 1, 2, 1, 3]


def test_study_file_combines_named_arms_with_variations(tiny, tmp_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / "nested" / "study.toml").write_text(
        'recipe = "../tiny.toml"\n[set]\ntrain.episodes = 5\n"sampler.ways" = 3\n'
        '[vary]\nclassifier.length = [2, "none"]\n'
        '[arms.plain]\n[arms."with NCA"]\nloss = ["nca"]\ntrain.episodes = 7\n',
        encoding="utf-8-sig",
    )
    recipes = resolve_arms("nested/study.toml", overrides=["train.episodes=6"])
    assert list(recipes)[1:3] == ["plain, classifier.length=none", "with NCA, classifier.length=2"]
    assert [(recipe.train.episodes, recipe.sampler.options["ways"]) for recipe in recipes.values()][1:3] == [
        (6, 3),
        (7, 3),
    ]


def test_varied_option_does_not_restore_removed_part(tiny):
    recipes = resolve_arms(tiny, "loss.s3=none,{}", "loss.s3.weight=1,2")
    assert {name: len(recipe.loss) for name, recipe in recipes.items()} == {
        "loss.s3=none": 1,
        "loss.s3={}, loss.s3.weight=1": 2,
        "loss.s3={}, loss.s3.weight=2": 2,
    }


def test_python_values_can_be_varied(tiny):
    recipes = fslkit.check_study(
        tiny, {"query_encoder": [None, {"name": "attention_cnn", "filters": 2}]}, progress=False
    )
    assert list(recipes) == ["query_encoder=none", "query_encoder={name=attention_cnn, filters=2}"]


@pytest.mark.parametrize(
    ("vary", "settings", "expected"),
    [
        (["loss=softmax,sofmax,nac"], {}, ["arm 'loss=sofmax'", "arm 'loss=nac'", "Did you mean 'nca'?"]),
        (["sampler.ways=4,400"], {}, ["arm 'sampler.ways=400'", "Lower ways"]),
        (
            ["evaluate.query_encoder=none,attention_cnn"],
            {},
            ["arm 'evaluate.query_encoder=attention_cnn'", "no weights"],
        ),
        (["evaluate.shots=1,2"], {}, ["'evaluate.shots=2'", "test episodes"]),
        (["dataset.seed=0,1"], {}, ["test episodes"]),
        (["seed=1,2"], {}, ["--seeds"]),
        (["sampler.ways"], {}, ["is not KEY=A,B"]),
        ([], {}, ["nothing to compare"]),
        (["sampler.ways=3,4"], {"baseline": "sampler.way=4"}, ["Did you mean 'sampler.ways=4'?"]),
        (["sampler.ways=3,4"], {"seeds": 0}, ["at least 1"]),
        (["sampler.ways=3,4"], {"jobs": 0}, ["at least 1"]),
        (["sampler.ways=3,4"], {"gpus": 0.5}, ["--ray"]),
        ([f"key{index}=1,2" for index in range(40)], {}, ["the limit is 1,000"]),
    ],
)
def test_every_arm_is_validated_before_execution(tiny, vary, settings, expected):
    message = get_error_message(tiny, *vary, **settings)
    assert [phrase for phrase in expected if phrase not in message] == [], message


def test_error_shared_by_all_arms_is_reported_once(tiny):
    assert (
        get_error_message(tiny, "sampler.ways=2,3,4", overrides=["dataset.root=missing_root"]).count("missing_root")
        == 1
    )


def test_misspelt_study_key_is_refused(tmp_path):
    (tmp_path / "mine.toml").write_text('recipe = "quickstart"\nseed = 3\n[vary]\nsampler.ways = 5\n')
    message = get_error_message("mine.toml")
    assert "Did you mean 'seeds'?" in message
    assert "vary.sampler.ways: expected a list" in message

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fslkit
from fslkit.recipe.resolver import resolve_recipe
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry

REGISTRY = Registry.discover()


def read_recipe(recipe, *overrides):
    reader = TableReader(REGISTRY)
    return resolve_recipe(reader.override(reader.read(reader.find(str(recipe))), overrides), REGISTRY)


def write_file(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    return path


def test_extends_inherits_edits_and_removes():
    text = 'extends = "cdfs_omniglot"\nquery_encoder = "none"\nloss.s3 = "none"\n[sampler]\nways = 7'
    child, parent = read_recipe(write_file("child.toml", text)), read_recipe("cdfs_omniglot")
    assert child.sampler.options == {**parent.sampler.options, "ways": 7}
    assert child.query_encoder is None
    assert [each.name for each in child.loss] == ["softmax"]


def test_swapping_a_component_drops_its_options_and_naming_it_keeps_them():
    assert read_recipe("quickstart", "sampler=clusters").sampler.options["ways"] == 5
    assert read_recipe("quickstart", "sampler=episodes").sampler.options["ways"] == 20


def test_naming_losses_replaces_them_all():
    assert [each.name for each in read_recipe("quickstart", "loss=triplet").loss] == ["triplet"]
    assert [each.name for each in read_recipe("quickstart", "loss=triplet,nca").loss] == ["triplet", "nca"]
    assert [each.name for each in read_recipe("quickstart", "loss.s3=none").loss] == ["softmax"]
    assert [each.name for each in read_recipe("quickstart", "loss.s3=none", "loss=s3,nca").loss] == ["s3", "nca"]


@pytest.mark.parametrize(
    ("text", "value"), [("1e-3", 0.001), ("1", 1.0), (".5", 0.5), (" 0.25 ", 0.25), ("1E-2", 0.01)]
)
def test_command_line_number_formats(text, value):
    assert read_recipe("quickstart", f"train.learning_rate={text}").train.learning_rate == value


@pytest.mark.parametrize("text", ["5,20", "[5, 20]"])
def test_command_line_list_formats(text):
    assert read_recipe("quickstart", f"evaluate.ways={text}").evaluate.ways == (5, 20)


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    write_file("deep/base.toml", '[dataset]\nname = "folder"\nroot = "photos"')
    child = write_file("child.toml", 'extends = "deep/base.toml"')
    assert read_recipe(child).dataset.options["root"] == tmp_path / "deep" / "photos"
    assert read_recipe(child, "dataset.root=2024").dataset.options["root"] == tmp_path / "2024"
    assert read_recipe(child, "dataset.root=~/x").dataset.options["root"] == (Path.home() / "x").resolve()


def test_a_bom_and_crlf_change_nothing():
    text = REGISTRY.index_recipes()["quickstart"].read_text()
    Path("saved.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_recipe("saved.toml") == read_recipe("quickstart")


def test_start_from_inherits_the_overridden_seed_dataset_and_backbone():
    write_file("start.toml", "[loss.softmax]\n[train]\nepisodes = 3")
    main = write_file("main.toml", 'extends = "quickstart"\nstart_from = "start.toml"')
    start = read_recipe(main, "seed=4", "backbone.filters=9", "start_from.train.episodes=5").start_from
    assert (start.seed, start.backbone.options["filters"], start.train.episodes) == (4, 9, 5)
    assert start.dataset.name == "glyphs"
    edited = read_recipe(main, "backbone.frozen=true", "start_from.backbone.frozen=false").start_from.backbone.options
    assert (edited["frozen"], edited["filters"]) == (False, 32)


@pytest.mark.parametrize("key", ["extends", "start_from"])
def test_cycle_is_reported(key):
    write_file("b.toml", 'extends = "a.toml"')
    with pytest.raises(fslkit.FslError, match="a.toml -> b.toml -> a.toml"):
        read_recipe(write_file("a.toml", f'{key} = "b.toml"'))


def test_all_errors_are_reported_together_with_location_and_hint():
    text = 'extends = "quickstart"\n[sampler]\nwayz = 5\nshots = 2.7\n[backbone]\ninvert = "false"\n[loss.softmx]'
    with pytest.raises(fslkit.FslError) as caught:
        read_recipe(write_file("bad.toml", text), "train.learning_rate=-1")
    for expected in (
        "sampler.wayz: unknown key. Did you mean 'ways'?",
        "sampler.shots: expected a whole number, not 2.7",
        "backbone.invert: expected true or false, not 'false'",
        "loss.softmx: no installed loss is called 'softmx'. Did you mean 'softmax'?",
        "train.learning_rate: must be above 0",
    ):
        assert expected in str(caught.value)


@pytest.mark.parametrize("name", REGISTRY.index_recipes())
def test_each_shipped_recipe_resolves_and_its_printed_form_resolves_to_the_same(name):
    recipe = read_recipe(
        name,
        *(
            ["dataset.root=somewhere"]
            if "dataset.root=" in REGISTRY.index_recipes()[name].read_text().splitlines()[1]
            else []
        ),
    )
    assert read_recipe(write_file("elsewhere/again.toml", recipe.to_toml())) == recipe


WORDS = [
    *("seed", "start_from", "extends", "dataset", "backbone", "sampler", "classifier", "query_encoder", "loss"),
    *("augmentation", "train", "evaluate", "pseudo_labeller", "name", "ways", "weight", "s3", "root", "size", ""),
    *("adapter", "metric", "top_k", "lr_multipliers", "image_size_schedule"),
]
VALUES = [
    *("none", "0", "-1", "2.5", "1e999", "nan", "true", "[]", "[1, 2]", "[[1]]", "{}", "{name = 3}", '"x"', "{", "all"),
    *("dbscan", "timm", "folder", "quickstart", "softmax", "a,b", "2020-01-01", "~nobody/x", '"\\u0000"', "x" * 300),
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.lists(st.sampled_from(WORDS), min_size=1, max_size=3), st.sampled_from(VALUES)), max_size=3)
)
def test_any_override_resolves_or_raises_fsl_error(edits):
    try:
        outcome = read_recipe("quickstart", *(f"{'.'.join(key)}={value}" for key, value in edits)).to_toml()
    except fslkit.FslError as error:
        outcome = str(error)
    assert outcome

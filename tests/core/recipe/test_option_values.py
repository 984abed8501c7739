"""Options whose values are components, lists of components, mappings, and lists of pairs."""

import tomllib
from itertools import permutations
from pathlib import Path

import jsonschema
import pytest

import fslkit
from fslkit import option
from fslkit.recipe.resolver import deserialise_recipe, resolve_recipe
from fslkit.recipe.tables import TableReader, flatten_table
from fslkit.registry.lookup import Registry
from fslkit.studies.design import read_design
from fslkit_plugins.classifiers.knn import Knn
from fslkit_plugins.losses.nca import Nca


class Committee(fslkit.Classifier):
    chair: fslkit.Classifier | None = option({"name": "knn", "k": 2}, "One component.")
    members: tuple[fslkit.Classifier, ...] = option((), "A list of components.")
    rates: dict[str, float] = option({}, "A mapping.", at_least=0)
    stages: tuple[tuple[float, int], ...] = option((), "A list of pairs.", at_least=0)
    teacher: fslkit.Run | None = option(None, "A run.")


class Scaled(fslkit.Loss):
    loss: fslkit.Loss = option(doc="A required component.")

    def forward(self, step):
        return self.loss(step)


@pytest.fixture(scope="module")
def registry():
    with fslkit.using(Committee, Scaled):
        return Registry.discover()


@pytest.fixture(autouse=True)
def _write_recipe(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "quickstart"\nclassifier = "committee"')


def resolve(registry, overrides=(), path="base.toml"):
    """Also asserts that the recipe round-trips through TOML."""
    reader = TableReader(registry)
    recipe = resolve_recipe(reader.override(reader.read(Path(path).resolve()), overrides), registry)
    assert deserialise_recipe(tomllib.loads(recipe.to_toml()), registry) == recipe
    return recipe


def describe_members(classifier):
    return [(type(member).__name__, getattr(member, "k", None)) for member in classifier.members]


def test_defaults_are_resolved_and_instances_are_new(registry):
    choice = resolve(registry).classifier
    first, second = choice.create(), choice.create()
    assert (type(first.chair), first.chair.k, first.members, first.rates, first.stages) == (Knn, 2, (), {}, ())
    assert first.chair is not second.chair
    assert first.rates is not second.rates


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        (["classifier.chair.k=7"], "classifier.chair.k", 7),
        (["classifier.chair=none"], "classifier.chair", "none"),
        (["classifier.chair=prototype", "classifier.chair.length=3"], "classifier.chair.length", 3),
        (["classifier.chair.name=prototype", "classifier.chair.length=3"], "classifier.chair.length", 3),
        (['classifier.chair={name="committee", chair={k=4}}'], "classifier.chair.chair.k", 4),
        (["classifier.chair=committee", "classifier.chair.chair.k=4"], "classifier.chair.chair.k", 4),
        (["loss=scaled", "loss.scaled.loss=nca", "loss.scaled.loss.weight=2"], "loss.scaled.loss.weight", 2),
        (["classifier.chair.k=7", "evaluate.classifier.rates.a=1"], "evaluate.classifier.chair.k", 7),
    ],
)
def test_nested_option_applies_in_any_order(registry, overrides, key, expected):
    for order in permutations(overrides):
        assert flatten_table(resolve(registry, order).to_table())[key] == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["classifier.members=[]"], []),
        (['classifier.members={name="knn", k=3}'], [("Knn", 3)]),
        (['classifier.members={name="knn", k=3},{name="knn", k=4}'], [("Knn", 3), ("Knn", 4)]),
        (['classifier.members=[committee,{name="knn", k=3}]'], [("Committee", None), ("Knn", 3)]),
        (["classifier.members=committee,knn", "classifier.members.knn.k=9"], [("Committee", None), ("Knn", 9)]),
        (["classifier.members=knn,knn", "classifier.members.0=none", "classifier.members.1.k=9"], [("Knn", 9)]),
    ],
)
def test_list_of_components_in_any_order(registry, overrides, expected):
    for order in permutations(overrides):
        assert describe_members(resolve(registry, order).classifier.create()) == expected


def test_file_options_are_kept_only_for_the_same_component(registry):
    Path("child.toml").write_text(
        'extends = "base.toml"\n[classifier]\nchair.k = 5\nmembers = [{name = "knn", k = 6}]\nrates = {a = 1, b = 2}'
    )
    overrides = ["classifier.chair=knn", "classifier.members=committee,knn", "classifier.rates.a=none"]
    classifier = resolve(registry, overrides, "child.toml").classifier.create()
    assert (classifier.chair.k, classifier.rates) == (5, {"b": 2})
    assert describe_members(classifier) == [("Committee", None), ("Knn", 6)]
    recipe = resolve(registry, ["classifier.chair=prototype", "evaluate.classifier.rates.a=none"], "child.toml")
    assert recipe.classifier.options["chair"].name == "prototype"
    assert recipe.as_scored().classifier.options["rates"] == {"b": 2}
    assert resolve(registry, ["classifier.rates={}"], "child.toml").classifier.options["rates"] == {}


def test_last_value_of_a_nested_option_wins(registry):
    for overrides in (
        {"classifier.chair.k": 3, "classifier.chair": {"k": 4}},
        {"classifier.chair.k": 3, "classifier.chair": Knn(k=4)},
    ):
        assert resolve(registry, overrides).classifier.create().chair.k == 4


def test_script_components_are_adopted_and_identify_their_owner():
    class Unlisted(fslkit.Classifier):
        pass

    registry = Registry.discover()
    recipe = resolve(registry, {"classifier": Committee(chair=Knn(k=8), members=(Unlisted(), Knn(k=3)))})
    assert describe_members(recipe.classifier.create()) == [("Unlisted", None), ("Knn", 3)]
    assert [choice.name for choice in recipe.classifier.list_nested()] == ["knn", "unlisted", "knn"]
    code_digest = recipe.classifier.options["members"][0].code_digest
    assert code_digest in recipe.list_code_digests()
    assert code_digest in recipe.classifier.identity


def test_mapping_keys_may_be_dotted_or_named_like_slots(registry):
    expected = {"backbone": 0.1, "backbone.blocks.0": 0.5, "loss": 2}
    overrides = [f"classifier.rates.{key}={value}" for key, value in expected.items()]
    for order in permutations(overrides):
        assert resolve(registry, order).classifier.options["rates"] == expected
    inline = 'classifier.rates={backbone=0.1, "backbone.blocks.0"=0.5, loss=2}'
    assert resolve(registry, [inline]).classifier.options["rates"] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[0,64],[0.5,84]]", ((0, 64), (0.5, 84))),
        ("[0,64],[.5,84]", ((0, 64), (0.5, 84))),
        ("[0.5,84]", ((0.5, 84),)),
        ("[]", ()),
        ("none", ()),
    ],
)
def test_list_of_pairs(registry, text, expected):
    assert resolve(registry, [f"classifier.stages={text}"]).classifier.options["stages"] == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["classifier.chair=knm"], "classifier.chair: no installed classifier.*Did you mean 'knn'"),
        (["classifier.chair.k=0"], "classifier.chair.k: must be at least 1"),
        (["classifier.chair.depth=1"], "classifier.chair.depth: unknown key"),
        (["classifier.chair.k=3", "classifier.chair=none"], "classifier.chair.k: has no effect"),
        (["classifier.members=knn,knn", "classifier.members.knn.k=1"], r"matches 2 members.*1 \(knn\)"),
        (["classifier.members.0.k=1"], "Set the list itself first"),
        ({"classifier.chair": 3}, "expected the name or table of one classifier"),
        ({"classifier.chair": Nca()}, "'nca' is a loss"),
        (["loss=scaled"], "loss.scaled.loss: is required"),
        (["loss.scaled.loss=none"], "loss.scaled.loss: needs a name"),
        (["classifier.rates.a=fast"], "the entry 'a': expected a number"),
        (["classifier.rates.a=-1"], "must be at least 0"),
        (["classifier.rates=3"], "expected a table of names"),
        (["classifier.stages=[[0.5,-1]]"], "must be at least 0"),
        (["classifier.stages=[[0.5]]"], r"expected a list, each \[a number, a whole number\]"),
        (["evaluate.ways=[]"], "evaluate.ways: expected a list"),
    ],
)
def test_invalid_value_is_refused(registry, overrides, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        resolve(registry, overrides)


def test_unsupported_declaration_is_refused():
    class Ambiguous(fslkit.Classifier):
        part: fslkit.Classifier | int = option(1, "")

    class Shared(fslkit.Classifier):
        part: fslkit.Classifier = option(Knn(), "")

    for component_class, expected in ((Ambiguous, "Annotate it with one"), (Shared, "Write it as in a recipe")):
        with pytest.raises(fslkit.FslError, match=expected):
            resolve(Registry.discover(), {"classifier": component_class})


@pytest.mark.parametrize("key", ["classifier.chair", "classifier.members"])
def test_study_applies_a_nested_option_to_the_arms_that_have_it(registry, key):
    option_key, reader = f"{key}{'.0' * key.endswith('members')}.k", TableReader(registry)
    for vary, overrides in (([f"{option_key}=9"], []), ([], [f"{option_key}=9"])):
        design = read_design("base.toml", [*vary, f"{key}=knn,prototype"], overrides, {}, reader)
        recipes = [resolve_recipe(design.build_table(arm, reader), registry) for arm in design.arms]
        nested = [
            next(each for each in recipe.list_choices()[::-1] if each.location.startswith(key)) for recipe in recipes
        ]
        assert [(choice.name, choice.options.get("k")) for choice in nested] == [("knn", 9), ("prototype", None)]


def test_adapter_and_metrics_are_inherited_overridden_and_varied(registry):
    text = 'extends = "quickstart"\n[adapter]\nname = "maml"\nsteps = 2\n[evaluate.metric.top_k]\nk = 2'
    Path("parent.toml").write_text(text)
    Path("child.toml").write_text('extends = "parent.toml"\nadapter.scope = "head"\nevaluate.metric = ["top_k"]')
    recipe = resolve(registry, ["adapter.first_order=true"], "child.toml")
    assert [recipe.adapter.options[key] for key in ("steps", "scope", "first_order")] == [2, "head", True]
    assert [(metric.name, metric.options["k"]) for metric in recipe.evaluate.metric] == [("top_k", 2)]
    removed = resolve(registry, ["adapter=none", "evaluate.metric=none"], "child.toml")
    assert (removed.adapter, removed.evaluate.metric) == (None, ())
    for order in permutations(["evaluate.metric.top_k.k=3", "evaluate.metric=top_k"]):
        assert resolve(registry, order).evaluate.metric[0].options["k"] == 3
    with pytest.raises(fslkit.FslError, match="Set evaluate.metric instead"):
        resolve(registry, ["metric=top_k"])
    reader = TableReader(registry)
    design = read_design("base.toml", ["adapter=none,maml", "adapter.steps=3,4"], [], {}, reader)
    adapters = [resolve_recipe(design.build_table(arm, reader), registry).adapter for arm in design.arms]
    assert [adapter and adapter.options["steps"] for adapter in adapters] == [None, 3, 4]


def test_schema_and_plugin_listing_describe_the_options(registry, monkeypatch):
    overrides = ["classifier.members=knn,committee", "classifier.rates.a.b=1", "classifier.stages=[0,8]"]
    overrides += ["adapter=maml", "evaluate.metric=top_k"]
    table = resolve(registry, [*overrides, "classifier.teacher=runs/a", "loss.scaled.loss=nca"]).to_table()
    fast_listings = [  # the others import large libraries
        each
        for each in registry.listings
        if each.slot != "pseudo_labeller" and each.entry.name not in ("timm", "torchvision")
    ]
    monkeypatch.setattr(registry, "listings", fast_listings)
    monkeypatch.setattr(Registry, "discover", lambda: registry)
    schema, (listing,) = fslkit.schema(), fslkit.plugins("committee").components
    validator = jsonschema.Draft7Validator(schema)
    validator.validate(table)
    table["classifier"]["members"][0]["k"] = 0
    assert not validator.is_valid(table)
    types = {each.name: each.type for each in listing.options}
    assert types["members"] == "a list, each the name or table of a component (Classifier)"
    assert types["teacher"] == 'the directory of a finished run or "none"'

"""Checks of what a component declares: its options, method names and required inputs."""

import copy
import difflib
import tomllib
from typing import Any

from torch import nn

from fslkit.base.errors import did_you_mean
from fslkit.base.options import describe_options, find_values, get_option_fields
from fslkit.contracts.classifier import INPUT_NAMES
from fslkit.contracts.slots import CONTRACTS
from fslkit.recipe.resolver import resolve_network
from fslkit.testing.subjects import Subject
from fslkit.testing.trained_subjects import BackboneSubject, ClassifierSubject, TrainedSubject


def check_options(subject: Subject) -> None:
    undocumented = [each.name for each in describe_options(type(subject.template)) if not each.doc]
    assert not undocumented, f"These options have no help text: {undocumented}. Pass doc to fslkit.option."
    reloaded = resolve_network(tomllib.loads(subject.recipe.to_toml()), subject.registry)
    assert reloaded == subject.recipe, (
        "Its options change when a recipe is saved. Use the types that fslkit.option lists."
    )


def check_method_names(subject: Subject) -> None:
    component_class, contract = type(subject.template), CONTRACTS[subject.slot]
    contract_names = set(dir(contract)) - set(dir(nn.Module))
    inherited = [name for name in contract_names if getattr(component_class, name) is getattr(contract, name)]
    for name in sorted(set(dir(component_class)) - set(dir(contract))):
        matches = [] if name.startswith("_") else difflib.get_close_matches(name, inherited, 1, 0.85)
        assert not matches, f"fslkit never calls {name}. Did you mean {matches[0]}? If not, prefix it with _."


def check_unused_options(subject: BackboneSubject | ClassifierSubject) -> None:
    component = subject.create_component()
    if isinstance(subject, BackboneSubject):
        method, keys = (
            "list_ignored_options",
            [*component.list_ignored_options(True), *component.list_ignored_options(False)],
        )
    else:
        method, keys = "get_unused_options", list(component.get_unused_options())
    names = list(get_option_fields(type(component)))
    for key in keys:
        assert key.partition(".")[0] in names, (
            f"{method} names '{key}', which is not an option. {did_you_mean(key, names)}"
        )


def check_nested_components(subject: TrainedSubject) -> None:
    component = subject.create_component()
    registered = {*component.parameters(), *component.buffers()}
    for name in get_option_fields(type(component)):
        for member in find_values(getattr(component, name), nn.Module):
            assert registered.issuperset([*member.parameters(), *member.buffers()]), (
                f"The components in {name} would be neither trained nor stored. Put them in an nn.ModuleList."
            )


def check_required_inputs(subject: ClassifierSubject) -> None:
    names: Any = subject.required_inputs
    assert isinstance(names, set | frozenset), f"required_inputs must be a frozenset, not a {type(names).__name__}."
    for name in sorted(names):
        assert name in INPUT_NAMES, f"required_inputs has the unknown name '{name}'. {did_you_mean(name, INPUT_NAMES)}"
    assert names & {"shots", "class_vectors"}, 'required_inputs must contain "shots" or "class_vectors".'
    if "feature_maps" not in names and not _can_score(subject):
        with_maps = copy.copy(subject)
        vars(with_maps).pop("shapes", None)
        with_maps.required_inputs = frozenset({*names, "feature_maps"})
        assert not _can_score(with_maps), 'It fails on vectors but scores maps. Add "feature_maps" to required_inputs.'


def _can_score(subject: ClassifierSubject) -> bool:
    try:
        subject.compute_output(subject.create_component().eval())
    except Exception:  # the other checks report it
        return False
    return True

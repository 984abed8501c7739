"""Selects and runs the checks that apply to a component."""

from collections.abc import Callable
from typing import Any

import attrs

from fslkit.base.errors import FslError, format_list
from fslkit.contracts.component import Component
from fslkit.contracts.slots import CONTRACTS
from fslkit.recipe.resolver import load_component_class
from fslkit.registry.lookup import Registry
from fslkit.testing import subjects, trained_subjects
from fslkit.testing.checks import backbones, data, declarations, outputs, predictors, training

_SUBJECT_CLASSES: tuple[type[subjects.Subject], ...] = (
    subjects.DatasetSubject,
    subjects.PseudoLabellerSubject,
    subjects.SamplerSubject,
    subjects.AugmentationSubject,
    trained_subjects.BackboneSubject,
    trained_subjects.AdapterSubject,
    trained_subjects.QueryEncoderSubject,
    trained_subjects.ClassifierSubject,
    trained_subjects.LossSubject,
    subjects.MetricSubject,
)
_HEAD_SLOTS = ("query_encoder", "classifier")
_TRAINED_SLOTS = ("backbone", "adapter", *_HEAD_SLOTS, "loss")
_TENSOR_SLOTS = ("pseudo_labeller", "augmentation", *_TRAINED_SLOTS, "metric")

CHECKS: dict[str, tuple[Callable[[Any], None], tuple[str, ...]]] = {
    "options": (declarations.check_options, tuple(CONTRACTS)),
    "methods": (declarations.check_method_names, tuple(CONTRACTS)),
    "unused_options": (declarations.check_unused_options, ("backbone", "classifier")),
    "nested_components": (declarations.check_nested_components, _TRAINED_SLOTS),
    "required_inputs": (declarations.check_required_inputs, ("classifier",)),
    "setup_model": (training.check_model_setup, ("adapter", "loss")),
    "shapes": (outputs.check_shapes, _TENSOR_SLOTS),
    "splits": (data.check_splits, ("dataset",)),
    "episodes": (data.check_episodes, ("sampler",)),
    "pixels": (data.check_pixels, ("augmentation",)),
    "metric_values": (data.check_metric_values, ("metric",)),
    "inputs_untouched": (outputs.check_inputs_unchanged, _TENSOR_SLOTS),
    "devices": (outputs.check_devices, _TENSOR_SLOTS),
    "gradients": (training.check_gradients, _TRAINED_SLOTS),
    "seeding": (outputs.check_seeding, tuple(CONTRACTS)),
    "saving": (training.check_saving, _TRAINED_SLOTS),
    "capturable": (training.check_capturable, ("augmentation", *_TRAINED_SLOTS)),
    "support_order": (outputs.check_support_order, ("adapter", *_HEAD_SLOTS, "loss")),
    "other_queries": (outputs.check_query_independence, _HEAD_SLOTS),
    "other_episodes": (outputs.check_episode_independence, _HEAD_SLOTS),
    "other_images": (outputs.check_image_independence, ("backbone",)),
    "named_outputs": (backbones.check_named_outputs, ("backbone",)),
    "embed_text": (backbones.check_text_embeddings, ("backbone",)),
    "adaptation": (training.check_adaptation, ("adapter",)),
    "predictor": (predictors.check_predictor, ("classifier",)),
    "predictor_state": (predictors.check_predictor_state, ("classifier",)),
    "familiarity": (predictors.check_familiarity, ("classifier",)),
}
"""Each check's function and slots, by its displayed name. The names are public."""


@attrs.frozen
class Check:
    """A callable that raises `AssertionError`, with the cause and the fix, if the component violates its contract."""

    name: str
    _subject: subjects.Subject
    _function: Callable[[Any], None]

    def __call__(self) -> None:
        self._function(self._subject)

    def __str__(self) -> str:
        return self.name


def checks_for(component: Component, **partners: object) -> list[Check]:
    """The checks for `component`'s slot. Each creates its own instances, with `component`'s options.

    A loss or an adapter is checked with a small model. `partners` replace that model's components, by slot, as in
    `checks_for(FeatLoss(), classifier=Feat())`. Each is a name, a table, a class or an instance.
    """
    subject_class = next((each for each in _SUBJECT_CLASSES if isinstance(component, CONTRACTS[each.slot])), None)
    if subject_class is None:
        raise FslError(f"{component!r} is not a component. Pass an instance of one, as in checks_for(MyLoss()).")
    slot = subject_class.slot
    if unknown := sorted(partners.keys() - set(subject_class.partner_slots)):
        accepted = format_list(subject_class.partner_slots) if subject_class.partner_slots else "no other component"
        raise FslError(f"The checks of the slot '{slot}' take {accepted}. Remove {format_list(unknown)}.")
    load_component_class(Registry().register_component(component))
    subject = subject_class(component, partners)
    return [Check(name, subject, function) for name, (function, slots) in CHECKS.items() if slot in slots]


def check_component(component: Component, **partners: object) -> None:
    """Run all of `checks_for`, and raise one `AssertionError` that lists every failure."""
    failures = {}
    for check in checks_for(component, **partners):
        try:
            check()
        except Exception as error:
            failures[f"{check}: {error if isinstance(error, AssertionError) else repr(error)}"] = error
    if failures:
        heading = f"{type(component).__name__} fails {len(failures)} of the checks:"
        raise AssertionError("\n  ".join([heading, *failures])) from next(iter(failures.values()))

"""Checks of what training relies on: gradients, checkpoints, `setup_model`, adaptation and graph capture."""

from typing import Any

import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError
from fslkit.model.state import load_state
from fslkit.testing.checks.comparison import is_close, save_and_load
from fslkit.testing.host_reads import forbid_host_reads
from fslkit.testing.subjects import Subject, create_random_tensor
from fslkit.testing.trained_subjects import (
    AdapterSubject,
    AttachedSubject,
    QueryEncoderSubject,
    TrainedSubject,
    perturb_parameters,
)
from fslkit.training.optimiser_state import get_optimiser_tensors, restore_optimisers


def _list_optimisers(component: Any) -> list[torch.optim.Optimizer]:
    return list(component.optimisers()) if hasattr(component, "optimisers") else []


def _backpropagate(output: Tensor) -> None:
    """With random coefficients, since a plain sum of normalised values has no gradient."""
    if output.requires_grad:
        output.backward(create_random_tensor(*output.shape).to(output))


def _clone_state(module: nn.Module) -> dict[str, Tensor]:
    return {name: each.clone() for name, each in module.state_dict().items()}


def _list_changed_tensors(module: nn.Module, previous_state: dict[str, Tensor]) -> list[str]:
    state = module.state_dict()
    return [name for name, each in previous_state.items() if name in state and not each.equal(state[name])]


def check_gradients(subject: TrainedSubject) -> None:
    component = perturb_parameters(subject.create_component())
    initial_state, inputs = _clone_state(component), subject.create_inputs()
    subject.simulate_training(component)  # a memory bank may give no gradient while it is empty
    self_updated = _list_changed_tensors(component, initial_state)  # such as a moving average
    self_optimised = {
        each for one in _list_optimisers(component) for group in one.param_groups for each in group["params"]
    }
    upstream = subject.list_upstream_tensors(component.train(), inputs)
    _backpropagate(subject.compute_output(component, inputs))

    def list_unused_parameters() -> list[str]:
        return [
            name
            for name, each in component.named_parameters()
            if each.requires_grad and each.grad is None and each not in self_optimised and name not in self_updated
        ]

    for output in subject.compute_auxiliary_outputs(component) if list_unused_parameters() else ():
        _backpropagate(output)
    assert not (unused := list_unused_parameters()), (
        f"No gradient reaches these parameters: {unused}. Use them, or call requires_grad_(False) on them."
    )
    gradients = [each.grad for each in (*component.parameters(), *upstream) if each.grad is not None]
    assert all(each.isfinite().all() for each in gradients), "A gradient is not finite. Clamp the input of sqrt or log."
    if isinstance(subject, AttachedSubject | QueryEncoderSubject):  # a classifier may be only for scoring
        assert any(each.grad is not None for each in upstream), "No gradient reaches the backbone. Remove any detach."


def check_saving(subject: TrainedSubject) -> None:
    components = trained, restored = perturb_parameters(subject.create_component(0)), subject.create_component(1)
    source, target = map(subject.get_stored_module, components)
    subject.simulate_training(trained)
    if target.state_dict().keys() != source.state_dict().keys():  # as on resuming, a trial step creates lazy state
        subject.simulate_training(restored)
    stored = save_and_load(
        {"weights": source.state_dict(), "optimisers": get_optimiser_tensors(_list_optimisers(trained))}
    )
    load_state(target, stored.get("weights", {}))
    restore_optimisers(_list_optimisers(restored), stored.get("optimisers", {}))
    for training in (False, True):
        assert is_close(*(subject.compute_output(each.train(training)) for each in components)), (
            "Its output changes after saving and loading. Keep its state in parameters, buffers or submodules."
        )
        for each in components:  # a step counter may show only in a later update
            subject.end_step(each)
    assert is_close(*(subject.compute_output(each) for each in components)), (
        "Its updates differ after saving and loading. Keep the state of on_step_end in buffers."
    )


def check_model_setup(subject: AttachedSubject) -> None:
    component = subject.create_component()
    assert any(each.requires_grad for each in subject.models[component].parameters()), (
        "setup_model froze the whole model. To make a teacher, freeze a copy.deepcopy of it."
    )


def check_adaptation(subject: AdapterSubject) -> None:
    adapter, inputs = perturb_parameters(subject.create_component()).eval(), subject.create_inputs()
    model = subject.models[adapter]
    initial_state = _clone_state(model)
    try:
        logits = subject.compute_output(adapter, inputs)
    except FslError as error:
        raise AssertionError(str(error)) from error
    assert not (changed := _list_changed_tensors(model, initial_state)), (
        f"Scoring an episode modified {changed} in place, so the next episode starts from them. Return new tensors."
    )
    subject.compute_output(adapter, inputs | {"labels": inputs["labels"].roll(1, 1)})
    assert is_close(logits, subject.compute_output(adapter, inputs)), (
        "In scoring, an episode's result depends on earlier episodes. Keep no state between calls of adapt."
    )


def check_capturable(subject: Subject) -> None:
    component = subject.create_component().train()
    if not subject.is_capturable(component):
        return
    inputs = subject.create_inputs()

    def run_step() -> None:
        _backpropagate(subject.compute_output(component, inputs))
        subject.end_step(component)

    run_step()  # the warm-up that precedes a capture
    previous_values = _collect_attributes(component)
    with forbid_host_reads():
        run_step()
    reassigned = [
        name
        for name, value in _collect_attributes(component).items()
        if value is not previous_values.get(name) and (isinstance(value, Tensor) or value != previous_values.get(name))
    ]
    assert not reassigned, (
        f"It declares capturable, but each step reassigns {reassigned}, which a graph would not replay. Keep them in "
        "buffers and update those in place, or remove capturable."
    )


def _collect_attributes(component: nn.Module) -> dict[str, object]:
    """Its buffers, and the numbers in its modules' attributes."""
    numbers = {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, module in component.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float)
    }
    return {**numbers, **dict(component.named_buffers())}

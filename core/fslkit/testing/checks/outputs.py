"""Checks of any component's output: its shape, its device, and what it must not depend on."""

import torch
from torch import Tensor

from fslkit.base.seeding import use_seed
from fslkit.model.network import Model
from fslkit.testing.checks.comparison import change_later_rows, is_close
from fslkit.testing.subjects import Subject
from fslkit.testing.trained_subjects import AttachedSubject, ClassifierSubject, TrainedSubject, perturb_parameters


def check_shapes(subject: Subject) -> None:
    component = subject.create_component()
    for training in (True, False):
        output = subject.compute_output(component.train(training))
        assert isinstance(output, Tensor), f"It must return a tensor, not a {type(output).__name__}."
        assert subject.output_shape in (None, output.shape), (
            f"It must return the shape {subject.output_shape}, not {tuple(output.shape)}."
        )
        if isinstance(subject, ClassifierSubject):  # -inf rules a class out
            output = output.amax(dim=-1)
        assert output.isfinite().all(), "It returned values that are not finite."


def check_inputs_unchanged(subject: Subject) -> None:
    component = subject.create_component().eval()
    subject.compute_output(component, inputs := subject.create_inputs())
    changed = [name for name, each in subject.create_inputs().items() if not each.equal(inputs[name])]
    assert not changed, f"It modified these shared inputs in place: {changed}. Modify a copy."


def check_devices(subject: Subject) -> None:
    """With "meta" as the default device, a tensor created without `device=` is detected without a GPU."""
    component = subject.create_component()
    model = subject.models[component] if isinstance(subject, AttachedSubject) else component
    registered = {*model.parameters(), *model.buffers()}
    unregistered = [
        name
        for module in component.modules()
        if not isinstance(module, Model)  # a teacher, which is created on its device
        for name, value in vars(module).items()
        if isinstance(value, Tensor) and value not in registered
    ]
    assert not unregistered, f"These tensors would not move to a GPU: {unregistered}. Use torch.nn.Buffer or Parameter."
    inputs = subject.create_inputs()
    message = "It creates a tensor on the default device. Pass an input's device as device="
    for training in (True, False):
        subject.compute_output(component.train(training), inputs)  # creates lazy state, such as an optimiser's
        try:
            with torch.device("meta"):
                output = subject.compute_output(component, inputs)
        except (RuntimeError, NotImplementedError, TypeError) as error:
            raise AssertionError(f"{message}: {error}") from error
        assert output.is_cpu, f"{message}."
        if not isinstance(subject, ClassifierSubject):  # only a classifier is scored through other methods
            break
    if torch.cuda.is_available():
        device = torch.device("cuda", 0)
        inputs = {name: each.to(device) for name, each in inputs.items()}
        output = subject.compute_output(subject.create_component(0, device), inputs)
        assert output.device == device, f"Its output is on {output.device}, and its input on {device}."


def check_seeding(subject: Subject) -> None:
    first, second = (subject.create_component().train() for _ in range(2))
    expected = subject.compute_output(first)
    assert expected.equal(subject.compute_output(second)), (
        "The same seed gave another result. Use the rng or draw argument or, in a layer, torch's global generator."
    )
    if not isinstance(subject, TrainedSubject):
        assert expected.equal(subject.compute_output(second)), (
            "A second call gave another result, so a resumed run would differ. Keep no state between calls."
        )


def check_support_order(subject: TrainedSubject) -> None:
    components = [perturb_parameters(subject.create_component()).eval() for _ in range(3)]
    inputs = subject.create_inputs()
    permuted = inputs | {name: inputs[name].flip(1).roll(2, 1) for name in ("support", "labels") if name in inputs}
    expected = subject.compute_output(components[0], inputs)
    with use_seed(1):
        is_stochastic = not subject.call_component(components[1], inputs).equal(expected)  # its draws may follow rows
    assert is_stochastic or is_close(expected, subject.compute_output(components[2], permuted)), (
        "Its result depends on the order of the support. Select rows by label: class sizes may differ."
    )


def _is_first_row_independent(subject: TrainedSubject, input_name: str, axis: int) -> bool:
    component, inputs = perturb_parameters(subject.create_component()).eval(), subject.create_inputs()
    changed = inputs | {input_name: change_later_rows(inputs[input_name], axis)}
    return is_close(*(subject.compute_output(component, each).select(axis, 0) for each in (inputs, changed)))


def check_query_independence(subject: TrainedSubject) -> None:
    is_transductive = getattr(subject.get_choice().create(), "transductive", False)
    assert is_transductive or _is_first_row_independent(subject, "queries", axis=1), (
        "A query's result depends on the other queries. Remove the dependence or, in a classifier, set transductive."
    )


def check_episode_independence(subject: TrainedSubject) -> None:
    assert all(_is_first_row_independent(subject, name, axis=0) for name in ("queries", "support")), (
        "An episode's result depends on the other episodes in its batch. Do not reduce over the first axis."
    )


def check_image_independence(subject: TrainedSubject) -> None:
    assert _is_first_row_independent(subject, "images", axis=0), (
        "An image's features depend on the other images in its batch. Use batch statistics only if self.training."
    )

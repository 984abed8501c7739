"""Converts the state of optimisers to and from tensors and JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fslkit.base.errors import FslError, format_list
from fslkit.storage.tensors import Tensors


def _list_parameters(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [each for group in optimiser.param_groups for each in group["params"]]


def _flatten_state(optimisers: Sequence[torch.optim.Optimizer]) -> dict[str, object]:
    return {
        f"{optimiser_index}.{parameter_index}.{name}": value
        for optimiser_index, optimiser in enumerate(optimisers)
        for parameter_index, parameter in enumerate(_list_parameters(optimiser))
        for name, value in optimiser.state.get(parameter, {}).items()
    }


def get_optimiser_tensors(optimisers: Sequence[torch.optim.Optimizer]) -> Tensors:
    return {key: value for key, value in _flatten_state(optimisers).items() if isinstance(value, Tensor)}


def get_optimiser_scalars(optimisers: Sequence[torch.optim.Optimizer]) -> dict[str, Any]:
    """The state that `get_optimiser_tensors` leaves out, as JSON. `unsaved` names whatever is not a number either."""
    state = {key: value for key, value in _flatten_state(optimisers).items() if not isinstance(value, Tensor | None)}
    groups = [list(map(_select_numbers, optimiser.param_groups)) for optimiser in optimisers]
    numbers = _select_numbers(state)
    return {"state": numbers, "groups": groups, "unsaved": sorted(state.keys() - numbers.keys())}


def _select_numbers(values: Mapping[str, object]) -> dict[str, float]:
    return {key: value for key, value in values.items() if isinstance(value, int | float)}


def restore_optimisers(
    optimisers: Sequence[torch.optim.Optimizer], tensors: Tensors, scalars: Mapping[str, Any] | None = None
) -> None:
    """`scalars` is from `get_optimiser_scalars`. A checkpoint of run format 1 has none."""
    scalars = scalars or {"state": {}, "groups": [], "unsaved": []}
    if scalars["unsaved"]:
        raise FslError(f"the optimiser state {format_list(scalars['unsaved'], 4)} is neither a tensor nor a number")
    parameters = list(map(_list_parameters, optimisers))
    states: list[dict[int, dict[str, Any]]] = [{} for _ in optimisers]
    for key, value in {**tensors, **scalars["state"]}.items():
        owner, index, name = key.split(".", 2)
        if int(owner) >= len(optimisers) or int(index) >= len(parameters[int(owner)]):
            raise FslError(f"the optimiser state {key} is stored but has no parameter")
        if isinstance(value, Tensor) and value.shape == (parameter := parameters[int(owner)][int(index)]).shape:
            # Fused kernels ignore strides, so a moment must have its parameter's memory format.
            value = torch.empty_like(parameter).copy_(value)
        states[int(owner)].setdefault(int(index), {})[name] = value
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    for optimiser, groups in zip(optimisers, scalars["groups"], strict=False):
        for group, numbers in zip(optimiser.param_groups, groups, strict=False):
            group.update(numbers)

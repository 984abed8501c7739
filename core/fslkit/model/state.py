"""Loads a module's stored tensors, all or none."""

from collections.abc import Mapping

from torch import Tensor, nn

from fslkit.base.errors import FslError, format_list


def find_state_mismatches(module: nn.Module, state: Mapping[str, Tensor], omitted: tuple[str, ...] = ()) -> list[str]:
    """Why `state` cannot be loaded into `module`. It need not have the names that start with a prefix in `omitted`."""
    expected = {name for name in module.state_dict() if not name.startswith(omitted)}
    reshaped = [name for name, each in module.named_parameters() if name in state and state[name].shape != each.shape]
    mismatches = {
        "are stored but unknown": state.keys() - expected,
        "are not stored": expected - state.keys(),
        "have another shape": reshaped,
    }
    return [f"the tensors {format_list(sorted(names), 4)} {cause}" for cause, names in mismatches.items() if names]


def load_state(module: nn.Module, state: Mapping[str, Tensor], omitted: tuple[str, ...] = ()) -> None:
    """Buffers take the stored shapes, since `fit` may have sized them by the data."""
    if mismatches := find_state_mismatches(module, state, omitted):
        raise FslError("; ".join(mismatches))
    for name, buffer in module.named_buffers():
        if name in state and state[name].shape != buffer.shape:
            buffer.resize_(state[name].shape)
    module.load_state_dict({**module.state_dict(), **state})


def register_stored_buffers(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Register those of `state` that `module` would itself register on first use."""
    submodules = dict(module.named_modules())
    for key in state.keys() - module.state_dict().keys():
        parent_name, _, name = key.rpartition(".")
        if (parent := submodules.get(parent_name)) is not None and getattr(parent, name, None) is None:
            setattr(parent, name, nn.Buffer(state[key]))


def select_substate(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, under their names without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}

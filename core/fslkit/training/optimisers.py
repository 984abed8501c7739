"""Creates the optimisers of `[train]`, and sets their learning rates."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fslkit.base.errors import FslError, did_you_mean
from fslkit.recipe.train_options import Train
from fslkit.training.muon import Muon

NamedParameters = Mapping[str, nn.Parameter]


def check_optimiser_options(options: Train, parameters: NamedParameters) -> None:
    """Refuse options that would apply to none of `parameters`."""
    for prefix in options.lr_multipliers:
        if prefix not in (known := {each for name in parameters for each in _list_prefixes(name)}):
            short_prefixes = [each for each in known if each.count(".") <= prefix.count(".")]
            raise FslError(
                f"train.lr_multipliers: no trained parameter's name starts with '{prefix}'. "
                f"{did_you_mean(prefix, short_prefixes)}"
            )
    if options.optimiser == "muon" and not _select_muon_parameters(parameters):
        raise FslError(
            "train.optimiser: muon updates the backbone's filters and matrices, but none is trained. Use adamw."
        )


def create_optimisers(
    options: Train, parameters: NamedParameters, device: torch.device, use_bfloat16: bool
) -> list[Optimizer]:
    """One optimiser, or AdamW and Muon. Call `set_learning_rate` before each step."""
    if options.optimiser == "sgd":  # torch's unfused SGD reads a tensor rate on the host
        groups = _group_parameters(options, parameters, is_rate_tensor=False)
        return [torch.optim.SGD(groups, momentum=options.momentum, nesterov=True, weight_decay=options.weight_decay)]
    is_rate_tensor = device.type != "mps"  # a float64 tensor gives a float's results, but MPS has no float64
    matrices = _select_muon_parameters(parameters) if options.optimiser == "muon" else {}
    others = {name: each for name, each in parameters.items() if name not in matrices}
    adam = (torch.optim.Adam if options.optimiser == "adam" else torch.optim.AdamW)(
        _group_parameters(options, others, is_rate_tensor),
        betas=(options.momentum, 0.999),
        weight_decay=options.weight_decay,
        fused=True,
    )
    if not matrices:
        return [adam]
    muon_defaults = {name: getattr(options, name) for name in ("momentum", "weight_decay", "newton_schulz_steps")}
    muon_defaults["dtype"] = torch.bfloat16 if use_bfloat16 else torch.float32
    return [adam, Muon(_group_parameters(options, matrices, is_rate_tensor), muon_defaults)]


def set_learning_rate(optimisers: Iterable[Optimizer], learning_rate: float) -> None:
    for group in (group for optimiser in optimisers for group in optimiser.param_groups):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(learning_rate * group["lr_multiplier"])
        else:
            group["lr"] = learning_rate * group["lr_multiplier"]


def _list_prefixes(name: str) -> list[str]:
    """The dotted prefixes of `name`, longest first."""
    return [name.rsplit(".", count)[0] for count in range(name.count(".") + 1)]


def _select_muon_parameters(parameters: NamedParameters) -> NamedParameters:
    """Class tokens and position embeddings have a first axis of size 1, and are left to AdamW."""
    return {
        name: each
        for name, each in parameters.items()
        if name.startswith("backbone.") and each.ndim > 1 and 1 < len(each) < each.numel()
    }


def _group_parameters(options: Train, parameters: NamedParameters, is_rate_tensor: bool) -> list[dict[str, Any]]:
    """One group per multiplier. The longest matching prefix decides a parameter's."""
    multipliers = options.lr_multipliers
    members: dict[float, list[nn.Parameter]] = {1.0: []}
    for name, parameter in parameters.items():
        multiplier = next((multipliers[each] for each in _list_prefixes(name) if each in multipliers), 1.0)
        members.setdefault(multiplier, []).append(parameter)
    return [
        {"params": each, "lr_multiplier": key, "lr": torch.zeros((), dtype=torch.float64) if is_rate_tensor else 0.0}
        for key, each in members.items()
    ]

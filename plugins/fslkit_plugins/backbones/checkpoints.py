"""Reads the file of a `checkpoint_path` option, and loads it strictly."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fslkit import FslError, format_list

_CONTAINER_KEYS = ("state_dict", "model")


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """The state dict in a safetensors or torch file, without a `module.` prefix. No code from the file is run."""
    if not path.is_file():
        raise FslError(f"backbone.checkpoint_path: {path} is not a file. Set it to a safetensors or torch file.")
    content: object
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # the unpickler raises many types
        raise FslError(
            f"backbone.checkpoint_path: cannot read {path}. It is truncated, or holds objects other than tensors. "
            "Save the weights with torch.save(model.state_dict(), path), or as a .safetensors file."
        ) from error
    for key in _CONTAINER_KEYS:
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if not isinstance(content, Mapping) or not all(isinstance(each, Tensor) for each in content.values()):
        raise FslError(
            f"backbone.checkpoint_path: {path} holds no state dict, at its top level or under "
            f"{' or '.join(_CONTAINER_KEYS)}. Save the weights with torch.save(model.state_dict(), path)."
        )
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}


def load_strictly(network: nn.Module, state: Mapping[str, Tensor], removed_layers: Iterable[str] = ()) -> None:
    """Raises `FslError` unless `state` matches `network`, apart from the tensors of its `removed_layers`."""
    expected, prefixes = network.state_dict(), tuple(f"{name}." for name in removed_layers)
    mismatches = {
        "lacks": [name for name in expected if name not in state and not name.endswith("num_batches_tracked")],
        "has the unknown tensors": [name for name in state if name not in expected and not name.startswith(prefixes)],
        "has other shapes for": [
            name for name in state if name in expected and state[name].shape != expected[name].shape
        ],
    }
    if causes := [f"{cause} {format_list(names, 4)}" for cause, names in mismatches.items() if names]:
        raise FslError(
            f"backbone.checkpoint_path: the file does not match backbone.model. It {'; it '.join(causes)}. "
            "Set backbone.model to the architecture that the file was saved from."
        )
    network.load_state_dict({name: state.get(name, tensor) for name, tensor in expected.items()})

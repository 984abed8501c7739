"""Saves and loads groups of tensors as safetensors, with JSON metadata and a checksum in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import load, save
from torch import Tensor

from fslkit.base.errors import CorruptFileError
from fslkit.storage.checksums import compute_checksum
from fslkit.storage.files import replace_atomically

Tensors = dict[str, Tensor]

_METADATA_KEY, _CHECKSUM_KEY = "facts", "crc"
"""Part of the stored format."""


def save_tensors(path: Path, groups: Mapping[str, Mapping[str, Tensor]], metadata: object = None) -> None:
    """Replace `path` atomically. `metadata` is any JSON value."""
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    text = json.dumps(metadata)
    header = {_METADATA_KEY: text, _CHECKSUM_KEY: _compute_tensor_checksum(tensors, text)}
    with replace_atomically(path) as temporary_path:  # not save_file, whose own temporary file would outlive a kill
        temporary_path.write_bytes(save(tensors, header))


def load_tensors(path: Path, *, require_checksum: bool = False) -> tuple[dict[str, Tensors], Any]:
    """Return the groups and the metadata, or raise `CorruptFileError`.

    fslkit 0.1.0 wrote a header with the metadata alone. Exactly that header is accepted without a checksum, unless
    `require_checksum` is true. Set it for a file in a directory of format 2 or later.
    """
    groups: dict[str, Tensors] = {}
    try:
        # Not safe_open, which maps the file, so that Windows cannot replace it, and which needs a UTF-8 path.
        tensors = load(content := path.read_bytes())
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if require_checksum or list(header) != [_METADATA_KEY]:
            if _CHECKSUM_KEY not in header:
                raise ValueError("its checksum is missing")
            if header[_CHECKSUM_KEY] != _compute_tensor_checksum(tensors, header[_METADATA_KEY]):
                raise ValueError("its checksum does not match")
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        return groups, json.loads(header[_METADATA_KEY])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise CorruptFileError(f"{path} is damaged ({error}). Restore it, or run again in a new directory.") from error


def _compute_tensor_checksum(tensors: Tensors, metadata_text: str) -> str:
    blocks = (block for name in sorted(tensors) for block in (name.encode(), get_tensor_bytes(tensors[name])))
    return str(compute_checksum(blocks, compute_checksum([metadata_text.encode()])))


def get_tensor_bytes(tensor: Tensor) -> Any:
    """A buffer of the tensor's bytes in row-major order."""
    flat = tensor.cpu().flatten()
    return flat.view(torch.uint8).numpy() if len(flat) else b""

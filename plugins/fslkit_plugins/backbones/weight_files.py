"""Finds corrupt weight files in the download caches of torch and of the Hugging Face hub."""

from pathlib import Path
from urllib.parse import urlparse

import safetensors
import torch
from huggingface_hub import try_to_load_from_cache

_DEFAULT_HUB_FILENAMES = ("model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin")


def list_torch_hub_files(url: str) -> list[Path]:
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    return [path] if path.is_file() else []


def list_hugging_face_files(hub_id: str, filename: str | None) -> list[Path]:
    """The cached files that timm may load for `hub_id`, which is `REPOSITORY` or `REPOSITORY@REVISION`."""
    repository, _, revision = hub_id.partition("@")
    names = [filename, filename.removesuffix(".bin") + ".safetensors"] if filename else []
    paths = (
        try_to_load_from_cache(repository, name, revision=revision or None)
        for name in (*names, *_DEFAULT_HUB_FILENAMES)
    )
    return [Path(path) for path in paths if isinstance(path, str)]


def is_corrupt(path: Path) -> bool:
    """Whether a weights file cannot be parsed. No tensor is allocated, and no code from the file is run."""
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "pt"):
                return False
        torch.load(path, map_location="meta", weights_only=True)
    except (PermissionError, MemoryError):
        return False
    except Exception:  # the unpickler raises many types for a truncated file
        return True
    return False

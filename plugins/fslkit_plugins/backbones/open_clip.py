"""Two-tower models, such as CLIP (Radford et al., 2021), from the open_clip library. Shapes: K names, D features."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fslkit import FslError, ImageFormat, did_you_mean, format_list, option
from fslkit_plugins.backbones.checkpoints import load_strictly, read_checkpoint
from fslkit_plugins.backbones.position_embeddings import resample_positions
from fslkit_plugins.backbones.pretrained import LibraryBackbone
from fslkit_plugins.backbones.weight_files import list_hugging_face_files

_PLACEHOLDER_TEXT_CONFIG = {"context_length": 2, "vocab_size": 2, "width": 2, "heads": 1, "layers": 1}
"""Makes a model cheap to create when only its image tower is used."""
_TEXT_BATCH_SIZE = 64


def _import_open_clip() -> Any:
    try:
        import open_clip
    except ImportError as error:
        raise FslError(f"The open_clip backbone needs its library ({error}). Install fslkit[clip].") from error
    return open_clip


class OpenClip(LibraryBackbone):
    """An image tower by its open_clip name, such as `ViT-B-32`, whose text tower embeds class names.

    The text tower is loaded on first use, runs on the CPU, and is neither trained nor stored.
    """

    weights: str | None = option(
        None, "The pretrained tag, such as openai. With checkpoint_path, it sets only preprocessing and activation."
    )
    prompt: str = option(
        "a photo of {}.",
        "The text for a class, with {} for its name. Underscores become spaces.",
        affects_weights=False,
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        library = _import_open_clip()
        if self.model not in (known := library.list_models()):
            raise FslError(f"open_clip has no model '{self.model}'. {did_you_mean(self.model, known)}")
        config = library.get_model_config(self.model)
        if "multimodal_cfg" in config or not config.keys() >= {"vision_cfg", "text_cfg"}:
            raise FslError(f"'{self.model}' is not a pair of image and text towers. Choose a CLIP or SigLIP model.")
        tags = library.list_pretrained_tags_by_model(self.model)
        if self.weights is not None and self.weights not in tags:
            raise FslError(f"'{self.model}' has no weights '{self.weights}'. {did_you_mean(self.weights, tags)}")
        if self.weights is None and self.pretrained and self.checkpoint_path is None:
            raise FslError(f"set checkpoint_path, or set weights to a tag of '{self.model}': {format_list(tags, 20)}.")
        if "{}" not in self.prompt:
            raise FslError(f"prompt must contain {{}} for the class name, and is '{self.prompt}'.")

    @property
    def _weights_config(self) -> dict[str, Any]:
        return _import_open_clip().get_pretrained_cfg(self.model, self.weights) if self.weights else {}

    def _create_towers(self, download: bool, **arguments: Any) -> Any:
        logger = logging.getLogger("open_clip.factory")
        level = logger.level
        logger.setLevel(logging.ERROR)  # it warns of random weights, which are replaced or intended
        try:
            return _import_open_clip().create_model(
                self.model,
                self.weights if download else None,
                force_quick_gelu=self._weights_config.get("quick_gelu", False),
                force_preprocess_cfg=self._weights_config,
                pretrained_text=False,
                **arguments,
            )
        except ImportError as error:
            raise FslError(f"'{self.model}' needs another package: {error}") from error
        finally:
            logger.setLevel(level)

    def create_network(self, download: bool) -> ImageFormat:
        arguments = {} if download else {"text_cfg": _PLACEHOLDER_TEXT_CONFIG}
        size = self.size if isinstance(self.size, int) else self.input_size
        self.network: Any = self._create_towers(download, force_image_size=size, **arguments).visual
        config = self.network.preprocess_cfg
        height, width = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
        return ImageFormat(
            height=height,
            width=width,
            fit="stretch"
            if config["resize_mode"] == "squash"
            else "pad"
            if config["resize_mode"] == "longest"
            else "crop",
            interpolation=config["interpolation"],
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
        )

    def load_checkpoint(self, path: Path) -> None:
        stored = read_checkpoint(path)
        state = {name.removeprefix("visual."): tensor for name, tensor in stored.items() if name.startswith("visual.")}
        load_strictly(self.network, self._resample_positions(state, "positional_embedding", None))

    def convert_weights(self, weights: Mapping[str, Tensor], source: Self) -> Mapping[str, Tensor]:
        return self._resample_positions(weights, "network.positional_embedding", source.input_size)

    def _resample_positions(
        self, state: Mapping[str, Tensor], name: str, stored_size: tuple[int, int] | None
    ) -> Mapping[str, Tensor]:
        if name not in state:
            return state
        patch_height, patch_width = self.network.patch_size
        stored_grid_size = stored_size and (stored_size[0] // patch_height, stored_size[1] // patch_width)
        return {**state, name: resample_positions(state[name], 1, self.network.grid_size, stored_grid_size)}

    def list_cached_weights(self) -> list[Path]:
        repository, _, filename = self._weights_config.get("hf_hub", "").rpartition("/")
        return list_hugging_face_files(repository, filename or "open_clip_pytorch_model.bin") if repository else []

    def count_layers(self) -> int:
        return len(self.network.transformer.resblocks) if hasattr(self.network, "transformer") else 0

    def compute_map(self, images: Tensor, layer_count: int) -> Tensor:
        maps: list[Tensor] = self.network.forward_intermediates(
            images, [layer_count - 1], stop_early=True, normalize_intermediates=True, intermediates_only=True
        )["image_intermediates"]
        return maps[0]

    @cached_property
    def _text_tower(self) -> Any:
        """`cached_property` does not register it as a submodule, so it is not in `state_dict`."""
        if not self.pretrained:
            raise FslError("backbone.pretrained=false leaves the text tower random. Use pretrained weights.")
        try:
            towers = self._create_towers(download=self.checkpoint_path is None)
        except (OSError, RuntimeError) as error:
            raise FslError(f"Cannot load the text tower of '{self.model}': {error}. Check the connection.") from error
        towers.visual = towers.logit_scale = towers.logit_bias = None
        if self.checkpoint_path is not None:
            state = {name: each for name, each in read_checkpoint(self.checkpoint_path).items() if "logit_" not in name}
            load_strictly(towers, state, ["visual"])
        return towers.eval()

    def embed_text(self, names: Sequence[str]) -> Tensor:
        """`[K, D]`, of unit length."""
        tower, tokenise = self._text_tower, _import_open_clip().get_tokenizer(self.model)
        tokens = tokenise([self.prompt.replace("{}", name.replace("_", " ")) for name in names])
        return torch.cat([tower.encode_text(batch, normalize=True) for batch in tokens.split(_TEXT_BATCH_SIZE)])

"""The models of timm (Wightman, 2019)."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import timm
import torch
from timm.data.config import resolve_model_data_config
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from fslkit import FslError, ImageFormat, did_you_mean, option
from fslkit_plugins.backbones.checkpoints import load_strictly, read_checkpoint
from fslkit_plugins.backbones.position_embeddings import resample_positions
from fslkit_plugins.backbones.pretrained import LibraryBackbone
from fslkit_plugins.backbones.weight_files import list_hugging_face_files, list_torch_hub_files


class Timm(LibraryBackbone):
    """A model by its timm name, such as `resnet18.a1_in1k`."""

    pooling: Literal["own", "token_and_mean"] = option(
        "own", "token_and_mean joins a transformer's class token to the mean of its patches.", affects_weights=False
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        architecture, _, tag = self.model.partition(".")
        if not timm.is_model(architecture) or (tag and self.model not in timm.list_pretrained(f"{architecture}.*")):
            known = timm.list_pretrained() if tag else timm.list_models()
            raise FslError(f"timm has no model '{self.model}'. {did_you_mean(self.model, known)}")

    def create_network(self, download: bool) -> ImageFormat:
        config = timm.get_pretrained_cfg(self.model)
        is_resized = self.input_size and config and config.fixed_input_size
        arguments: dict[str, Any] = {"img_size": self.input_size} if is_resized else {}
        self.network: Any = timm.create_model(self.model, pretrained=download, num_classes=0, **arguments)
        if self.pooling == "token_and_mean" and getattr(self.network, "cls_token", None) is None:
            raise FslError(f"'{self.model}' has no class token. Set backbone.pooling=own.")
        data_config = resolve_model_data_config(self.network)
        channels, height, width = data_config["input_size"]
        return ImageFormat(
            height=height,
            width=width,
            channels=channels,
            fit="stretch" if data_config["crop_mode"] == "squash" else "crop",
            crop_share=min(1.0, data_config["crop_pct"]),
            interpolation=data_config["interpolation"],
            mean=tuple(data_config["mean"]),
            std=tuple(data_config["std"]),
        )

    def load_checkpoint(self, path: Path) -> None:
        state, classifier = read_checkpoint(path), self.network.pretrained_cfg.get("classifier") or ()
        if self._has_position_grid and "pos_embed" in state:
            state["pos_embed"] = self._resample_positions(state["pos_embed"], self.network.patch_embed.grid_size)
        load_strictly(self.network, state, [classifier] if isinstance(classifier, str) else classifier)

    def convert_weights(self, weights: Mapping[str, Tensor], source: Self) -> Mapping[str, Tensor]:
        if not self._has_position_grid or (stored := weights.get("network.pos_embed")) is None:
            return weights
        patches = self.network.patch_embed
        stored_grid_size = source.input_size and patches.dynamic_feat_size(source.input_size)
        return {**weights, "network.pos_embed": self._resample_positions(stored, patches.grid_size, stored_grid_size)}

    def list_cached_weights(self) -> list[Path]:
        config = timm.get_pretrained_cfg(self.model)
        if config and config.hf_hub_id:
            return list_hugging_face_files(config.hf_hub_id, config.hf_hub_filename)
        return list_torch_hub_files(config.url) if config and isinstance(config.url, str) else []

    def list_ignored_options(self, initialise: bool) -> dict[str, str]:
        ignored = super().list_ignored_options(initialise)
        if self.pooling != "own" and self.output not in ("auto", "pooled"):
            ignored["pooling"] = f"it applies only to the pooled output, not to '{self.output}'. Set pooling=own."
        return ignored

    def call_network(self, images: Tensor) -> Tensor:
        network = self._resize_network(images)
        if self.pooling == "own":
            features: Tensor = network(images)
            return features
        tokens = network.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, network.num_prefix_tokens :].mean(dim=1)], dim=1)

    def count_layers(self) -> int:
        return len(getattr(self.network, "feature_info", ())) if hasattr(self.network, "forward_intermediates") else 0

    def compute_map(self, images: Tensor, layer_count: int) -> Tensor:
        maps: list[Tensor] = self._resize_network(images).forward_intermediates(
            images, indices=[layer_count - 1], norm=True, stop_early=True, intermediates_only=True
        )
        return maps[0]

    @property
    def _has_position_grid(self) -> bool:
        return isinstance(self.network, VisionTransformer) and self.network.pos_embed is not None

    def _resample_positions(
        self, stored: Tensor, grid_size: tuple[int, int], stored_grid_size: tuple[int, int] | None = None
    ) -> Tensor:
        prefix_count = 0 if self.network.no_embed_class else self.network.num_prefix_tokens
        return resample_positions(stored, prefix_count, grid_size, stored_grid_size)

    def _resize_network(self, images: Tensor) -> Any:
        """`network`, or for a ViT built for another size a shallow copy with resampled position embeddings.

        timm's `dynamic_img_size` would resample in every exported graph, and refuse sizes that this accepts.
        """
        network, size = self.network, tuple(images.shape[2:])
        if not self._has_position_grid or network.dynamic_img_size or size == tuple(network.patch_embed.img_size):
            return network
        resized, patches = copy.copy(network), copy.copy(network.patch_embed)
        positions = self._resample_positions(network.pos_embed, patches.dynamic_feat_size(size), patches.grid_size)
        patches.img_size = size
        resized._modules = {**network._modules, "patch_embed": patches}
        resized._parameters = {**network._parameters, "pos_embed": positions}
        return resized

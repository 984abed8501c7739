"""The classification models of torchvision."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision import models

from fslkit import FslError, ImageFormat, did_you_mean, option
from fslkit_plugins.backbones.checkpoints import load_strictly, read_checkpoint
from fslkit_plugins.backbones.pretrained import LibraryBackbone
from fslkit_plugins.backbones.weight_files import list_torch_hub_files

_INCEPTION_ARGUMENTS = {"transform_input": True, "init_weights": False}
_AUXILIARY_HEADS = ("aux1", "aux2", "AuxLogits")


class Torchvision(LibraryBackbone):
    """A classifier by its torchvision name, such as `resnet50`, without its last layer."""

    weights: str = option("DEFAULT", "Which of the model's weights, such as IMAGENET1K_V1.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.model not in (known := models.list_models(models)):
            raise FslError(f"torchvision has no classifier '{self.model}'. {did_you_mean(self.model, known)}")
        if self.weights not in (tags := models.get_model_weights(self.model).__members__):
            raise FslError(f"'{self.model}' has no weights '{self.weights}'. {did_you_mean(self.weights, tags)}")

    def create_network(self, download: bool) -> ImageFormat:
        weights = models.get_model_weights(self.model)[self.weights]
        is_inception = self.model in ("googlenet", "inception_v3")
        if download:
            self.network: Any = models.get_model(self.model, weights=weights)
        else:  # stored weights may be loaded later, so the layers must be those that the builder makes for them
            arguments = {"image_size": weights.meta["min_size"][0]} if self.model.startswith("vit_") else {}
            self.network = models.get_model(self.model, **(_INCEPTION_ARGUMENTS if is_inception else arguments))
        if is_inception:
            for name in _AUXILIARY_HEADS:
                setattr(self.network, name, None)
            self.network.aux_logits = False
        layers = [name for name, each in self.network.named_modules() if isinstance(each, nn.Linear | nn.Conv2d)]
        self._classifier_name = layers[-1]
        self.network.set_submodule(self._classifier_name, nn.Identity())
        transform = weights.transforms()
        return ImageFormat(
            height=transform.crop_size[0],
            width=transform.crop_size[0],
            crop_share=min(1.0, transform.crop_size[0] / transform.resize_size[0]),
            interpolation=transform.interpolation.value,
            mean=tuple(transform.mean),
            std=tuple(transform.std),
        )

    def load_checkpoint(self, path: Path) -> None:
        load_strictly(self.network, read_checkpoint(path), [self._classifier_name, *_AUXILIARY_HEADS])

    def list_cached_weights(self) -> list[Path]:
        return list_torch_hub_files(models.get_model_weights(self.model)[self.weights].url)

    def list_ignored_options(self, initialise: bool) -> dict[str, str]:
        ignored = super().list_ignored_options(initialise)
        if initialise and not self.pretrained and self.weights != "DEFAULT":
            ignored["weights"] = f"pretrained=false does not load '{self.weights}'. Remove one of the two options."
        return ignored

    def call_network(self, images: Tensor) -> Tensor:
        outputs = self.network(images)
        features: Tensor = outputs[0] if isinstance(outputs, tuple) else outputs
        return features

    def count_layers(self) -> int:
        return len(self._split_network()[1])

    def compute_map(self, images: Tensor, layer_count: int) -> Tensor:
        stem, layers = self._split_network()
        for module in (*stem, *layers[:layer_count]):
            images = module(images)
        return images

    def _split_network(self) -> tuple[list[nn.Module], list[nn.Module]]:
        """The stem and the layers, or neither if the network is not a sequence of channels-first maps."""
        network = self.network
        if isinstance(network, models.ResNet):
            stem = [network.conv1, network.bn1, network.relu, network.maxpool]
            return stem, [network.layer1, network.layer2, network.layer3, network.layer4]
        if isinstance(network, models.RegNet):
            return [network.stem], list(network.trunk_output)
        if isinstance(network, models.SwinTransformer) or not hasattr(network, "features"):
            return [], []
        return [], [*network.features, *([nn.ReLU()] if isinstance(network, models.DenseNet) else [])]

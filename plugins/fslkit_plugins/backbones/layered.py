"""The named outputs of a backbone that is a sequence of layers."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from fslkit import Backbone


class LayeredBackbone(Backbone):
    """Has the outputs `pooled`, `layerK` (the map after layer K, from 1), `layerK_pooled` (its mean) and `map`."""

    @abstractmethod
    def count_layers(self) -> int:
        """0 if no feature map is available."""

    @abstractmethod
    def compute_map(self, images: Tensor, layer_count: int) -> Tensor:
        """`[N, channels, height, width]`, after the first `layer_count` layers."""

    def compute_pooled(self, images: Tensor) -> Tensor:
        """`[N, D]`."""
        return self.compute_map(images, self.count_layers()).mean(dim=(2, 3))

    def list_outputs(self) -> Sequence[str]:
        layers = [f"layer{number + 1}" for number in range(self.count_layers())]
        return ["pooled", *(["map"] if layers else []), *layers, *(f"{name}_pooled" for name in layers)]

    def compute_output(self, images: Tensor, name: str) -> Tensor:
        if name == "pooled":
            return self.compute_pooled(images)
        layer, _, pooling = name.partition("_")
        maps = self.compute_map(images, self.count_layers() if layer == "map" else int(layer.removeprefix("layer")))
        return maps.mean(dim=(2, 3)) if pooling else maps

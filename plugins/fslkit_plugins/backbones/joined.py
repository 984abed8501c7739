"""The concatenated features of several backbones. Shapes: N images, K names, D features."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import Backbone, Classes, FslError, ImageFormat, did_you_mean, option

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class Joined(Backbone):
    """Each member's output is flattened and scaled to unit length, so that all count equally, and then concatenated.

    An image is decoded once, at the largest size that a member needs and with the first member's `fit`. Each member
    then gets its own crop, size, channels and normalisation.
    """

    backbones: tuple[Backbone, ...] = option(doc="The members, each with its own options.")

    def __attrs_post_init__(self) -> None:
        if any(member.views != "centre" for member in self.backbones):
            raise FslError("a member's views would have no effect. Set views on the joined backbone.")
        self.pretrained = all(member.pretrained for member in self.backbones)

    def build(self, initialise: bool) -> ImageFormat:
        self._members = copy.deepcopy(self.backbones)  # the option's instances stay unbuilt, so they can be shared
        self._formats = formats = [member.build(initialise) for member in self._members]
        self.members = nn.ModuleList(self._members)
        for index, member in enumerate(self._members):
            if member.frozen:
                member.requires_grad_(False)
            if (output := self.backbones[index].output) not in (names := ["auto", *member.list_outputs()]):
                raise FslError(f"backbones.{index} has no output '{output}'. {did_you_mean(output, names)}")
        if any(each.height * formats[0].width != each.width * formats[0].height for each in formats):
            raise FslError("the members of backbones take images of different aspect ratios. Set their size options.")
        self._crop_share = max(each.crop_share for each in formats)
        largest = max(formats, key=lambda each: each.height / each.crop_share)
        scale = self._crop_share / largest.crop_share
        self._size = round(largest.height * scale), round(largest.width * scale)
        return ImageFormat(
            height=self._size[0],
            width=self._size[1],
            channels=max(each.channels for each in formats),
            fit=formats[0].fit,
            crop_share=self._crop_share,
            interpolation=largest.interpolation,
        )

    def start_round(self, number: int, classes: Classes) -> None:
        for member in self._members:
            member.start_round(number, classes)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for member in self._members:
            if member.frozen:
                member.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        """`[N, C, H, W]` from 0 to 1, to `[N, D]`."""
        outputs = [self._call_member(index, images) for index in range(len(self.backbones))]
        return torch.cat([functional.normalize(each.float()) for each in outputs], dim=1)

    @property
    def embeds_text(self) -> bool:
        return any(map(_has_text_space, self.backbones))

    def embed_text(self, names: Sequence[str]) -> Tensor:
        """`[K, D]`, with zeros in the columns of the members that embed no text."""
        device = next(self.parameters(), torch.empty(0)).device
        blank = torch.zeros(1, max(each.channels for each in self._formats), *self._size, device=device)
        columns = [
            functional.normalize(member.embed_text(names).float().cpu())
            if _has_text_space(self.backbones[index])
            else torch.zeros(len(names), self._call_member(index, blank).shape[1])
            for index, member in enumerate(self._members)
        ]
        return torch.cat(columns, dim=1)

    def convert_weights(self, weights: Mapping[str, Tensor], source: Self) -> Mapping[str, Tensor]:
        converted: dict[str, Tensor] = {}
        for index, (member, source_member) in enumerate(zip(self._members, source.backbones, strict=True)):
            prefix = f"members.{index}."
            state = {name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)}
            converted |= {prefix + name: each for name, each in member.convert_weights(state, source_member).items()}
        return converted

    def list_ignored_options(self, initialise: bool) -> dict[str, str]:
        return {
            f"backbones.{index}.{name}": message
            for index, member in enumerate(self._members)
            for name, message in member.list_ignored_options(initialise).items()
        }

    def _call_member(self, index: int, images: Tensor) -> Tensor:
        member = self._members[index]
        inputs, output = self._preprocess(images, self._formats[index]), self.backbones[index].output
        features: Tensor = member(inputs) if output == "auto" else member.compute_output(inputs, output)
        return features.flatten(1)

    def _preprocess(self, images: Tensor, image_format: ImageFormat) -> Tensor:
        """If training changes the size of `images`, each member's size changes in proportion."""
        height, width = images.shape[2:]
        size = round(image_format.height * height / self._size[0]), round(image_format.width * width / self._size[1])
        crop_height, crop_width = (round(each * image_format.crop_share / self._crop_share) for each in (height, width))
        top, left = (height - crop_height) // 2, (width - crop_width) // 2
        images = images[:, :, top : top + crop_height, left : left + crop_width]
        if images.shape[2:] != size:
            mode = "bilinear" if image_format.interpolation == "bilinear" else "bicubic"
            images = functional.interpolate(images, size, mode=mode, antialias=True).clamp(0, 1)
        if image_format.channels < images.shape[1]:
            images = (images * images.new_tensor(_LUMA_WEIGHTS)[:, None, None]).sum(dim=1, keepdim=True)
        mean, std = (images.new_tensor(each)[:, None, None] for each in (image_format.mean, image_format.std))
        return (images - mean) / std


def _has_text_space(member: Backbone) -> bool:
    """Whether its text vectors are in the space of the output that it contributes."""
    return member.embeds_text and member.output == "auto"

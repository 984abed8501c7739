"""The built-in backbones."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_backbone() -> list[Entry]:
    return create_entries(
        __name__,
        ("conv4", "Conv4", "The four-block network of the few-shot papers"),
        ("joined", "Joined", "The concatenated features of several backbones"),
        ("open_clip", "OpenClip", "A CLIP-like model from open_clip, which also embeds class names"),
        ("resnet12", "ResNet12", "The residual network of the few-shot papers"),
        ("timm", "Timm", "Any timm model, with its own preprocessing"),
        ("torchvision", "Torchvision", "Any torchvision classifier, with its own preprocessing"),
    )

"""The built-in augmentations."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_augmentation() -> list[Entry]:
    return create_entries(
        __name__,
        ("affine", "Affine", "Rotation, shear, zoom and shift"),
        ("colour", "Colour", "Brightness, contrast and saturation"),
        ("crop", "Crop", "A random part, enlarged"),
        ("elastic", "Elastic", "A smooth warp"),
        ("flip", "Flip", "A left-to-right mirror"),
        ("new_classes", "NewClasses", "Rotates and mirrors whole classes into new ones"),
        ("noise", "Noise", "Gaussian noise"),
    )

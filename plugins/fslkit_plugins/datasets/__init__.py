"""The built-in data sets."""

from fslkit import Entry, hookimpl
from fslkit_plugins.entries import create_entries


@hookimpl
def fsl_dataset() -> list[Entry]:
    return create_entries(
        __name__,
        ("cub", "Cub", "CUB-200 birds with class attributes, in either zero-shot split"),
        ("features", "Features", "Precomputed features in an .npz file"),
        ("folder", "Folder", "Your own images, in one directory for each class"),
        ("glyphs", "Glyphs", "A demo set drawn from matplotlib's fonts"),
        ("market1501", "Market1501", "FS-Market1501: people seen by six cameras"),
        ("miniimagenet", "MiniImageNet", "100 ImageNet classes at 84 px, in the split of Ravi and Larochelle"),
        ("omniglot", "Omniglot", "Handwritten characters, in the split of Vinyals et al."),
        ("unlabelled", "Unlabelled", "Your own images, with no labels"),
        ("xian", "Xian", "The zero-shot features of Xian et al., from res101.mat and att_splits.mat"),
    )

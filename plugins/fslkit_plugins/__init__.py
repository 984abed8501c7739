"""The built-in components: one package for each slot, one module for each method. They use only the public API."""

from importlib import resources
from pathlib import Path

from fslkit import hookimpl
from fslkit_plugins.adapters import fsl_adapter as fsl_adapter
from fslkit_plugins.augmentations import fsl_augmentation as fsl_augmentation
from fslkit_plugins.backbones import fsl_backbone as fsl_backbone
from fslkit_plugins.classifiers import fsl_classifier as fsl_classifier
from fslkit_plugins.datasets import fsl_dataset as fsl_dataset
from fslkit_plugins.losses import fsl_loss as fsl_loss
from fslkit_plugins.metrics import fsl_metric as fsl_metric
from fslkit_plugins.pseudo_labellers import fsl_pseudo_labeller as fsl_pseudo_labeller
from fslkit_plugins.query_encoders import fsl_query_encoder as fsl_query_encoder
from fslkit_plugins.samplers import fsl_sampler as fsl_sampler


@hookimpl
def fsl_recipes() -> Path:
    """In a checkout, its own recipes: the installed copy goes stale as they are edited."""
    checkout = Path(__file__).parents[2]
    if (checkout / "recipes").is_dir() and (checkout / "plugins" / __name__).is_dir():
        return checkout / "recipes"
    return Path(str(resources.files("fslkit_recipes") / "quickstart.toml")).parent

"""The base class of each slot, by the slot's name."""

from fslkit.contracts.adapter import Adapter
from fslkit.contracts.augmentation import Augmentation
from fslkit.contracts.backbone import Backbone
from fslkit.contracts.classifier import Classifier
from fslkit.contracts.component import Component
from fslkit.contracts.dataset import Dataset
from fslkit.contracts.loss import Loss
from fslkit.contracts.metric import Metric
from fslkit.contracts.pseudo_labeller import PseudoLabeller
from fslkit.contracts.query_encoder import QueryEncoder
from fslkit.contracts.sampler import Sampler

CONTRACTS: dict[str, type[Component]] = {
    "dataset": Dataset,
    "pseudo_labeller": PseudoLabeller,
    "sampler": Sampler,
    "augmentation": Augmentation,
    "backbone": Backbone,
    "adapter": Adapter,
    "query_encoder": QueryEncoder,
    "classifier": Classifier,
    "loss": Loss,
    "metric": Metric,
}

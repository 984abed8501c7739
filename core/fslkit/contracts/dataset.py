"""The data set slot."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from fslkit.base.options import option
from fslkit.contracts.component import Component
from fslkit.data.split import Split


class Dataset(Component):
    """Loads named splits of images or feature vectors. A subclass implements `load`."""

    benchmark: ClassVar[bool] = False
    """A published benchmark, whose pixels, splits, episodes and attributes are used as its protocol has them."""
    data_version: int = 2
    """The recipe's `data_version`, which the engine sets before `load`."""
    random_splits: bool = False
    """`load` sets this if it assigned classes to splits at random. Runs then record them, and intervals cover it."""
    recorded_classes: Mapping[str, Sequence[str]] | None = None
    """Set before `load` when a stored run is opened: the classes that it recorded for each split."""
    train_on_validation: bool = option(False, "Add the validation classes to the training split.")
    test_seen: float = option(
        0.0,
        "Hold out this fraction of each training and validation class, for generalised zero-shot.",
        at_least=0,
        at_most=0.5,
    )

    @abstractmethod
    def load(self) -> Mapping[str, Split]:
        """Return the splits by name, usually "train", "validation" and "test".

        Their classes are disjoint, except for "test_seen", which holds other images of the training and validation
        classes.
        """

    def is_local(self) -> bool:
        """False if `load` would download. `fsl check` then does not load the data."""
        return True

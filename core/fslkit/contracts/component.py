"""The base classes that the components of all slots share."""

from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import dataclass_transform

import attrs
import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError
from fslkit.contracts.episodes import Classes
from fslkit.data.images.format import ImageFormat

LoggedScalars = list[tuple[nn.Module, str, Tensor | float]]
_logged_scalars: ContextVar[LoggedScalars | None] = ContextVar("logged_scalars", default=None)


@attrs.frozen(kw_only=True)
class Shapes:
    """The sizes that a component needs to build its layers."""

    image: ImageFormat | None
    """None if the data set holds feature vectors."""
    feature_map: tuple[int, ...]
    """The shape of the backbone's output for one image, before it is flattened."""
    features: int
    """D at this component's input: the backbone's for a classifier, and the projection's for later components."""
    attributes: int
    """Attributes per class, or 0."""
    ways: int = 5
    """Classes in a training episode."""


@dataclass_transform(kw_only_default=True, eq_default=False)
class Component(nn.Module, ABC):
    """Every subclass becomes an attrs class whose `option` fields are its options.

    Instantiation must be cheap: create layers in `build`. Refuse incompatible options by raising `FslError` in
    `__attrs_post_init__`.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        attrs.define(
            cls, slots=False, eq=False, repr=False, kw_only=True, auto_attribs=False, on_setattr=attrs.setters.NO_OP
        )

    def __attrs_pre_init__(self) -> None:
        nn.Module.__init__(self)

    @property
    def capturable(self) -> bool:
        """Whether its part of a training step can be recorded as a CUDA graph. Set `capturable = True` to declare it.

        It must then never read a tensor's value on the host (`item`, `tolist`, `nonzero`, a boolean mask as an index,
        `if tensor`), and must update all state that changes between steps in place, in tensors.
        """
        return False

    def start_round(self, number: int, classes: Classes) -> None:
        """Called on every training component except the data set, once round `number` (from 0) has its labels."""

    def log_scalar(self, name: str, value: Tensor | float) -> None:
        """Log a scalar from a training step, without host synchronisation. No-op elsewhere, as in scoring or sampling.

        Its mean since the previous `step` record goes into the next, under `scalars` and a key such as
        `classifier.NAME` or `loss.softmax.NAME`: in metrics.jsonl, the `Recorded` event and TensorBoard.
        """
        if torch.compiler.is_compiling() or (scalars := _logged_scalars.get()) is None:
            return
        if isinstance(value, Tensor):
            if value.numel() != 1:
                raise FslError(f"log_scalar('{name}') needs one value, not shape {list(value.shape)}. Pass its mean.")
            value = value.detach().reshape(()).to(torch.float32, copy=True)
        scalars.append((self, name, value))


class Head(Component):
    """A component whose input is features."""

    def build(self, shapes: Shapes) -> None:
        """Create the layers, if there are any."""


@contextmanager
def collect_scalars() -> Iterator[LoggedScalars]:
    """Yield a list that receives the component, name and value of each `log_scalar` call in the context."""
    scalars: LoggedScalars = []
    token = _logged_scalars.set(scalars)
    try:
        yield scalars
    finally:
        _logged_scalars.reset(token)

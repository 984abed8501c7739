"""Detects, on a CPU, the operations that would make the host wait for a tensor's value on a GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CONVERSION_NAMES = ("tolist", "numpy", "__array__", "cpu")
"""On a CPU, these reach no operator."""


class HostReadError(AssertionError):
    def __init__(self, operation: object) -> None:
        super().__init__(
            f"It declares capturable, but reads a tensor's value on the host, in {operation}. Use tensor operations "
            "with fixed shapes, such as torch.where, or remove capturable."
        )


class _OperatorGuard(TorchDispatchMode):
    is_enabled = True

    def __torch_dispatch__(
        self, operator: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if self.is_enabled and _reads_values(operator, args, kwargs or {}):
            raise HostReadError(operator)
        return operator(*args, **kwargs or {})


def _reads_values(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    name = operator.overloadpacket.__name__
    if name in ("index", "index_put", "index_put_"):
        has_mask = any(each is not None and each.dtype == torch.bool for each in args[1])
        return has_mask and (name == "index" or args[2].numel() > 1)  # assigning a scalar is a masked_fill
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name == "_linalg_check_errors" or not _DATA_DEPENDENT_TAGS.isdisjoint(operator.tags)


class _FunctionGuard(TorchFunctionMode):
    def __init__(self, operator_guard: _OperatorGuard) -> None:
        super().__init__()
        self._operator_guard = operator_guard

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (name := getattr(function, "__name__", "")) in _CONVERSION_NAMES:
            raise HostReadError(f"Tensor.{name}")
        # With `num_classes`, only the CPU implementation of `one_hot` reads the labels, to validate them.
        if function is functional.one_hot and (args[1] if len(args) > 1 else kwargs.get("num_classes", -1)) >= 0:
            self._operator_guard.is_enabled = False
        try:
            return function(*args, **kwargs)
        finally:
            self._operator_guard.is_enabled = True


@contextmanager
def forbid_host_reads() -> Iterator[None]:
    """Raise `HostReadError` from any such operation in the context."""
    operator_guard = _OperatorGuard()  # type: ignore[no-untyped-call]
    with operator_guard, _FunctionGuard(operator_guard):
        yield

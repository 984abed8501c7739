"""Disables TF32 and bfloat16 inside float32 operators, and restores the host program's settings afterwards.

torch has legacy flags (`allow_tf32`, `set_float32_matmul_precision`) and per-operator ones (`fp32_precision`).
Reading a legacy flag raises when the two disagree, and `torch.export` reads them, so both kinds are set.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

_backends: Any = torch.backends
_OPERATORS = (
    _backends.cudnn.conv,
    _backends.cudnn.rnn,
    _backends.cuda.matmul,
    _backends.mkldnn.conv,
    _backends.mkldnn.rnn,
    _backends.mkldnn.matmul,
)


class _Flags(NamedTuple):
    cudnn_allow_tf32: bool
    matmul_precision: str
    operator_precisions: tuple[str, ...]


_EXACT_FLAGS = _Flags(False, "highest", ("ieee",) * len(_OPERATORS))
_lock = threading.Lock()
_saved_flags: list[_Flags] = []
"""The host program's flags, once for each open context in any thread."""


@contextmanager
def use_exact_float32() -> Iterator[None]:
    """Run float32 convolutions and matrix products in IEEE float32 for the duration of the context.

    The flags are process-wide, so they are restored when the last open context of any thread exits.
    """
    with _lock:
        _saved_flags.append(_saved_flags[0] if _saved_flags else _swap_flags(_EXACT_FLAGS))
    try:
        yield
    finally:
        with _lock:
            host_flags = _saved_flags.pop()
            if not _saved_flags:
                _swap_flags(host_flags)


def _swap_flags(flags: _Flags) -> _Flags:
    """Set `flags`, and return the previous ones."""
    previous_precisions = tuple(operator.fp32_precision for operator in _OPERATORS)
    for operator in _OPERATORS:
        operator.fp32_precision = "ieee"
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch 2.9 deprecates the legacy flags
        try:
            cudnn_allow_tf32 = _backends.cudnn.allow_tf32
        except RuntimeError:  # it disagrees with "ieee", so it is set
            cudnn_allow_tf32 = True
        previous_flags = _Flags(cudnn_allow_tf32, torch.get_float32_matmul_precision(), previous_precisions)
        _backends.cudnn.allow_tf32 = flags.cudnn_allow_tf32
        torch.set_float32_matmul_precision(flags.matmul_precision)
    for operator, precision in zip(_OPERATORS, flags.operator_precisions, strict=True):
        operator.fp32_precision = "none"  # inherit the backend's value, unless that differs from `precision`
        if operator.fp32_precision != precision:
            operator.fp32_precision = precision
    return previous_flags

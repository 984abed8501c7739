"""A power transform that several heads share."""

from torch import Tensor


def apply_signed_power(values: Tensor, power: float) -> Tensor:
    """`sign(values) * abs(values) ** power`. A `power` below 1 gives small values more weight."""
    return values.abs().pow(power).copysign(values)

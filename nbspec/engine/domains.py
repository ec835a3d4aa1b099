"""Domains: the sets of numbers that a numeric input accepts. No domain contains NaN."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nbspec.common.types import Mask
from nbspec.data.cells import InvalidCellError
from nbspec.engine.values import NumericArray

_INFINITY_BITS = 0x7FF0_0000_0000_0000


@dataclass(frozen=True)
class Interval:
    """The finite numbers above `lower`, and `lower` itself if `includes_lower`.

    `error_message` and `error_hint` describe a number that is too low. The caller prefixes the value.
    """

    lower: float = -math.inf
    includes_lower: bool = False
    error_message: str = "is below the feature's lower bound"
    error_hint: str | None = None

    @property
    def fill_value(self) -> float:
        """A member that replaces missing and invalid values before the transforms run."""
        return 0.0 if self.test_membership(0.0) else self.lower + max(1.0, abs(self.lower))

    def test_membership(self, x: float | NumericArray) -> Mask:
        """Return whether `x`, or each element of `x`, is in the domain."""
        return (x >= self.lower if self.includes_lower else x > self.lower) & (x < math.inf)

    def contains_all(self, x: NumericArray) -> bool:
        """Test a non-empty array without allocating a mask. False negatives are allowed."""
        if self.lower == 0 and self.includes_lower and x.dtype == np.float64:
            # As unsigned integers, NaN, infinities and negative numbers all exceed the valid values.
            return bool(x.view(np.uint64).max() < _INFINITY_BITS)
        if self.lower > -math.inf and not self.test_membership(float(x.min())):
            return False
        if x.dtype.kind != "f":
            return True
        flat = x.ravel("K")
        return math.isfinite(flat.dot(flat))

    def build_error(self, value: float) -> InvalidCellError:
        """Return the error for `value`, which is outside the domain."""
        if value <= self.lower > -math.inf:
            return InvalidCellError(self.error_message, self.error_hint)
        return InvalidCellError("is not finite", "correct it, or leave the cell empty")


@dataclass(frozen=True)
class ValueSet:
    """The distinct finite numbers in `values`. `error_message` describes any other number."""

    values: tuple[float, ...]
    error_message: str = "is not one of the feature's allowed values"
    error_hint: str | None = None

    @property
    def lower(self) -> float:
        return min(self.values)

    @property
    def fill_value(self) -> float:
        """A member that replaces missing and invalid values before the transforms run."""
        return self.lower

    def test_membership(self, x: float | NumericArray) -> Mask:
        """Return whether `x`, or each element of `x`, is in the domain."""
        return np.isin(x, self.values) if isinstance(x, np.ndarray) else x in self.values

    def contains_all(self, x: NumericArray) -> bool:
        """Test a non-empty array. Integer and boolean arrays need at most one pass against {0, 1}."""
        if x.dtype.kind != "f" and self.values == (0, 1):
            return x.dtype.kind == "b" or bool(x.view(x.dtype.str.replace("i", "u")).max() <= 1)
        return bool(sum(np.count_nonzero(x == value) for value in self.values) == x.size)

    def build_error(self, value: float) -> InvalidCellError:
        """Return the error for `value`, which is outside the domain."""
        return InvalidCellError(self.error_message, self.error_hint)


@dataclass(frozen=True)
class ExtendedReals:
    """All numbers and both infinities, which fall in the outer bins of a binned input."""

    lower: ClassVar[float] = -math.inf
    fill_value: ClassVar[float] = 0.0

    def test_membership(self, x: float | NumericArray) -> Mask:
        """Return whether `x`, or each element of `x`, is in the domain."""
        return x == x

    def contains_all(self, x: NumericArray) -> bool:
        """Test a non-empty array without allocating a mask."""
        return x.dtype.kind != "f" or not math.isnan(x.max())

    def build_error(self, value: float) -> InvalidCellError:
        """Return the error for NaN."""
        return InvalidCellError("is not a number")


Domain = Interval | ValueSet | ExtendedReals

NOT_BOOLEAN_MESSAGE = "is not 1/0, true/false, yes/no, y/n or t/f"

FINITE = Interval()
EXTENDED_REALS = ExtendedReals()
POSITIVE = Interval(0.0, False, "is not above 0, as a lognormal value must be", "use `edges`")
NON_NEGATIVE = Interval(
    0.0,
    True,
    "is negative, but a count must be >= 0",
    "if it marks a missing value, add it to `missing_values`",
)
BOOLEAN = ValueSet((0.0, 1.0), NOT_BOOLEAN_MESSAGE, "to read any number, set `binarize`")

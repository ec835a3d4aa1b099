"""Forms: the arithmetic that every family lowers to. The last axis of each array is the class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from nbspec.common.types import Floats, Indices, Mask
from nbspec.engine.values import NumericArray


@dataclass(frozen=True, eq=False)
class _Form(ABC):
    @abstractmethod
    def multiply_by(self, factor: float) -> Self:
        """Return the form whose finite values are `factor` times this one's."""

    def reorder_classes(self, class_indices: Indices) -> Self:
        return self._map_arrays(lambda array: array[..., class_indices])

    def zeros_like(self) -> Self:
        """Return a form of the same type and shape whose value is always 0."""
        return self._map_arrays(np.zeros_like)

    @property
    def has_zero_probability(self) -> bool:
        """Whether some value makes some class impossible."""
        return False

    @property
    def is_uniform(self) -> bool:
        """Whether the value is finite and equal for every class."""
        return not self.has_zero_probability and all(
            (array == array[..., :1]).all() for array in self._get_arrays().values()
        )

    def _get_arrays(self) -> dict[str, NumericArray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _map_arrays(self, function: Callable[[NumericArray], NumericArray]) -> Self:
        return replace(self, **{name: function(array) for name, array in self._get_arrays().items()})


@dataclass(frozen=True, eq=False)
class Quadratic(_Form):
    """constant + scale × (x − centre)². Each array has shape (classes,)."""

    constant: Floats
    scale: Floats
    centre: Floats

    def multiply_by(self, factor: float) -> Self:
        return replace(self, constant=self.constant * factor, scale=self.scale * factor)


@dataclass(frozen=True, eq=False)
class Linear(_Form):
    """Σ (constant + x × coefficient) over the non-missing columns or tokens.

    Each array has shape (columns or tokens, classes), and the numbers are finite. A class is impossible
    where `impossible_if_positive` is set and x > 0, or where `impossible_if_zero` is set and x = 0. The
    first mask requires x >= 0, and the second x in {0, 1}.
    """

    constant: Floats
    coefficient: Floats
    impossible_if_positive: Mask
    impossible_if_zero: Mask

    def multiply_by(self, factor: float) -> Self:
        return replace(self, constant=self.constant * factor, coefficient=self.coefficient * factor)

    @property
    def has_zero_probability(self) -> bool:
        return bool(self.impossible_if_positive.any() or self.impossible_if_zero.any())


@dataclass(frozen=True, eq=False)
class Table(_Form):
    """A lookup in `rows`, of shape (levels or bins, classes). An impossible class has −inf."""

    rows: Floats

    def multiply_by(self, factor: float) -> Self:
        return replace(self, rows=self.rows * factor)

    @property
    def has_zero_probability(self) -> bool:
        return bool(np.isinf(self.rows).any())


@dataclass(frozen=True, eq=False)
class FlooredForm(_Form):
    """weight × max(log density, floor) + offset. Each array has shape (classes,)."""

    floor: Floats
    weight: Floats
    offset: Floats

    def multiply_by(self, factor: float) -> Self:
        return replace(self, weight=self.weight * factor, offset=self.offset * factor)

    def evaluate(self, x: Floats) -> Floats:
        """Return the value for `x` of shape (rows,), of shape (classes, rows)."""
        floored = np.fmax(self._compute_log_density(x), self.floor[:, None])
        return self.weight[:, None] * floored + self.offset[:, None]

    @abstractmethod
    def _compute_log_density(self, x: Floats) -> Floats: ...


@dataclass(frozen=True, eq=False)
class FlooredQuadratic(FlooredForm):
    """The log density is constant + scale × (x − centre)²."""

    constant: Floats
    scale: Floats
    centre: Floats

    def _compute_log_density(self, x: Floats) -> Floats:
        return self.constant[:, None] + self.scale[:, None] * (x - self.centre[:, None]) ** 2


@dataclass(frozen=True, eq=False)
class FlooredPoisson(FlooredForm):
    """The log density is x × log(rate) − rate − log(x!)."""

    rate: Floats

    def _compute_log_density(self, x: Floats) -> Floats:
        rate = self.rate[:, None]
        return np.where(x > 0, x * np.log(rate), 0) - rate + compute_negative_log_factorial(x)


def compute_negative_log_factorial(x: Floats) -> Floats:
    """Return −log(x!) for counts `x`, which may be fractional."""
    counts = np.unique(x)
    log_factorials = [math.lgamma(count + 1) if count < 1e305 else math.inf for count in counts.tolist()]
    return -np.array(log_factorials)[np.searchsorted(counts, x)]


Form = Quadratic | Linear | Table | FlooredQuadratic | FlooredPoisson

"""Labelled predictions, and the additive sums over them."""

from dataclasses import dataclass
from operator import add

import numpy as np

from nbspec.common.types import Floats, Indices, Mask
from nbspec.errors import DataError

_EPSILON = np.finfo(float).eps


@dataclass(frozen=True)
class MetricTotals:
    """The additive sums from which accuracy and log loss are computed."""

    row_count: int = 0
    total_weight: float = 0.0
    correct_weight: float = 0.0
    weighted_loss: float = 0.0

    def __post_init__(self) -> None:
        if not np.isfinite([2 * self.total_weight, self.weighted_loss]).all():
            raise DataError("the sample weights are too large to sum in float64; rescale them")

    @classmethod
    def from_rows(
        cls, is_correct: Mask, true_class_probabilities: Floats, weights: Floats | None
    ) -> "MetricTotals":
        """Sum over rows. Every argument has shape (rows,)."""
        losses = -np.log(true_class_probabilities.clip(_EPSILON, 1 - _EPSILON))
        sums = (sum_weighted(values, weights) for values in (np.ones(len(losses)), is_correct, losses))
        return cls(len(losses), *sums)

    def __add__(self, other: "MetricTotals") -> "MetricTotals":
        return MetricTotals(*map(add, vars(self).values(), vars(other).values()))

    @property
    def accuracy(self) -> float:
        return self.correct_weight / self.total_weight

    @property
    def log_loss(self) -> float:
        return self.weighted_loss / self.total_weight


@dataclass(frozen=True)
class LabelledPredictions:
    """A batch's true and predicted class indices (-1: abstention), and probabilities as (classes, rows)."""

    true_indices: Indices
    predicted_indices: Indices
    probabilities: Floats
    weights: Floats | None

    def __len__(self) -> int:
        return len(self.true_indices)

    def compute_totals(self) -> MetricTotals:
        probabilities = self.probabilities[self.true_indices, np.arange(len(self))]
        is_correct = self.predicted_indices == self.true_indices
        return MetricTotals.from_rows(is_correct, probabilities, self.weights)

    def select_rows(self, rows: Indices) -> "LabelledPredictions":
        weights = None if self.weights is None else self.weights[rows]
        return LabelledPredictions(
            self.true_indices[rows], self.predicted_indices[rows], self.probabilities[:, rows], weights
        )


@np.errstate(over="ignore")
def sum_weighted(values: Floats | Mask, weights: Floats | None) -> float:
    return float(values.sum() if weights is None else (values * weights).sum())


def divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None

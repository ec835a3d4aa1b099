"""Compare candidate features for one column by cross-validated log loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.draft.leave_one_out import compute_case_gains

FeatureSettings = Mapping[str, Any]
"""A feature's keys in a spec, as JSON values."""

CATEGORICAL: FeatureSettings = {"type": "categorical"}


@dataclass(frozen=True)
class Candidate:
    """A feature with its held-out log loss: per case, shape (cases,), and summed over rows."""

    settings: FeatureSettings
    case_losses: Floats
    total_loss: float


class ColumnCrossValidator:
    """Compares leave-one-out losses over the rows in which one column has a value.

    Rows with the same value and class are scored once, as one weighted case.

    Args:
        value_indices: Each row's index among the column's distinct values, shape (rows,).
        class_indices: Each row's class index, shape (rows,).

    Attributes:
        value_indices, class_indices, case_weights: Shape (cases,). Classes are renumbered from 0 to
            `class_count` - 1, omitting those without rows.
    """

    def __init__(self, value_indices: Indices, class_indices: Indices) -> None:
        present_classes, class_indices = np.unique(class_indices, return_inverse=True)
        self.class_count = len(present_classes)
        cases, row_counts = np.unique(
            value_indices * np.intp(self.class_count) + class_indices, return_counts=True
        )
        self.value_indices, self.class_indices = np.divmod(cases, self.class_count)
        self.case_weights = row_counts.astype(float)
        self._log_prior = np.log(np.bincount(class_indices) / len(class_indices))

    @cached_property
    def prior_baseline(self) -> Candidate:
        """The model that predicts the class prior."""
        return self._build_candidate({}, -self._log_prior[self.class_indices])

    def is_significantly_better(self, first: Candidate, second: Candidate, standard_errors: float) -> bool:
        """Return whether `first` has a lower loss by `standard_errors` (paired), by 1 nat and by 0.05%."""
        improvement = second.total_loss - first.total_loss
        residuals = second.case_losses - first.case_losses - improvement / self.case_weights.sum()
        standard_error = np.sqrt(self.case_weights @ residuals**2)
        return improvement > max(standard_errors * standard_error, 1, 5e-4 * second.total_loss)

    def compute_loss_reduction(self, candidate: Candidate) -> float:
        """Return the fraction of the prior's log loss that `candidate` removes."""
        if self.class_count < 2:
            return 0
        return max(0, 1 - candidate.total_loss / self.prior_baseline.total_loss)

    def score_levels(self) -> Candidate:
        """Score the categorical feature with one level per distinct value."""
        level_counts = np.bincount(self.value_indices, self.case_weights)[self.value_indices]
        gains = compute_case_gains(
            self.case_weights, level_counts, np.exp(self._log_prior[self.class_indices])
        )
        return self._build_candidate(CATEGORICAL, self.prior_baseline.case_losses - gains)

    def _build_candidate(self, settings: FeatureSettings, case_losses: Floats) -> Candidate:
        return Candidate(settings, case_losses, float(self.case_weights @ case_losses))

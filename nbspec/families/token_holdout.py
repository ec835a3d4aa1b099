"""Closed-form leave-one-out terms of a multinomial text feature, for calibration and drafting."""

from dataclasses import dataclass

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.engine.values import CooMatrix

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class HoldoutSums:
    """The parts of the leave-one-out terms that add up over disjoint sets of tokens.

    Attributes:
        log_counts: Σ x log(count + α) over each row's known tokens, of shape (classes, rows).
        lengths: Σ x over each row's known tokens, of shape (rows,).
        totals: Σ (count + α) over all tokens, of shape (classes,), before a row is left out.
        removed: What leaving out each row takes from the total of its class, of shape (rows,).
    """

    log_counts: Floats
    lengths: Floats
    totals: Floats
    removed: Floats

    def __add__(self, other: "HoldoutSums") -> "HoldoutSums":
        return HoldoutSums(
            self.log_counts + other.log_counts,
            self.lengths + other.lengths,
            self.totals + other.totals,
            self.removed + other.removed,
        )

    def compute_terms(self, class_indices: Indices, normalize_length: bool) -> Floats:
        """Return the terms, of shape (classes, rows)."""
        log_totals = np.repeat(np.log(self.totals)[:, None], len(class_indices), axis=1)
        remaining_totals = np.maximum(self.totals[class_indices] - self.removed, _TOLERANCE)
        log_totals[class_indices, np.arange(len(class_indices))] = np.log(remaining_totals)
        terms = self.log_counts - self.lengths * log_totals
        return terms / np.sqrt(np.maximum(self.lengths, 1)) if normalize_length else terms


class LeaveOneOut:
    """Scores rows that are part of `counts` as if each had not been counted.

    Args:
        x: The rows' token occurrences, of shape (rows, tokens), with no `data`.
        counts: The stored counts, of shape (tokens, classes).
        class_indices: Each row's class.
        weights: The weight that is left out of each row.
        row_counts: The number of data rows that each of `weights` belongs to.
        min_rows, min_count: A token that falls below either would be pruned, and so is unknown.
    """

    def __init__(
        self,
        x: CooMatrix,
        counts: Floats,
        class_indices: Indices,
        weights: Floats,
        row_counts: Floats,
        min_rows: int,
        min_count: int = 1,
    ) -> None:
        self._counts, self._class_indices = counts, class_indices
        x, row_count = x.sum_duplicates(), x.shape[0]
        assert x.data is not None
        removed = x.data * weights[x.rows]
        totals, removed_rows = counts.sum(axis=1), row_counts[x.rows]
        # `counts` are weighted, so the number of rows outside `x` is estimated from the mean weight.
        other_counts = np.maximum(totals - np.bincount(x.columns, removed, len(totals)), 0)
        token_rows = np.bincount(x.columns, removed_rows, len(totals)) + other_counts * (
            row_counts.sum() / weights.sum()
        )
        remaining = totals[x.columns] - removed
        is_known = remaining > (min_count - _TOLERANCE if min_count > 1 else _TOLERANCE * removed)
        if min_rows > 1:
            is_known &= token_rows[x.columns] - removed_rows > min_rows - 0.5
        rows, columns, self._data = x.rows[is_known], x.columns[is_known], x.data[is_known]
        self._x = CooMatrix(rows, columns, None if (self._data == 1).all() else self._data, x.shape)
        self._true_class_counts = np.maximum(counts[columns, class_indices[rows]] - removed[is_known], 0)
        self._lengths = np.bincount(rows, self._data, row_count).astype(float)
        self._removed = np.bincount(x.rows, removed, row_count).astype(float)

    def compute_sums(self, alpha: float) -> HoldoutSums:
        """Return the sums for a smoothing `alpha` > 0."""
        row_count = len(self._class_indices)
        log_counts = np.ascontiguousarray((self._x @ np.log(self._counts + alpha)).T)
        true_class_logs = self._data * np.log(self._true_class_counts + alpha)
        log_counts[self._class_indices, np.arange(row_count)] = np.bincount(
            self._x.rows, true_class_logs, row_count
        )
        totals = self._counts.sum(axis=0) + alpha * len(self._counts)
        return HoldoutSums(log_counts, self._lengths, totals, self._removed)

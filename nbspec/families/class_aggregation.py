"""Weighted sums over the rows of a batch, grouped by class."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.engine.values import CooMatrix, InputMatrix, to_coo_matrix
from nbspec.errors import DataError, ErrorCode
from nbspec.families.statistics import MAX_CELLS, safe_divide, subtract_with_tolerance

_MAX_UNSORTED_CLASSES = 6  # up to this count, one pass per class is faster than sorting the rows
_MAX_UNSEGMENTED_CLASSES = 3  # the same for row-major matrices, whose rows are cheap to gather
_MIN_SEGMENT_CELLS = 4096  # on average; below it, the calls for each class cost more than they save
_PILOT_ROWS_PER_CLASS = 32


class ClassAggregator:
    """Aggregates the rows of one batch by class.

    Attributes:
        class_indices: Each row's class, of shape (rows,).
        weights: Each row's weight, or None for weights of 1.
        rows: The total weight of each class, of shape (classes,).
    """

    def __init__(self, class_indices: Indices, class_count: int, weights: Floats | None) -> None:
        self.class_indices, self.class_count, self.weights = class_indices, class_count, weights
        self.rows = np.bincount(class_indices, weights, class_count).astype(float)

    def sum_values(self, x: Any) -> Floats:
        """Sum a NumPy, SciPy or COO matrix of shape (rows, columns) to shape (columns, classes)."""
        if self.class_count > _MAX_UNSEGMENTED_CLASSES and self._has_large_segments(x):
            sums = np.zeros((self.class_count, x.shape[1]))
            for index, weights, segment in self._iter_segments(x):
                np.dot(weights, segment, out=sums[index])
            return sums.T
        if self.class_count <= _MAX_UNSORTED_CLASSES and not isinstance(x, CooMatrix):
            if not isinstance(x, np.ndarray):
                return x.T @ self._membership_matrix.T
            x = x.astype(float, copy=False)
            return np.array([membership.dot(x) for membership in self._membership_matrix]).T
        if isinstance(x, np.ndarray):
            return self._sum_sorted(x)
        matrix = to_coo_matrix(x)
        values = matrix.data
        if self.weights is not None:
            values = self.weights[matrix.rows] * (1 if values is None else values)
        keys = matrix.columns * np.intp(self.class_count) + self.class_indices[matrix.rows]
        return self._count_keys(keys, values, x.shape[1])

    def count_codes(self, codes: Indices, code_count: int) -> Floats:
        """Count the codes in a matrix of shape (columns, rows). The result is (code_count, classes)."""
        weights = None if self.weights is None else np.tile(self.weights, len(codes))
        keys = np.multiply(codes, self.class_count, dtype=np.intp)
        keys += self.class_indices
        return self._count_keys(keys.ravel(), weights, code_count)

    def count_missing(self, values: InputMatrix) -> Floats:
        """Return the weight of the rows in which each column is missing, of shape (columns, classes)."""
        if values.missing is None:
            return np.zeros((values.x.shape[1], self.class_count))
        return self.sum_values(values.missing)

    def count_present(self, values: InputMatrix) -> Floats:
        """Return the weight of the rows in which each column has a value, of shape (columns, classes)."""
        if values.missing is None:
            return np.tile(self.rows, (values.x.shape[1], 1))
        if isinstance(values.missing, np.ndarray):
            return self.sum_values(~values.missing)
        return subtract_with_tolerance(self.rows, self.count_missing(values))

    def compute_moments(self, values: InputMatrix) -> tuple[Floats, Floats, Floats]:
        """Return the weight, mean and variance of the present values, each of shape (columns, classes).

        This is the shifted-data algorithm, which avoids cancellation by subtracting an estimate of the mean.
        """
        rows = self.count_present(values)
        is_worth_gathering = self.class_count > _MAX_UNSEGMENTED_CLASSES or values.x.shape[1] >= 64
        if is_worth_gathering and values.missing is None and self._has_large_segments(values.x):
            center, shift, mean_square = safe_divide(self._sum_segment_moments(values.x), self.rows)
            mean, variance = center + shift, mean_square - shift**2
        else:
            mean = self._estimate_means(values)
            for _ in range(2):
                shift, variance = self._compute_shifted_moments(values, mean, rows)
                mean = mean + shift
                if not ((shift**2 > 9 * variance) & (np.abs(shift) > 1e-13 * np.abs(mean))).any():
                    break
        variance[variance <= 1e-9 * shift**2] = 0  # constant values, whose mean had a rounding error
        return rows, mean, variance

    def _estimate_means(self, values: InputMatrix) -> Floats:
        step = max(1, len(self.class_indices) // (_PILOT_ROWS_PER_CLASS * self.class_count))
        pilot = InputMatrix(
            values.x[::step].copy(), None if values.missing is None else values.missing[::step]
        )
        weights = None if self.weights is None else self.weights[::step]
        aggregator = ClassAggregator(self.class_indices[::step], self.class_count, weights)
        return safe_divide(aggregator.sum_values(pilot.x), aggregator.count_present(pilot))

    def _compute_shifted_moments(
        self, values: InputMatrix, center: Floats, rows: Floats
    ) -> tuple[Floats, Floats]:
        """Return the means minus `center`, and the variances."""
        x, indices = values.x, self.class_indices
        z = center.take(indices, axis=1).T if x.flags.f_contiguous else center.T.copy().take(indices, axis=0)
        np.subtract(x, z, out=z)
        if values.missing is not None:
            z *= ~values.missing
        shift = safe_divide(self.sum_values(z), rows)
        return shift, safe_divide(self.sum_values(np.square(z, out=z)), rows) - shift**2

    def _sum_segment_moments(self, x: Floats) -> Floats:
        """Return the sums of x, of x − mean, and of (x − mean)², with shape (3, columns, classes)."""
        sums = np.zeros((3, self.class_count, x.shape[1]))
        for index, weights, segment in self._iter_segments(x):
            segment -= np.dot(weights, segment, out=sums[0, index]) / self.rows[index]
            np.dot(weights, segment, out=sums[1, index])
            np.dot(weights, np.square(segment, out=segment), out=sums[2, index])
        return sums.transpose(0, 2, 1)

    def _has_large_segments(self, x: Any) -> bool:
        is_row_major = isinstance(x, np.ndarray) and x.flags.c_contiguous and x.shape[1] >= 8
        return is_row_major and x.size >= _MIN_SEGMENT_CELLS * self.class_count

    def _iter_segments(self, x: Floats) -> Iterator[tuple[int, Floats, Floats]]:
        """Yield the index, the weights and a copy of the rows of each class that has any weight."""
        order, non_empty, offsets = self._class_segments
        weights = np.ones(len(order)) if self.weights is None else self.weights[order]
        starts = offsets.tolist()
        for index, start, stop in zip(non_empty.tolist(), starts, [*starts[1:], len(order)], strict=True):
            if self.rows[index]:
                yield index, weights[start:stop], x.take(order[start:stop], axis=0).astype(float, copy=False)

    @cached_property
    def _membership_matrix(self) -> Floats:
        is_member = self.class_indices == np.arange(self.class_count)[:, None]
        return is_member.astype(float) if self.weights is None else is_member * self.weights

    @cached_property
    def _class_segments(self) -> tuple[Indices, Indices, Indices]:
        """The row order that sorts by class, the non-empty classes, and their offsets in that order."""
        sizes = np.bincount(self.class_indices, minlength=self.class_count)
        non_empty = np.flatnonzero(sizes)
        order = np.argsort(self.class_indices.astype(np.uint16), kind="stable")
        return order, non_empty, (np.cumsum(sizes) - sizes)[non_empty]

    def _sum_sorted(self, x: Floats) -> Floats:
        order, non_empty, offsets = self._class_segments
        x = x.T.take(order, axis=1) if x.flags.f_contiguous else x.take(order, axis=0).T
        sums = np.zeros((len(x), self.class_count))
        weighted = x if self.weights is None else x * self.weights[order]
        sums[:, non_empty] = np.add.reduceat(weighted, offsets, 1, float)
        return sums

    def _count_keys(self, keys: Indices, weights: Floats | None, code_count: int) -> Floats:
        if code_count * self.class_count > MAX_CELLS:
            shape = f"{code_count:,} levels or tokens by {self.class_count:,} classes"
            raise DataError(
                f"{shape} is more than {MAX_CELLS:,} numbers",
                code=ErrorCode.LIMIT_EXCEEDED,
                hint="is the target, or a feature, an ID?",
            )
        counts = np.bincount(keys, weights, code_count * self.class_count)
        return counts.reshape(code_count, self.class_count).astype(float, copy=False)

"""The matrices that readers return, dense or sparse, and the operations that kernels share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbspec.common.types import Floats, Indices, Mask

_MAX_COLUMNWISE_WIDTH = 8
_GATHER_CELLS = 1 << 15

NumericArray = NDArray[Any]
"""An array of any boolean, integer or floating-point dtype."""

Matrix = Any
"""A 2-D NumPy array, a `CooMatrix` or a SciPy CSR matrix. SciPy is optional, so its type is not named."""


@dataclass(slots=True)
class CooMatrix:
    """A sparse matrix in coordinate format, so that text needs no SciPy.

    Duplicate entries are summed. `data` is None if every entry is 1.
    """

    rows: Indices
    columns: Indices
    data: Floats | None
    shape: tuple[int, int]

    def __matmul__(self, matrix: Floats) -> Floats:
        if matrix.shape[1] > _MAX_COLUMNWISE_WIDTH:
            return self._multiply_by_row_length(matrix)
        starts, columns = find_run_starts(self.rows), self.columns.astype(np.intp, copy=False)
        run_rows, result = self.rows[starts], np.zeros((matrix.shape[1], self.shape[0]))
        for total, coefficients in zip(result, matrix.T, strict=True) if len(starts) else ():
            terms = coefficients.take(columns) if len(columns) > len(matrix) else coefficients[columns]
            run_sums = np.add.reduceat(terms if self.data is None else terms * self.data, starts)
            total[:] = np.bincount(run_rows, run_sums, len(total))
        return result.T

    def _multiply_by_row_length(self, matrix: Floats) -> Floats:
        """Rows of one length form a rectangle, for which whole rows of `matrix` are gathered and summed."""
        is_sorted = (self.rows[1:] >= self.rows[:-1]).all()
        order = slice(None) if is_sorted else self.rows.argsort(kind="stable")
        columns, data = self.columns[order], None if self.data is None else self.data[order]
        lengths = np.bincount(self.rows, minlength=self.shape[0])
        starts, rows_by_length = np.cumsum(lengths) - lengths, lengths.argsort(kind="stable")
        result = np.zeros((self.shape[0], matrix.shape[1]))
        for rows in np.split(rows_by_length, find_run_starts(lengths[rows_by_length]))[1:]:
            length = int(lengths[rows[0]])
            depth = max(1, _GATHER_CELLS // (len(rows) * matrix.shape[1]))
            total = np.zeros((len(rows), matrix.shape[1]))
            entries = np.arange(length)[:, None] + starts[rows]
            for offset in range(0, length, depth):
                terms = matrix.take(columns.take(entries[offset : offset + depth]), axis=0)
                if data is not None:
                    terms *= data.take(entries[offset : offset + depth])[..., None]
                total += np.add.reduce(terms)
            result[rows] = total
        return result

    def sum_duplicates(self) -> "CooMatrix":
        """Return the same matrix with one entry per cell, sorted by row and column."""
        width = max(1, self.shape[1])
        dtype = np.int32 if self.shape[0] * width < 2**31 else np.int64  # narrow keys sort twice as fast
        keys, data = np.multiply(self.rows, width, dtype=dtype) + self.columns, self.data
        if data is None:
            keys.sort()
        else:
            order = keys.argsort(kind="stable")
            keys, data = keys[order], data[order]
        starts = find_run_starts(keys)
        if data is None:
            sums = np.diff(starts, append=len(keys)).astype(float)
        else:
            sums = np.add.reduceat(data, starts)
        keys = keys[starts]
        rows = keys // width
        return CooMatrix(rows, keys - rows * width, sums, self.shape)


@dataclass(slots=True)
class InputMatrix:
    """The values of numeric or token inputs for one batch.

    Attributes:
        x: Shape (rows, columns), with 0 for missing values.
        missing: None if no value is missing. Otherwise a mask in the format and shape of `x`, or of shape
            (rows, 1) if whole rows are missing.
        row_scales: A factor for each row of `x`, of shape (rows,), or None. Only token counts have it.
    """

    x: Matrix
    missing: Matrix | None = None
    row_scales: Floats | None = None

    def select_columns(self, columns: slice | Indices) -> "InputMatrix":
        """Return these columns of a dense or CSR matrix."""
        return InputMatrix(self.x[:, columns], None if self.missing is None else self.missing[:, columns])

    def to_dense(self) -> "InputMatrix":
        """Return a dense or CSR matrix as NumPy arrays."""
        if isinstance(self.x, np.ndarray):
            return self
        return InputMatrix(self.x.toarray(), None if self.missing is None else self.missing.toarray() != 0)

    def multiply_matrix(self, matrix: Floats) -> Floats:
        """Return `(x @ matrix).T`, of shape (classes, rows), for `matrix` of shape (columns, classes)."""
        if type(self.x) is np.ndarray:
            return multiply_transposed(self.x, matrix)
        product = (self.x @ matrix).T
        return product if self.row_scales is None else product * self.row_scales

    def sum_over_present(self, matrix: Floats, total: Floats) -> Floats:
        """Sum the rows of `matrix` over each row's non-missing columns.

        Args:
            matrix: Shape (columns, classes).
            total: The sum over all columns, of shape (classes, 1).

        Returns:
            Shape (classes, rows), or `total` itself if no value is missing.
        """
        if self.missing is None:
            return total
        if not isinstance(self.missing, np.ndarray):
            return total - (self.missing @ matrix).T
        is_present = (~self.missing).astype(float)
        return total * is_present.T if is_present.shape[1] == 1 else multiply_transposed(is_present, matrix)


InputValues = InputMatrix | Indices
"""What a reader returns: a matrix, or level or bin codes of shape (columns, rows)."""


def multiply_transposed(x: Floats, matrix: Floats) -> Floats:
    """Return `(x @ matrix).T`. `@` holds the GIL if the result is small; `dot` is slower if it is large."""
    return matrix.T.dot(x.T) if len(x) * matrix.shape[1] < 4096 else matrix.T @ x.T


def to_coo_matrix(x: Matrix) -> CooMatrix:
    """Return a sparse matrix in coordinate format, sharing its data."""
    if isinstance(x, CooMatrix):
        return x
    return CooMatrix(np.repeat(np.arange(x.shape[0]), np.diff(x.indptr)), x.indices, x.data, x.shape)


def find_run_starts(values: Indices) -> Indices:
    """Return the index of the first element of each run of equal values."""
    return np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: len(values)])


def zero_masked_values(x: Floats, mask: Mask) -> Floats:
    """Return `np.where(mask, 0, x)` for float64 `x`. Clearing bits does not branch, and is twice as fast."""
    return (x.view(np.int64) & (mask.view(np.int8) - np.int8(1))).view(float)

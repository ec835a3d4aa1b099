"""The product of a block of rows with a coefficient matrix, in the fastest way for its shape."""

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.values import InputMatrix, multiply_transposed

MAX_RELATIVE_CLASSES = 16
"""Above this class count, leaving one class out of the arithmetic saves too little."""

_MIN_SPLIT_CELLS = 1 << 13  # below this, one BLAS call is fastest
_MAX_VECTOR_PRODUCTS = 4


class CoefficientMatrix:
    """A matrix of shape (columns, classes).

    With `is_relative`, the first class's column is subtracted from every column. That shifts all scores of a
    row alike, and saves one class of the product: half of it for two classes.
    """

    def __init__(self, matrix: Floats, is_relative: bool) -> None:
        self.is_relative = is_relative and 1 < matrix.shape[1] <= MAX_RELATIVE_CLASSES
        matrix = matrix - matrix[:, :1] if self.is_relative else matrix
        self._first_class = int(self.is_relative)
        self._matrix = np.ascontiguousarray(matrix)
        self._active = np.ascontiguousarray(matrix[:, self._first_class :])
        # Matrix multiplication repacks `x`, which costs more than a few matrix-vector products.
        is_narrow = self._active.shape[1] <= _MAX_VECTOR_PRODUCTS
        self._vectors = list(np.ascontiguousarray(self._active.T)) if is_narrow else []

    def multiply_dense(self, x: Floats) -> Floats:
        """Return `(x @ matrix).T`, of shape (classes, rows)."""
        if x.size < _MIN_SPLIT_CELLS:
            return multiply_transposed(x, self._matrix)
        scores, active_scores = self._allocate_scores(len(x))
        if not (self._vectors and x.flags.forc):
            np.matmul(self._active.T, x.T, out=active_scores)
            return scores
        for vector, out in zip(self._vectors, active_scores, strict=True):
            x.dot(vector, out)
        return scores

    def multiply_values(self, values: InputMatrix) -> Floats:
        """Return the product with dense or sparse values, of shape (classes, rows)."""
        if type(values.x) is np.ndarray:
            return self.multiply_dense(values.x)
        scores, active_scores = self._allocate_scores(values.x.shape[0])
        active_scores[...] = values.multiply_matrix(self._active)
        return scores

    def _allocate_scores(self, row_count: int) -> tuple[Floats, Floats]:
        scores = np.empty((self._matrix.shape[1], row_count))
        scores[: self._first_class] = 0
        return scores, scores[self._first_class :]

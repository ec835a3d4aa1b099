"""Log-odds contributions: a form's value in one class minus its value in another, per row.

The target class is always possible, so a contribution is finite or +inf.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.engine.forms import FlooredForm, FlooredPoisson, FlooredQuadratic, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.kernels import FlooredKernel
from nbspec.engine.values import CooMatrix, InputMatrix, InputValues, Matrix, NumericArray, to_coo_matrix


@dataclass(frozen=True)
class ClassContrast:
    """The two classes that each row compares. Both arrays have shape (rows,)."""

    target_indices: Indices
    reference_indices: Indices

    def compute_difference(self, vectors: Floats) -> Floats:
        """Return target minus reference, of shape (..., rows), for `vectors` of shape (..., classes)."""
        difference = vectors.take(self.target_indices, axis=-1)
        difference -= vectors.take(self.reference_indices, axis=-1)
        return difference

    def compute_row_difference(self, scores: Floats) -> Floats:
        """Return target minus reference, of shape (rows,), for `scores` of shape (classes, rows)."""
        row_indices = np.arange(len(self.target_indices))
        return scores[self.target_indices, row_indices] - scores[self.reference_indices, row_indices]


class DenseContributions(Protocol):
    """Computes the contributions of several single-column forms of one type."""

    def compute_contributions(self, values: InputValues, contrast: ClassContrast) -> Floats:
        """Return an array of shape (forms, rows)."""


class QuadraticContributions:
    def __init__(self, forms: Sequence[Quadratic]) -> None:
        self.constant = np.array([form.constant for form in forms])
        self.scale = np.array([form.scale for form in forms])
        self.centre = np.array([form.centre for form in forms])

    def compute_contributions(self, values: InputValues, contrast: ClassContrast) -> Floats:
        assert isinstance(values, InputMatrix)
        values = values.to_dense()
        x = np.ascontiguousarray(values.x.T)

        def compute_squares(class_indices: Indices) -> Floats:
            z = x - self.centre.take(class_indices, axis=1)
            return z * self.scale.take(class_indices, axis=1) * z  # in this order, a scale of 0 gives 0

        contributions = compute_squares(contrast.target_indices)
        contributions -= compute_squares(contrast.reference_indices)
        contributions += contrast.compute_difference(self.constant)
        return contributions if values.missing is None else np.where(values.missing.T, 0, contributions)


class LinearContributions:
    def __init__(self, forms: Sequence[Linear]) -> None:
        self.form = Linear(
            np.concatenate([form.constant for form in forms]),
            np.concatenate([form.coefficient for form in forms]),
            np.concatenate([form.impossible_if_positive for form in forms]),
            np.concatenate([form.impossible_if_zero for form in forms]),
        )
        self.has_zero_probability = self.form.has_zero_probability

    def compute_contributions(self, values: InputValues, contrast: ClassContrast) -> Floats:
        assert isinstance(values, InputMatrix)
        values = values.to_dense()
        form, x, reference = self.form, values.x.T, contrast.reference_indices
        contributions = contrast.compute_difference(form.coefficient)
        contributions *= x
        contributions += contrast.compute_difference(form.constant)
        if self.has_zero_probability:
            is_impossible = np.where(
                x > 0, form.impossible_if_positive[:, reference], form.impossible_if_zero[:, reference]
            )
            contributions[is_impossible] = np.inf
        return contributions if values.missing is None else np.where(values.missing.T, 0, contributions)


class TableContributions:
    def __init__(self, forms: Sequence[Table]) -> None:
        self.class_count = forms[0].rows.shape[1]
        # Each table is flattened, with a last row of zeros for missing values.
        self.tables = [np.append(form.rows, np.zeros(self.class_count)) for form in forms]

    def compute_contributions(self, values: InputValues, contrast: ClassContrast) -> Floats:
        assert isinstance(values, np.ndarray)
        contributions = np.empty(values.shape)
        for table, codes, out in zip(self.tables, values, contributions, strict=True):
            starts = np.multiply(codes, self.class_count, dtype=np.intp)
            target_scores = table.take(starts + contrast.target_indices)
            np.subtract(target_scores, table.take(starts + contrast.reference_indices), out=out)
        return contributions


class FlooredContributions:
    def __init__(self, forms: Sequence[FlooredForm]) -> None:
        self.kernel = FlooredKernel(forms)

    def compute_contributions(self, values: InputValues, contrast: ClassContrast) -> Floats:
        return np.array(list(map(contrast.compute_row_difference, self.kernel.iter_form_scores(values))))


DENSE_CONTRIBUTIONS: HandlerTable[Callable[..., DenseContributions]] = HandlerTable(
    "An explanation",
    {
        Quadratic: QuadraticContributions,
        Linear: LinearContributions,
        Table: TableContributions,
        FlooredQuadratic: FlooredContributions,
        FlooredPoisson: FlooredContributions,
    },
)


class SparseContributions:
    """The contributions of one linear form over many tokens or columns, in time linear in the non-zeros."""

    def __init__(self, form: Linear) -> None:
        self.form = form
        self.has_zero_probability = form.has_zero_probability
        self.scores_absence = bool(form.constant.any() or form.impossible_if_zero.any())

    def compute_contributions(self, values: InputMatrix, contrast: ClassContrast) -> tuple[Floats, CooMatrix]:
        """Return the total contribution of each row's zero values, and that of each non-zero value."""
        nonzeros = _extract_nonzeros(values.x).sum_duplicates()
        rows, columns, row_count = nonzeros.rows, nonzeros.columns, nonzeros.shape[0]
        starts = np.multiply(columns, self.form.constant.shape[1], dtype=np.intp)
        flat_contrast = ClassContrast(
            starts + contrast.target_indices[rows], starts + contrast.reference_indices[rows]
        )
        assert nonzeros.data is not None
        contributions = nonzeros.data * flat_contrast.compute_difference(self._flat_coefficient)
        if values.row_scales is not None:
            contributions *= values.row_scales[rows]
        absent_total = np.zeros(row_count)
        if self.scores_absence:
            (constant, _), (is_required, _), _ = self._absence_matrices
            constant_totals, required_counts, present_counts = (
                np.broadcast_to(values.sum_over_present(matrix, total), (len(total), row_count))
                for matrix, total in self._absence_matrices
            )
            constants = flat_contrast.compute_difference(constant.ravel())
            contributions += constants
            absent_total = contrast.compute_row_difference(constant_totals)
            absent_total -= np.bincount(rows, constants, row_count)
            # A row without zero values gets exactly 0, instead of the rounding error of that subtraction.
            absent_total[present_counts[0] == np.bincount(rows, minlength=row_count)] = 0
            if self.has_zero_probability:
                met_counts = np.bincount(rows, is_required.take(flat_contrast.reference_indices), row_count)
                absent_total[
                    required_counts[contrast.reference_indices, np.arange(row_count)] > met_counts
                ] = np.inf
        if self.has_zero_probability:
            contributions[self.form.impossible_if_positive[columns, contrast.reference_indices[rows]]] = (
                np.inf
            )
        return absent_total, CooMatrix(rows, columns, contributions, nonzeros.shape)

    @cached_property
    def _flat_coefficient(self) -> Floats:
        return self.form.coefficient.ravel()

    @cached_property
    def _absence_matrices(self) -> list[tuple[Floats, Floats]]:
        """`constant`, `impossible_if_zero` and a column of ones, each with its total over the columns."""
        ones = np.ones((len(self.form.constant), 1))
        matrices: list[NumericArray] = [self.form.constant, self.form.impossible_if_zero, ones]
        return [(np.ascontiguousarray(matrix, float), matrix.sum(axis=0)[:, None]) for matrix in matrices]


def _extract_nonzeros(x: Matrix) -> CooMatrix:
    if isinstance(x, np.ndarray):
        rows, columns = np.nonzero(x)
        return CooMatrix(rows, columns, x[rows, columns], (x.shape[0], x.shape[1]))
    matrix = to_coo_matrix(x)
    if matrix.data is None:
        return matrix
    is_nonzero = matrix.data != 0
    return CooMatrix(
        matrix.rows[is_nonzero], matrix.columns[is_nonzero], matrix.data[is_nonzero], matrix.shape
    )

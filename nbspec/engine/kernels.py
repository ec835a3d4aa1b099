"""Kernels: many forms of one type, fused into a few array operations on a block of rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.forms import FlooredForm, FlooredPoisson, FlooredQuadratic, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.products import MAX_RELATIVE_CLASSES, CoefficientMatrix
from nbspec.engine.values import InputMatrix, InputValues, NumericArray

# Expanding (x − centre)² cancels terms of size scale × (centre − origin)². While their sum is below this
# limit, the rounding error stays near 1e-11.
_MAX_CANCELLATION = 2e4
_JOINT_TABLE_CELLS = 1 << 16
_GATHER_CELLS = 1 << 16


class Kernel(Protocol):
    """Evaluates the sum of several forms.

    A kernel is built from the forms and `is_relative`, which allows it to shift all scores of a row alike.
    """

    def compute_scores(self, values: InputValues) -> Floats:
        """Return a new array of shape (classes, rows), without modifying the reader's `values`.

        In this layout, every later operation runs along long contiguous rows.
        """


class QuadraticKernel:
    """Expands the squares into two matrix products on z = x − origin.

    Columns for which the expansion would cause catastrophic cancellation are evaluated in centred form.
    """

    def __init__(self, forms: Sequence[Quadratic], is_relative: bool = False) -> None:
        constant = np.array([form.constant for form in forms])
        scale = np.array([form.scale for form in forms])
        centre = np.array([form.centre for form in forms])
        magnitude = np.abs(scale)
        has_zero_scale = ~magnitude.any(axis=1)
        origin = np.zeros(len(forms))
        cancellation = (magnitude * centre**2).max(axis=1)
        if not cancellation.sum() <= _MAX_CANCELLATION / 20:
            weights = magnitude / magnitude.max(axis=1, keepdims=True)
            origin = np.nan_to_num(
                (weights * centre).sum(axis=1) / weights.sum(axis=1), nan=0, posinf=0, neginf=0
            )
            cancellation = (magnitude * (centre - origin[:, None]) ** 2).max(axis=1)
        order = np.argsort(cancellation)
        self.ill_conditioned_columns = np.sort(order[~(np.cumsum(cancellation[order]) <= _MAX_CANCELLATION)])
        self.ill_conditioned_scale = scale[self.ill_conditioned_columns].T.copy()
        self.ill_conditioned_centre = centre[self.ill_conditioned_columns].T.copy()
        # These columns are zeroed before the products: their squares may overflow, and 0 × inf is NaN.
        self.excluded_columns = np.union1d(self.ill_conditioned_columns, np.flatnonzero(has_zero_scale))
        offset = centre - origin[:, None]
        offset[self.excluded_columns] = scale[self.excluded_columns] = 0
        self.origin = origin if origin.any() else None
        # An overflowing square must show in the last class's score, and BLAS may skip a coefficient of 0.
        has_distinct_scales = np.delete(scale[:, -1] != scale[:, 0], self.excluded_columns).all()
        self.quadratic_coefficients = CoefficientMatrix(scale, is_relative and bool(has_distinct_scales))
        self.linear_coefficients = CoefficientMatrix(-2 * scale * offset, is_relative)
        self.constant = constant + scale * offset**2
        self.constant_total = self.constant.sum(axis=0)[:, None]

    def compute_scores(self, values: InputValues) -> Floats:
        assert isinstance(values, InputMatrix)
        values = values.to_dense()
        z = x = values.x
        if self.origin is not None:
            z = x - self.origin
            if values.missing is not None:
                z *= ~values.missing
        if len(self.excluded_columns):
            z = x.copy("K") if z is x else z
            z[:, self.excluded_columns] = 0
        scores = self.linear_coefficients.multiply_dense(z)
        square_scores = self.quadratic_coefficients.multiply_dense(np.square(z, out=None if z is x else z))
        scores += square_scores
        last_scores = square_scores[-1]
        if self.quadratic_coefficients.is_relative and not math.isfinite(last_scores.dot(last_scores)):
            scores[:, ~np.isfinite(last_scores)] = np.nan  # a square overflowed, also in the first class
        scores += values.sum_over_present(self.constant, self.constant_total)
        if len(self.ill_conditioned_columns):
            self._add_centred_scores(scores, values)
        return scores

    def _add_centred_scores(self, scores: Floats, values: InputMatrix) -> None:
        x = np.ascontiguousarray(values.x.T[self.ill_conditioned_columns])
        is_missing = None if values.missing is None else values.missing.T[self.ill_conditioned_columns]
        for class_scores, scale, centre in zip(
            scores, self.ill_conditioned_scale, self.ill_conditioned_centre, strict=True
        ):
            z = x - centre[:, None]
            if is_missing is not None:
                z *= ~is_missing
            class_scores += scale.dot(np.square(z, out=z))


class LinearKernel:
    """One matrix product, plus one for each of the optional arrays that is not all zero."""

    def __init__(self, forms: Sequence[Linear], is_relative: bool = False) -> None:
        self.coefficient = CoefficientMatrix(
            np.concatenate([form.coefficient for form in forms], dtype=float), is_relative
        )
        self.constant = _stack_if_nonzero([form.constant for form in forms])
        self.impossible_if_positive = _stack_if_nonzero([form.impossible_if_positive for form in forms])
        self.impossible_if_zero = _stack_if_nonzero([form.impossible_if_zero for form in forms])

    def compute_scores(self, values: InputValues) -> Floats:
        assert isinstance(values, InputMatrix)
        scores = self.coefficient.multiply_values(values)
        if self.constant is not None:
            scores += values.sum_over_present(*self.constant)
        if self.impossible_if_positive is not None:
            scores[values.multiply_matrix(self.impossible_if_positive[0]) > 0] = -np.inf
        if self.impossible_if_zero is not None:
            required_counts = values.sum_over_present(*self.impossible_if_zero)
            scores[required_counts > values.multiply_matrix(self.impossible_if_zero[0])] = -np.inf
        return scores


def _stack_if_nonzero(arrays: Sequence[NumericArray]) -> tuple[Floats, Floats] | None:
    """Return the (columns, classes) concatenation and its (classes, 1) total, or None if it is all zero."""
    if not any(array.any() for array in arrays):
        return None
    matrix = np.concatenate(arrays, dtype=float)
    return matrix, matrix.sum(axis=0)[:, None]


class TableKernel:
    """Precomputes the outer sums of small tables, so that one gather looks up several columns."""

    def __init__(self, forms: Sequence[Table], is_relative: bool = False) -> None:
        self.class_count = forms[0].rows.shape[1]
        is_relative &= 1 < self.class_count <= MAX_RELATIVE_CLASSES
        is_relative &= all(np.isfinite(form.rows[:, 0]).all() for form in forms)
        self.active_count = active_count = self.class_count - is_relative
        width = 4 if active_count == 3 else active_count  # NumPy gathers 32 bytes much faster than 24
        tables = [np.zeros((len(form.rows) + 1, width)) for form in forms]  # the last row is for missing
        for table, form in zip(tables, forms, strict=True):
            table[:-1, :active_count] = form.rows[:, 1:] - form.rows[:, :1] if is_relative else form.rows
        sizes = [len(table) for table in tables]
        self.group_count = group_count = _compute_group_count(sizes, width)
        joint_tables = []
        for group in range(group_count):
            joint_table = tables[group]
            for table in tables[group + group_count :: group_count]:
                joint_table = (joint_table[:, None] + table).reshape(-1, width)
            joint_tables.append(joint_table)
        self.rows = np.concatenate(joint_tables)
        code_dtype = np.uint16 if len(self.rows) < 1 << 16 else np.int32
        self.sizes: NumericArray = np.array(sizes, code_dtype)[:, None]
        self.starts = np.cumsum([0, *map(len, joint_tables[:-1])]).astype(code_dtype)[:, None]

    def compute_scores(self, values: InputValues) -> Floats:
        assert isinstance(values, np.ndarray)
        group_count, row_count = self.group_count, values.shape[1]
        codes = values.astype(self.sizes.dtype)
        indices = codes[:group_count]
        for start in range(group_count, len(codes), group_count):  # mixed-radix index, by Horner's method
            digits = codes[start : start + group_count]
            indices[: len(digits)] *= self.sizes[start : start + group_count]
            indices[: len(digits)] += digits
        indices += self.starts
        step = max(1, _GATHER_CELLS // (row_count * self.rows.shape[1]))
        total = None
        for start in range(0, group_count, step):
            gathered = self.rows.take(indices[start : start + step], axis=0, mode="clip")
            gathered = gathered[0] if len(gathered) == 1 else np.add.reduce(gathered)
            total = gathered if total is None else np.add(total, gathered, out=total)
        assert total is not None
        scores = np.empty((self.class_count, row_count))
        scores[0] = 0
        scores[-self.active_count :] = total[:, : self.active_count].T
        return scores


def _compute_group_count(sizes: list[int], width: int) -> int:
    """Return the fewest joint tables that fit the cache. Table i belongs to joint table i % group_count."""
    max_rows = max(
        _JOINT_TABLE_CELLS // width,
        2048,
        3 * sum(sizes),
        min(48 * len(sizes), 4 * _JOINT_TABLE_CELLS // width),
    )
    group_count = len(sizes)
    for tables_per_group in range(2, min(len(sizes), 12) + 1):
        candidate = -(-len(sizes) // tables_per_group)
        if sum(math.prod(sizes[group::candidate]) for group in range(candidate)) > max_rows:
            break
        group_count = candidate
    return group_count


class FlooredKernel:
    """Evaluates each form separately, because a floor is not linear."""

    def __init__(self, forms: Sequence[FlooredForm], is_relative: bool = False) -> None:
        self.forms = forms

    def compute_scores(self, values: InputValues) -> Floats:
        return reduce(np.add, self.iter_form_scores(values))

    def iter_form_scores(self, values: InputValues) -> Iterator[Floats]:
        """Yield each form's scores, of shape (classes, rows), with 0 where its value is missing."""
        assert isinstance(values, InputMatrix)
        values = values.to_dense()
        for index, form in enumerate(self.forms):
            scores = form.evaluate(values.x[:, index])
            yield scores if values.missing is None else np.where(values.missing[:, index], 0, scores)


KERNELS: HandlerTable[Callable[..., Kernel]] = HandlerTable(
    "Python",
    {
        Quadratic: QuadraticKernel,
        Linear: LinearKernel,
        Table: TableKernel,
        FlooredQuadratic: FlooredKernel,
        FlooredPoisson: FlooredKernel,
    },
)

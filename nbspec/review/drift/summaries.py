"""Mergeable summaries of the values that a model reads, in memory that does not grow with the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.data.batch import Batch
from nbspec.engine.inputs import TableInput
from nbspec.engine.plan import Step
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import InputMatrix, InputValues
from nbspec.families.statistics import safe_divide

_SAMPLED_TEXTS_PER_BLOCK = 1000


@dataclass(frozen=True, eq=False)
class Counts:
    """The weight in each cell of a table, then that of rows in no cell.

    For text: that of each known token, then that of missing rows. `token_sample` is the weight of unknown
    tokens and of all tokens, in a systematic sample of the rows. `row_counts` is the unweighted number of
    rows in each cell or, for text, of sampled rows with each token.
    """

    weights: Floats
    token_sample: Floats
    row_counts: Floats

    def __add__(self, other: Self) -> "Counts":
        return Counts(*map(np.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class Moments:
    """The weight, minimum, mean and central moments of the present values, each of shape (columns,)."""

    weight: Floats
    minimum: Floats
    mean: Floats
    variance: Floats
    third: Floats
    fourth: Floats

    @np.errstate(all="ignore")
    def __add__(self, other: Self) -> "Moments":
        """Apply Pébay's pairwise update."""
        weight = self.weight + other.weight
        fractions = safe_divide(np.array([self.weight, other.weight]), weight)
        mean = fractions[0] * self.mean + fractions[1] * other.mean
        central = fractions[0] * self._shift_to(mean) + fractions[1] * other._shift_to(mean)
        return Moments(weight, np.minimum(self.minimum, other.minimum), mean, *central)

    def select_columns(self, columns: slice) -> "Moments":
        return Moments(*(array[columns] for array in vars(self).values()))

    def _shift_to(self, centre: Floats) -> Floats:
        d, m2, m3, m4 = self.mean - centre, self.variance, self.third, self.fourth
        return np.array([m2 + d**2, m3 + 3 * d * m2 + d**3, m4 + 4 * d * m3 + 6 * d**2 * m2 + d**4])


Summary = Counts | Moments


@np.errstate(all="ignore")
def summarize_step(step: Step, values: InputValues, batch: Batch, weights: Floats | None) -> list[Summary]:
    """Return one summary per table or text component of `step`, or one for all its numeric columns."""
    if not isinstance(values, InputMatrix):
        inputs = [component.input for component in step.components]
        sizes = [input.cell_count + 1 for input in inputs if isinstance(input, TableInput)]
        return [_count_cells(codes, weights, size) for codes, size in zip(values, sizes, strict=True)]
    row_weights = np.ones(len(batch)) if weights is None else weights
    if isinstance(step.reader, TokenReader):
        x = values.x
        assert values.missing is not None
        counts = _count_codes(x.columns, None if weights is None else weights[x.rows], x.shape[1])
        return [
            Counts(
                np.r_[counts, row_weights @ values.missing[:, 0]],
                *_sample_tokens(step.reader, batch, row_weights),
            )
        ]
    return [_compute_moments(values, row_weights)]


def _count_codes(codes: Indices, weights: Floats | None, size: int) -> Floats:
    return np.bincount(codes, weights, size).astype(float)


def _count_cells(codes: Indices, weights: Floats | None, size: int) -> Counts:
    row_counts = _count_codes(codes, None, size)
    return Counts(
        row_counts if weights is None else _count_codes(codes, weights, size), np.zeros(2), row_counts
    )


def _sample_tokens(reader: TokenReader, batch: Batch, weights: Floats) -> tuple[Floats, Floats]:
    """Return the `token_sample` and `row_counts` of `Counts`. This costs more than scoring."""
    from nbspec.engine.text.vectorizer import count_all_tokens

    rows = np.arange(0, len(batch), stride := max(1, len(batch) // _SAMPLED_TEXTS_PER_BLOCK))
    sample = batch.select_rows(rows)
    x, _ = count_all_tokens(reader.input, reader.read_texts(sample, RowErrorCollector(sample))[0])
    total = weights[rows][x.rows].sum()
    known, row_counts = 0.0, np.zeros(len(reader.input.vocabulary))
    for start, counts in reader.iter_fitted_counts(sample):
        known += weights[rows][start + counts.rows].sum()
        row_counts += _count_codes(counts.sum_duplicates().columns, None, len(row_counts))
    return stride * np.array([max(0, total - known), total], float), row_counts


def _compute_moments(values: InputMatrix, weights: Floats) -> Moments:
    x, missing = values.x, values.missing
    total = np.full(x.shape[1], weights.sum())
    if missing is not None:
        total = np.maximum(total - missing.T @ weights, 0)
        total[total < 1e-12 * weights.sum()] = 0
    mean, zeros = safe_divide(x.T @ weights, total), np.zeros(x.shape[1])
    if not isinstance(x, np.ndarray):  # sparse counts or flags, whose higher moments are not used
        variance = np.maximum(safe_divide(x.astype(float).power(2).T @ weights, total) - mean**2, 0)
        return Moments(total, zeros, mean, variance, zeros, zeros)
    deviations = x - mean if missing is None else np.where(missing, 0, x - mean)
    squares = deviations * deviations
    central = (
        safe_divide(weights @ terms, total) for terms in (squares, squares * deviations, squares * squares)
    )
    return Moments(total, x.min(axis=0).astype(float), mean, *central)

"""Histograms of labelled data, with the bins or names of each feature's chart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Floats, Indices
from nbspec.data.batch import Batch
from nbspec.data.sources import DataSource, map_batches
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.readers import create_reader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import InputMatrix
from nbspec.families.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    LognormalDistribution,
    MultinomialDistribution,
    NormalDistribution,
    PoissonDistribution,
)
from nbspec.fitting.labelled_batches import LabelReader
from nbspec.review.ranking import FeatureImportance
from nbspec.review.report.axes import compute_bin_edges
from nbspec.review.report.context import ReportContext

Counts = tuple[Floats, Floats]
"""Weighted counts of shape (bins or names, classes), and their denominators, broadcastable to that shape."""


class Histogram(NamedTuple):
    """`Counts` of the data. A table's `counts` have one more row, for missing and unseen values."""

    counts: Floats
    totals: Floats

    def get_fractions(self, row_count: int | None = None) -> Floats:
        """Return each of the first `row_count` rows as a fraction of each class, or NaN without values."""
        return self.counts[:row_count] / self.totals[:row_count]


@dataclass(frozen=True)
class _LabelledRows:
    class_indices: Indices
    weights: Floats
    prior: Floats

    def count_by_class(self, codes: Indices | int, weights: Floats, code_count: int) -> Floats:
        """Return the sum of `weights` for each code and class, of shape (code_count, classes)."""
        class_count = len(self.prior)
        sums = np.bincount(codes * class_count + self.class_indices, weights, code_count * class_count)
        return sums.reshape(code_count, class_count).astype(float)

    def get_present_weights(self, values: InputMatrix) -> Floats:
        """Return each cell's row weight, or 0 if it is missing, of shape (rows, columns)."""
        return self.weights[:, None] * (np.ones_like(values.x) if values.missing is None else ~values.missing)

    def sum_columns(self, matrix: Floats) -> Floats:
        return np.vstack([self.count_by_class(0, column, 1) for column in matrix.T])


@np.errstate(all="ignore")
def compute_histograms(
    context: ReportContext, ranking: Sequence[FeatureImportance], data: DataSource
) -> dict[str, Histogram]:
    """Return the histogram of each feature in `ranking`, by name.

    Text features and pairs have none, nor has a one-column multinomial with fixed parameters.
    """
    model = context.spec.compile()
    inputs = {component.name: component.input for component in model.term.components}
    shared = [
        item
        for item in context.ranking
        if item.feature.is_shared_multinomial and item.feature.fixed_parameters is None
    ]
    selected = [
        item
        for item in ranking
        if not (item.feature.tokens or item.feature.axes or item.feature.is_shared_multinomial)
    ] + shared
    if not selected:
        return {}
    readers = [create_reader([inputs[item.feature.name]]) for item in selected]
    label_reader = LabelReader(context.spec.declaration, model.classes)

    def count_batch(batch: Batch, account: Account) -> dict[str, Floats]:
        labelled, counts = label_reader.read_labels(batch, account), {}
        weights = np.ones(len(labelled.codes)) if labelled.weights is None else labelled.weights
        rows = _LabelledRows(labelled.encode_labels(model.classes), weights, context.prior)
        for item, reader in zip(selected, readers, strict=True) if len(weights) else ():
            count_values = _COUNTERS.get_handler(item.distribution, item.feature.name)
            values = reader.read(labelled.batch, RowErrorCollector(labelled.batch))
            counts[item.feature.name] = np.array(
                np.broadcast_arrays(*count_values(item.distribution, values, rows))
            )
        return counts

    sums: dict[str, Floats] = {}
    batches = label_reader.iter_lazy_batches(data, None, None, list(inputs.values()), Account())
    with map_batches(count_batch, batches, Account()) as results:
        for batch_counts in results:
            sums |= {name: sums.get(name, 0) + counts for name, counts in batch_counts.items()}
    shared_total = sum(sums[item.feature.name][0] for item in shared)
    for item in shared:
        sums[item.feature.name][1] = shared_total
    return {name: Histogram(*arrays) for name, arrays in sums.items()}


def _count_numbers(
    distribution: NormalDistribution | PoissonDistribution, values: InputMatrix, rows: _LabelledRows
) -> Counts:
    edges = compute_bin_edges(distribution, rows.prior > 0)
    bin_indices = np.searchsorted(edges, values.x[:, 0], "right")
    counts = rows.count_by_class(bin_indices, rows.get_present_weights(values)[:, 0], len(edges) + 1)
    return counts[1:-1], counts.sum(axis=0)


def _count_levels(
    distribution: CategoricalDistribution, codes: Sequence[Indices], rows: _LabelledRows
) -> Counts:
    counts = rows.count_by_class(codes[0].astype(np.intp), rows.weights, len(distribution.names) + 1)
    return counts, counts[:-1].sum(axis=0)


def _count_booleans(distribution: BernoulliDistribution, values: InputMatrix, rows: _LabelledRows) -> Counts:
    """One flag has the rows true, false and missing."""
    weights = rows.get_present_weights(values)
    matrix = values.x * weights
    if len(distribution.names) == 1:
        matrix = np.c_[matrix, weights - matrix, rows.weights[:, None] - weights]
    return rows.sum_columns(matrix), rows.sum_columns(weights)


def _count_events(_: MultinomialDistribution, values: InputMatrix, rows: _LabelledRows) -> Counts:
    counts = rows.sum_columns(values.x * rows.get_present_weights(values))
    return counts, counts.sum(axis=0)


_COUNTERS = HandlerTable[Callable[[Any, Any, _LabelledRows], Counts]](
    "the HTML report",
    {
        NormalDistribution: _count_numbers,
        LognormalDistribution: _count_numbers,
        PoissonDistribution: _count_numbers,
        CategoricalDistribution: _count_levels,
        BernoulliDistribution: _count_booleans,
        MultinomialDistribution: _count_events,
    },
)

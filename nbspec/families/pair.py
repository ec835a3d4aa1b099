"""Pair: the interaction of two columns, each read as levels or bins."""

from collections.abc import Iterator, Sequence

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Floats
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import Table
from nbspec.engine.inputs import PairInput
from nbspec.engine.readers.pairs import PairReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import Problem
from nbspec.families.categorical import build_table_input, count_cells, split_cells, validate_edges
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import PairDistribution, convert_scores, normalize_columns
from nbspec.families.family import EstimationContext, Family, FitContext, LearnedFeatures, is_within_rows
from nbspec.families.feature import Feature
from nbspec.families.statistics import NamedTable, Parameters, Statistics

PRIOR_ROWS_PER_CLASS = 5
"""The strength with which each cell is shrunk towards no interaction."""


class Pair(Family[PairReader]):
    name = "pair"
    parameter_keys = ("scores",)

    def build_input(self, feature: Feature) -> PairInput:
        first, second = (build_table_input(axis, axis.levels, on_unseen="other") for axis in feature.axes)
        return PairInput(feature=feature.name, columns=feature.columns, axes=(first, second))

    def compute_statistics(
        self, reader: PairReader, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        return count_cells(reader.read(errors.batch, errors), reader.inputs, aggregator)

    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        return split_cells(statistics["counts"], features)

    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Yield the interaction `scores` and, for reports, each cell's unsmoothed `probability`."""
        for feature, statistics in learned:
            counts = statistics["counts"]
            scores = compute_interaction_scores(counts.reshape(*feature.table_shape, -1))
            yield {"scores": scores.reshape(counts.shape), "probability": normalize_columns(counts)}

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        return TermComponent(self.build_input(feature), Table(parameters["scores"]))

    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> PairDistribution:
        input = self.build_input(feature)
        p = parameters["probability"] if "probability" in parameters else convert_scores(parameters["scores"])
        axis_labels = tuple(axis.cell_labels for axis in input.axes)
        table = NamedTable(input.cell_labels, p)
        return PairDistribution(input.cell_labels, p, parameter_table=table, axis_labels=axis_labels)

    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        return is_within_rows(increment["counts"].sum(axis=0), added_rows, total_rows)

    def has_observations(self, statistics: Statistics) -> bool:
        return bool(statistics["counts"].any())

    def validate_feature(self, feature: Feature, arrays: Statistics) -> Iterator[Problem]:
        for index, axis in enumerate(feature.axes):
            yield from validate_edges(axis, ("axes", index))
            levels, path = axis.levels, ("axes", index, "levels")
            if "" in levels or len(set(levels)) < len(levels):
                yield Problem(f"the levels must be distinct and not empty, got {format_values(levels)}", path)


def compute_interaction_scores(counts: Floats) -> Floats:
    """Return what each cell says beyond the table's two margins, in log space.

    `counts` and the result have shape (first cells, second cells, classes). With n a cell's counts, q the
    class probabilities that naive Bayes gives from the Laplace-smoothed margins, and m the prior strength,
    the score is log((n / q + m) / (Σ n + m)). An empty cell, and a class without counts, score 0.
    """
    totals = counts.sum(axis=(0, 1))
    first, second = (normalize_columns(counts.sum(axis=axis) + 1) for axis in (1, 0))
    q = first[:, None] * second * totals
    strength = PRIOR_ROWS_PER_CLASS * len(totals)
    with np.errstate(all="ignore"):
        ratios = counts * (q.sum(axis=2, keepdims=True) / q)
        scores = np.log((ratios + strength) / (counts.sum(axis=2, keepdims=True) + strength))
    return np.where(totals > 0, scores, 0.0)

"""Bernoulli: true or false, of one column, of each of several, or of each token's presence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nbspec.common.types import Class, Floats
from nbspec.engine.components import TermComponent
from nbspec.engine.domains import BOOLEAN
from nbspec.engine.forms import Form, Linear
from nbspec.engine.inputs import Input, NumericInput
from nbspec.engine.readers.numbers import NumericReader
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.transforms import Binarize
from nbspec.errors import Problem, quote_value
from nbspec.families import named_counts
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import BernoulliDistribution, to_parameter_table
from nbspec.families.family import (
    MAX_FEATURE_PROBLEMS,
    EstimationContext,
    Family,
    FitContext,
    LearnedFeatures,
    is_within_rows,
    require_values,
)
from nbspec.families.feature import Feature
from nbspec.families.named_counts import get_names_and_vectors, get_probability_table
from nbspec.families.statistics import (
    NamedTable,
    Parameters,
    Statistics,
    safe_divide,
    subtract_with_tolerance,
)
from nbspec.families.token_counting import count_tokens
from nbspec.families.token_pruning import prune_tokens, validate_vocabulary

_BOOLEAN_LEVELS = ("false", "true")


class Bernoulli(Family[NumericReader | TokenReader]):
    name = "bernoulli"
    parameter_keys = ("probability",)

    def has_levels(self, feature: Feature) -> bool:
        return not feature.is_vector_valued

    def build_input(self, feature: Feature, vocabulary: tuple[str, ...] = ()) -> Input:
        if feature.tokens:
            return named_counts.build_token_input(feature, vocabulary, binary=True)
        if feature.binarize is None:
            return NumericInput(**feature.numeric_arguments, domain=BOOLEAN)
        return NumericInput(**feature.numeric_arguments, transforms=(Binarize(feature.binarize),))

    def compute_statistics(
        self, reader: NumericReader | TokenReader, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        if isinstance(reader, TokenReader):
            return count_tokens(reader, errors, aggregator)
        values = reader.read(errors.batch, errors)
        true, missing = aggregator.sum_values(values.x), aggregator.count_missing(values)
        if all(len(input.columns) > 1 for input in reader.inputs):  # their entries store no false counts
            return {"true": true, "missing": missing}
        if aggregator.weights is None or not isinstance(values.x, np.ndarray):
            false = subtract_with_tolerance(aggregator.rows, true + missing)
        else:  # with fractional weights, subtraction would lose the precision of a small count
            false = aggregator.sum_values((1 if values.missing is None else ~values.missing) - values.x)
        return {"false": false, "true": true, "missing": missing}

    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        for feature, columns in named_counts.iter_column_ranges(features):
            if feature.tokens:
                counts = prune_tokens(feature, statistics)
                yield {"rows": statistics["rows"], "counts": counts}
            elif feature.is_vector_valued:
                missing = NamedTable(feature.columns, statistics["missing"][columns]).drop_zero_rows()
                counts = NamedTable(feature.columns, statistics["true"][columns])
                yield {
                    "rows": class_rows,
                    "counts": counts,
                    **({"missing": missing} if missing.names else {}),
                }
            else:
                vectors = np.array([statistics[level][columns.start] for level in _BOOLEAN_LEVELS])
                yield {"counts": NamedTable(_BOOLEAN_LEVELS, vectors)}

    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Apply additive smoothing. `false_probability` keeps the digits that 1 − p loses near p = 1."""
        for feature, statistics in learned:
            sparse: Parameters = {}
            if feature.tokens:
                validate_vocabulary(feature, statistics["counts"], context)
                sparse = named_counts.build_sparse_parameters(
                    statistics["counts"], feature.alpha, statistics["rows"], 2
                )
            false, true = _get_false_and_true_counts(feature, statistics)
            rows = false + true
            if not (rows.size and rows.all()):
                require_values(feature, rows)
                is_empty = (np.atleast_2d(rows) == 0).any(axis=0)
                context.warn_if_empty(feature, is_empty, "true and false are equally likely there")
            p, q = safe_divide(np.array([true, false]) + feature.alpha, rows + 2 * feature.alpha, 0.5)
            if feature.is_vector_valued:
                p, q = NamedTable(statistics["counts"].names, p), NamedTable(statistics["counts"].names, q)
            yield {"probability": p, "false_probability": q, **sparse}

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        vocabulary, p = get_names_and_vectors(feature, get_probability_table(feature, parameters))
        is_estimated = "false_probability" in parameters
        q = get_names_and_vectors(feature, parameters["false_probability"])[1] if is_estimated else 1 - p
        log_p, log_q = np.log(np.where(p > 0, p, 1)), np.log(np.where(q > 0, q, 1))
        return TermComponent(
            self.build_input(feature, vocabulary), Linear(log_q, log_p - log_q, p == 0, q == 0)
        )

    def add_offset(self, feature: Feature, form: Form, offset: Floats) -> Form:
        """Add `offset` once for each non-missing column, or once for a non-missing text."""
        assert isinstance(form, Linear)
        return replace(form, constant=form.constant + offset / (len(form.constant) if feature.tokens else 1))

    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> BernoulliDistribution:
        table = get_probability_table(feature, parameters)
        names, p = get_names_and_vectors(feature, table)
        return BernoulliDistribution(names, p, parameter_table=to_parameter_table(table))

    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        counts = increment["counts"]
        if not feature.is_vector_valued:
            return is_within_rows(counts.vectors.sum(axis=0), added_rows, total_rows)
        rows = increment["rows"]
        not_false = (counts + increment["missing"] if "missing" in increment else counts).vectors
        return is_within_rows(not_false, rows, total_rows) and is_within_rows(rows, added_rows, total_rows)

    def has_observations(self, statistics: Statistics) -> bool:
        return bool(statistics["counts"].vectors.any())

    def validate_feature(self, feature: Feature, arrays: Statistics) -> Iterator[Problem]:
        yield from named_counts.validate_token_feature(feature, arrays)
        for key, table in arrays.items():
            if isinstance(table, NamedTable) and not feature.tokens:
                expected = feature.columns if feature.is_vector_valued else _BOOLEAN_LEVELS
                yield from named_counts.validate_names(table, key, expected, require_all=key != "missing")
        if feature.is_vector_valued and "rows" in arrays:
            false, _ = _get_false_and_true_counts(feature, arrays)
            for index in np.flatnonzero((false < 0).any(axis=1))[:MAX_FEATURE_PROBLEMS]:
                name = arrays["counts"].names[index]
                yield Problem(f"{quote_value(name)} is counted in more rows than there are", ("counts", name))

    def find_warnings(self, feature: Feature, classes: Sequence[Class]) -> Iterator[Problem]:
        return named_counts.find_stop_word_warnings(feature)


def _get_false_and_true_counts(feature: Feature, statistics: Statistics) -> tuple[Floats, Floats]:
    counts = statistics["counts"]
    if not feature.is_vector_valued:
        false, true = counts.select_rows(_BOOLEAN_LEVELS)
        return false, true
    missing = statistics["missing"].select_rows(counts.names) if "missing" in statistics else 0
    return subtract_with_tolerance(statistics["rows"], counts.vectors + missing), counts.vectors

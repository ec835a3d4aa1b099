"""Multinomial: counts that divide one total, in columns or as the tokens of a text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nbspec.common.types import Class, Floats, Indices
from nbspec.data.batch import Batch
from nbspec.engine.components import TermComponent
from nbspec.engine.domains import NON_NEGATIVE
from nbspec.engine.forms import Form, Linear
from nbspec.engine.inputs import Input, NumericInput
from nbspec.engine.readers.numbers import NumericReader
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import Problem, quote_value
from nbspec.families import named_counts
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import (
    DEFAULT_MULTINOMIAL_TOTAL,
    MultinomialDistribution,
    normalize_columns,
    to_parameter_table,
)
from nbspec.families.family import EstimationContext, Family, FitContext, LearnedFeatures, require_values
from nbspec.families.feature import Feature
from nbspec.families.named_counts import get_probability_table
from nbspec.families.statistics import NamedTable, Parameters, Statistics, get_vectors, safe_divide
from nbspec.families.token_counting import count_tokens
from nbspec.families.token_holdout import LeaveOneOut
from nbspec.families.token_pruning import prune_tokens, validate_vocabulary


class Multinomial(Family[NumericReader | TokenReader]):
    name = "multinomial"
    parameter_keys = ("probability",)

    def build_input(self, feature: Feature, vocabulary: tuple[str, ...] = ()) -> Input:
        if feature.tokens:
            return named_counts.build_token_input(feature, vocabulary)
        return NumericInput(**feature.numeric_arguments, domain=NON_NEGATIVE)

    def compute_statistics(
        self, reader: NumericReader | TokenReader, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        if isinstance(reader, TokenReader):
            return count_tokens(reader, errors, aggregator)
        values = reader.read(errors.batch, errors)
        return {"counts": aggregator.sum_values(values.x), "missing": aggregator.count_missing(values)}

    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        for feature, columns in named_counts.iter_column_ranges(features):
            if feature.tokens:
                yield {"counts": prune_tokens(feature, statistics)}
                continue
            counts, missing = statistics["counts"][columns], statistics["missing"][columns]
            is_all_missing = not counts.any() and np.allclose(missing, class_rows, 1e-12, 0)
            yield {
                "counts": NamedTable((), counts[:0])
                if is_all_missing
                else NamedTable(feature.columns, counts)
            }

    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Apply additive smoothing. All single-column features form one distribution."""
        for feature, statistics in learned:
            if feature.tokens:
                validate_vocabulary(feature, statistics["counts"], context)
            require_values(feature, len(statistics["counts"].names))
        shared_rows: Iterator[Floats] = iter(())
        if shared := [pair for pair in learned if pair[0].is_shared_multinomial]:
            shared_counts = np.vstack([statistics["counts"].vectors for _, statistics in shared])
            shared_rows = iter(_estimate_probabilities(shared[0][0], shared_counts, context)[0])
        for feature, statistics in learned:
            if feature.is_vector_valued:
                counts = statistics["counts"]
                probabilities, totals = _estimate_probabilities(feature, counts.vectors, context)
                sparse = named_counts.build_sparse_parameters(
                    counts, feature.alpha, totals, len(counts.names)
                )
                yield {
                    "probability": NamedTable(counts.names, probabilities),
                    **(sparse if feature.tokens else {}),
                }
            else:
                yield {"probability": next(shared_rows)}

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        vocabulary, p = named_counts.get_names_and_vectors(
            feature, get_probability_table(feature, parameters)
        )
        log_p = np.log(np.where(p > 0, p, 1))
        coefficient = -log_p if feature.complement else log_p
        form = Linear(np.zeros(p.shape), coefficient, p == 0, np.zeros(p.shape, bool))
        return TermComponent(self.build_input(feature, vocabulary), form)

    def add_offset(self, feature: Feature, form: Form, offset: Floats) -> Form:
        """Add `offset` once for each count or known token."""
        assert isinstance(form, Linear)
        return replace(form, coefficient=form.coefficient + offset)

    def compute_holdout_terms(
        self,
        feature: Feature,
        statistics: Statistics,
        batch: Batch,
        class_indices: Indices,
        heldout_weights: Floats,
        heldout_rows: Floats,
    ) -> Floats | None:
        if not feature.tokens or feature.complement or not feature.alpha:
            return None
        counts = statistics["counts"]
        input = named_counts.build_token_input(feature, counts.names)
        thresholds, terms = (feature.tokens["min_rows"], feature.tokens["min_count"]), []
        for start, x in TokenReader([input]).iter_fitted_counts(batch):
            rows = slice(start, start + x.shape[0])
            holdout = LeaveOneOut(
                x, counts.vectors, class_indices[rows], heldout_weights[rows], heldout_rows[rows], *thresholds
            )
            terms.append(
                holdout.compute_sums(feature.alpha).compute_terms(class_indices[rows], input.normalize_length)
            )
        return np.hstack(terms)

    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> MultinomialDistribution:
        """Return each class's own distribution, also where `complement` parameters describe the others."""
        table, total = get_probability_table(feature, parameters), DEFAULT_MULTINOMIAL_TOTAL
        names, p = named_counts.get_names_and_vectors(feature, table)
        if context and feature.name in context.statistics:
            counts = context.statistics[feature.name]["counts"]
            count_sum = counts.vectors.sum() if feature.is_vector_valued else context.shared_multinomial_total
            total = float(count_sum) / context.row_count
            if feature.complement:
                p = normalize_columns(counts.select_rows(names) + feature.alpha)
        elif feature.complement:  # the exact inverse if the classes have equal totals
            p = normalize_columns(np.maximum(p.sum(axis=1, keepdims=True) - (p.shape[1] - 1) * p, 1e-3 * p))
        return MultinomialDistribution(names, p, total, parameter_table=to_parameter_table(table))

    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        return not increment["counts"].vectors[:, added_rows == 0].any()

    def has_observations(self, statistics: Statistics) -> bool:
        return bool(statistics["counts"].vectors.any())

    def validate_feature(self, feature: Feature, arrays: Statistics) -> Iterator[Problem]:
        yield from named_counts.validate_token_feature(feature, arrays)
        for key, table in arrays.items():
            if isinstance(table, NamedTable) and not feature.tokens:
                yield from named_counts.validate_names(table, key, feature.columns)
            if key == "probability" and feature.complement and not get_vectors(table).all():
                yield Problem("with `complement`, every probability must be above 0", (key,), at_key=True)

    def validate_feature_group(self, features: Sequence[Feature]) -> Iterator[tuple[Feature, str]]:
        shared = [feature for feature in features if feature.is_shared_multinomial]
        for feature in shared:
            if feature.alpha != shared[0].alpha:
                other = quote_value(shared[0].name)
                yield feature, f"it shares a distribution with {other}, so it needs the same `alpha`"
        for feature in features:
            if feature.complement and not feature.alpha:
                yield feature, "`complement` needs an `alpha` above 0"

    def find_warnings(self, feature: Feature, classes: Sequence[Class]) -> Iterator[Problem]:
        return named_counts.find_stop_word_warnings(feature)


def _estimate_probabilities(
    feature: Feature, counts: Floats, context: EstimationContext
) -> tuple[Floats, Floats]:
    """Return one distribution's smoothed probabilities, shaped as `counts`, and each class's raw total."""
    if len(counts) == 1 and not feature.tokens:
        context.account.warnings.append(
            f"{quote_value(feature.name)} is a multinomial of one column, so it has no effect; try `poisson`"
        )
    context.warn_if_empty(feature, ~counts.any(axis=0), "all names are equally likely there")
    counts = named_counts.sum_other_classes(counts) if feature.complement else counts
    totals = counts.sum(axis=0)
    return safe_divide(counts + feature.alpha, totals + feature.alpha * len(counts), 1 / len(counts)), totals

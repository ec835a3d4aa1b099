"""Drift of tables and of text, from the counts of their cells and tokens."""

import math
from dataclasses import replace

import numpy as np

from nbspec.definition.cell_table import build_cell_table
from nbspec.engine.cell_labels import MISSING_LABEL
from nbspec.engine.inputs import CategoricalInput, TableInput
from nbspec.families.distributions import CategoricalDistribution, DiscreteDistribution, normalize_columns
from nbspec.families.token_pruning import get_pruning_threshold
from nbspec.review.drift import psi
from nbspec.review.drift.context import FeatureContext, add_missing_drift, add_shares, get_expected_missing
from nbspec.review.drift.result import FeatureDrift
from nbspec.review.drift.summaries import Counts

_UNSEEN_LABEL = "(unseen)"
_UNSEEN_TOKEN_MARGIN = 0.1  # the estimate for a pruned vocabulary is an extrapolation
_DEFAULT_UNSEEN_TOKENS, _MAX_UNSEEN_TOKENS = 0.5, 0.9


def compare_table(
    distribution: CategoricalDistribution, counts: Counts, context: FeatureContext
) -> FeatureDrift:
    """Compare the table's cells, and one each for missing and for unseen values."""
    input, name = context.component.input, context.feature.name
    table = build_cell_table(context.feature, context.component, context.fitted)
    assert isinstance(input, TableInput) and table
    fractions = counts.weights / context.total_weight
    skipped, unseen = float(fractions[-1]), None
    if isinstance(input, CategoricalInput):
        unseen_count = context.account.unseen[name]
        missing_count = context.account.missing[name] if input.missing_index is None else 0
        unseen = skipped * unseen_count / max(1, unseen_count + missing_count)
    drift = FeatureDrift(missing_rate=max(0, skipped - (unseen or 0)), unseen_rate=unseen)
    if table.counts is not None:
        expected = context.convert_to_rates(table.counts)
        drift = replace(drift, fit_missing_rate=context.compute_fit_missing(table.counts.sum(axis=0)))
        if unseen is not None:
            row_counts = table.counts.sum(axis=1) / context.fit_weight_unit
            fit_unseen = psi.estimate_unseen_rows(row_counts)[0] / row_counts.sum() * expected.sum()
            drift = replace(drift, fit_unseen_rate=min(1.0, float(fit_unseen)))
    elif "probability" in context.spec.parameters.feature_parameters[name]:
        expected = normalize_columns(distribution.probabilities) @ context.class_shares
        expected *= 1 - get_expected_missing(drift)
    else:  # final scores do not determine a distribution
        return replace(drift, psi=None, raw_psi=None)
    expected_unseen = min(unseen or 0, drift.fit_unseen_rate or 0)  # 0 for the training rows
    observed = np.r_[fractions[:-1], drift.missing_rate, unseen or 0]
    extra_cells = [get_expected_missing(drift), expected_unseen]
    discounted = psi.discount_fractions(expected, expected.sum() - expected_unseen)
    index = psi.compare_cells(np.r_[discounted, extra_cells], observed, context.sizes, fixed_count=2)
    if (cell := input.missing_index) is not None:
        drift = replace(drift, missing_rate=float(observed[cell]), fit_missing_rate=float(expected[cell]))
    labels = [*table.labels, MISSING_LABEL, _UNSEEN_LABEL]
    rare_names = context.find_rare_names(table.labels, counts.row_counts)
    return add_shares(
        replace(drift, **index._asdict()),
        labels,
        np.r_[expected, extra_cells],
        observed,
        context.sizes,
        rare_names,
    )


def compare_tokens(
    distribution: DiscreteDistribution, counts: Counts, context: FeatureContext
) -> FeatureDrift:
    """Compare the shares of tokens. The n tokens of a row are correlated, and count as √n observations."""
    unknown_weight, token_weight = counts.token_sample.tolist()
    missing, unseen = float(counts.weights[-1] / context.total_weight), unknown_weight / (token_weight or 1)
    drift = FeatureDrift(missing_rate=missing, unseen_rate=unseen)
    expected, discount, max_unseen = (
        distribution.probabilities @ context.class_shares,
        0.0,
        _DEFAULT_UNSEEN_TOKENS,
    )
    if statistics := context.statistics:
        class_counts = statistics["counts"].select_rows(distribution.names)
        expected, token_counts = (
            context.convert_to_rates(class_counts),
            class_counts.sum(axis=1) / context.fit_weight_unit,
        )
        unseen_count, dropped_count = psi.estimate_unseen_rows(
            token_counts, get_pruning_threshold(context.feature)
        )
        total = float(token_counts.sum()) or 1
        fit_unseen = min(1, unseen_count / (total + dropped_count))
        discount = min(_MAX_UNSEEN_TOKENS, (unseen_count - dropped_count) / total)
        max_unseen = min(_MAX_UNSEEN_TOKENS, fit_unseen + _UNSEEN_TOKEN_MARGIN)
        fit_missing = context.compute_fit_missing(statistics["rows"]) if "rows" in statistics else None
        drift = replace(drift, fit_missing_rate=fit_missing, fit_unseen_rate=fit_unseen)
    if not token_weight:
        return add_missing_drift(drift, context)
    factor = math.sqrt(max(1, token_weight / (context.total_weight - counts.weights[-1])))
    sizes = context.sizes.scale_by(factor, factor * (1 - missing))
    observed = np.r_[normalize_columns(counts.weights[:-1]) * (1 - unseen), unseen]
    expected_unseen, references = min(unseen, max_unseen), []
    for share in 0, 0.5, 1:  # rare tokens are less frequent in new rows, and the data may be new or not
        known = normalize_columns(psi.discount_fractions(normalize_columns(expected), 1 - share * discount))
        references.append(np.r_[known * (1 - expected_unseen), expected_unseen])
    indices = [psi.compare_cells(cells, observed, sizes, fixed_count=1) for cells in references]
    drift, nearest = replace(drift, **min(indices)._asdict()), references[indices.index(min(indices))]
    if drift.fit_unseen_rate is not None:  # report the estimate without its margin
        nearest[-1] = min(nearest[-1], drift.fit_unseen_rate)
    rare_names = context.find_rare_names(distribution.names, counts.row_counts)
    drift = add_shares(drift, [*distribution.names, _UNSEEN_LABEL], nearest, observed, sizes, rare_names)
    return add_missing_drift(drift, context)

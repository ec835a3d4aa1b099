"""Select a feature for ordered values: bins, monotonic bins, or a gaussian where rows are few."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbspec.common.formatting import format_count
from nbspec.common.types import Floats, Indices
from nbspec.draft.cross_validation import CATEGORICAL
from nbspec.draft.discretization import (
    compute_bin_widths,
    find_mdl_cuts,
    find_monotonic_cuts,
    find_point_masses,
    find_quantile_cuts,
    find_quantile_edges,
    merge_edges,
    simplify_number,
)
from nbspec.draft.leave_one_out import SIGNIFICANT_GAIN, compute_gaussian_gain, compute_table_gain
from nbspec.draft.missing_markers import find_sentinels
from nbspec.draft.selection.decision import (
    ColumnSample,
    ExclusionReason,
    FactorizedValues,
    FeatureDecision,
    exclude_column,
    exclude_constant_column,
    include_feature,
)

MAX_BINS = 64
_MIN_BINS = 8
_MIN_ROWS_PER_BIN = 30
_BINS_PER_ROOT_GAIN = 2.5  # binning loses about gain / bins² nats
_MAX_GAUSSIAN_ROWS = 500
_MAX_GAUSSIAN_ROWS_PER_COLUMN = 10

_MIN_MONOTONIC_BIN_FRACTION = 0.05


def select_ordered_feature(
    column: ColumnSample,
    factorized: FactorizedValues,
    is_bounded: bool,
    upper_bounds: Sequence[float] = (),
    needs_missing_level: bool = False,
) -> FeatureDecision:
    """Return the decision for numbers. Every finite number is valid under it.

    Args:
        column: The sampled column.
        factorized: Its numbers; at least one.
        is_bounded: Whether all rows, sampled or not, are finite and near the sampled range.
        upper_bounds: The x of each censored value `<x`. Each becomes an edge.
        needs_missing_level: Whether missing values get a bin even if they do not predict.
    """
    values, counts = factorized.values, column.count_classes(factorized)
    has_missing_level = needs_missing_level or column.is_flag_predictive(factorized.indices < 0)
    if len(values) == 1 and not has_missing_level:
        return exclude_constant_column(column)
    settings: dict[str, object] = {"on_missing": "level"} if has_missing_level else {}
    gain, min_bin_count = compute_binned_gain(counts)
    if len(values) == 1:
        edges = np.empty(0)
    elif column.monotonic_class is not None:
        edges, direction = _find_monotonic_edges(column, values, counts)
        if len(edges):
            settings["monotonic"] = {column.class_names[column.monotonic_class]: direction}
        elif not has_missing_level:
            return exclude_column(
                ExclusionReason.NOT_MONOTONIC, "no monotonic trend in bins of 5% of the rows"
            )
        gain = compute_table_gain(_sum_by_bin(values, counts, edges))
    else:
        value_counts = counts.sum(axis=1)
        isolated = np.array([*find_point_masses(value_counts), *find_sentinels(values)], np.intp)
        if is_bounded and not (has_missing_level or len(isolated)) and _has_few_rows(column, value_counts):
            gaussian_gain = compute_gaussian_gain(values, counts)
            if gaussian_gain + SIGNIFICANT_GAIN > gain:
                comment = "normal within each class"
                return include_feature(column, {"type": "gaussian"}, comment, factorized, gaussian_gain)
        bin_count, cuts = _MIN_BINS, np.concatenate([isolated, isolated + 1])
        if gain > SIGNIFICANT_GAIN:
            max_bin_count = min(MAX_BINS, value_counts.sum() // _MIN_ROWS_PER_BIN)
            bin_count = max(
                bin_count,
                min(round(_BINS_PER_ROOT_GAIN * math.sqrt(gain)), max_bin_count),
                min_bin_count,
            )
            cuts = np.concatenate([cuts, find_mdl_cuts(counts)])
        factorized = replace(factorized, fixed_cuts=cuts[(cuts > 0) & (cuts < len(values))])
        edges = find_quantile_edges(values, value_counts, bin_count, factorized.fixed_cuts)
        if upper_bounds:
            edges = merge_edges(
                values, edges, np.array([bound for bound in upper_bounds if bound <= values[-1]])
            )
        gain = max(gain, compute_table_gain(_sum_by_bin(values, counts, edges)))
    gain += compute_missingness_gain(column, counts) if has_missing_level else 0
    comment = format_count(len(edges) + 1, "monotonic bin" if "monotonic" in settings else "bin")
    settings = {**CATEGORICAL, "edges": list(map(simplify_number, edges.tolist())), **settings}
    return include_feature(column, settings, comment, factorized, gain)


def compute_binned_gain(counts: Indices) -> tuple[float, int]:
    """Return the best held-out gain of up to MAX_BINS equal-frequency bins, and the fewest bins near it.

    `counts` has shape (values, classes).
    """
    cuts = find_quantile_cuts(compute_bin_widths(counts.sum(axis=1), MAX_BINS))
    bins = np.add.reduceat(counts, np.concatenate([[0], cuts]))
    gains = [(compute_table_gain(bins), len(bins))]
    while len(bins) > 3:
        bins = np.add.reduceat(bins, np.arange(0, len(bins), 3 if len(bins) > 8 else 2))
        gains.append((compute_table_gain(bins), len(bins)))
    best_gain = max(gain for gain, _ in gains)
    return best_gain, min(count for gain, count in gains if gain > best_gain - SIGNIFICANT_GAIN)


def compute_missingness_gain(column: ColumnSample, counts: Indices) -> float:
    """Return the held-out gain of knowing whether a row is among `counts`, of shape (values, classes)."""
    present_counts = counts.sum(axis=0)
    all_counts = np.bincount(column.class_indices, minlength=len(present_counts))
    return compute_table_gain(np.array([present_counts, all_counts - present_counts]))


def _sum_by_bin(values: Floats, counts: Indices, edges: Floats) -> Indices:
    return np.add.reduceat(counts, np.concatenate([[0], np.searchsorted(values, edges)]))


def _has_few_rows(column: ColumnSample, value_counts: Indices) -> bool:
    max_rows = max(_MAX_GAUSSIAN_ROWS, _MAX_GAUSSIAN_ROWS_PER_COLUMN * column.column_count)
    return bool(value_counts.sum() * column.scale <= max_rows)


def _find_monotonic_edges(column: ColumnSample, values: Floats, counts: Indices) -> tuple[Floats, str]:
    """Return the edges, and the direction of the probability of the monotonic class."""
    grid = find_quantile_edges(values, counts.sum(axis=1), MAX_BINS)
    cells = _sum_by_bin(values, counts, grid)
    margin = 1.1 if column.scale > 1 else 1  # for the error of a sample
    cuts, is_increasing = find_monotonic_cuts(
        cells, margin * _MIN_MONOTONIC_BIN_FRACTION * len(column.class_indices)
    )
    return grid[cuts - 1], "increasing" if is_increasing == bool(column.monotonic_class) else "decreasing"

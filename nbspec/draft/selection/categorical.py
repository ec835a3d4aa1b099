"""Select a feature for a column of unordered values: categorical levels, or free text."""

import re
from collections.abc import Container

import numpy as np

from nbspec.common.formatting import format_count
from nbspec.data.cells import to_level
from nbspec.draft.cross_validation import CATEGORICAL
from nbspec.draft.leave_one_out import SIGNIFICANT_GAIN, compute_table_gain
from nbspec.draft.personal_data import are_personal_strings, contains_identifier
from nbspec.draft.selection.decision import (
    ColumnSample,
    ExclusionReason,
    FactorizedValues,
    FeatureDecision,
    exclude_column,
    exclude_constant_column,
    exclude_personal_column,
    include_feature,
    is_within_level_limit,
)
from nbspec.draft.selection.ordered import compute_missingness_gain
from nbspec.draft.selection.text import select_text_feature

_MONTH_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_is_date = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    ( \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?
    | (19|20)\d\d([-/][01]\d|[-\ ]?(q[1-4]|w\d\d)) | q[1-4][-\ ](19|20)\d\d
    | \d\d?[-/\ ]?{_MONTH_PATTERN}[-/\ ]?\d\d(\d\d)? | {_MONTH_PATTERN}\ \d\d?,?\ \d{{4}} )
    (,?[\ T:]\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
).fullmatch


def factorize_levels(column: ColumnSample, markers: Container[str]) -> FactorizedValues:
    """Return the column's levels exactly as a fit reads them, so that 3.1 and 3.10 differ."""
    cells = column.cells.with_numbers_as_text(include_typed=True)
    is_level = np.array([string not in markers for string in cells.strings], bool) & (cells.string_counts > 0)
    indices = np.append(np.where(is_level, np.cumsum(is_level) - 1, -1), -1)[cells.string_codes]
    return FactorizedValues(np.array(cells.strings, object)[is_level], indices)


def select_categorical_feature(column: ColumnSample, factorized: FactorizedValues) -> FeatureDecision:
    """Return the decision for a column of levels."""
    levels, is_present = factorized.values, factorized.indices >= 0
    if len(levels) == 0:
        return exclude_column(ExclusionReason.EMPTY, "empty")
    examples = [to_level(level) or "" for level in levels[:: -(-len(levels) // 200)]]
    if sum(map(bool, map(_is_date, examples))) > 0.9 * len(examples):
        return exclude_column(
            ExclusionReason.DATE, "dates in mixed or unsupported formats, which new rows will not repeat"
        )
    if are_personal_strings(column.name, examples):
        return exclude_personal_column()
    has_missing_level = column.is_flag_predictive(~is_present)
    if len(levels) == 1 and not has_missing_level:
        return exclude_constant_column(column)
    level_indices = factorized.indices[is_present]
    if len(levels) > 2 and any(len(text) > 3 for text in examples):
        order = np.lexsort((column.class_indices[is_present], level_indices))  # independent of the row order
        if decision := select_text_feature(
            column, levels, level_indices[order], column.class_indices[is_present][order]
        ):
            return decision
    level_counts = np.bincount(level_indices)
    # The Good-Turing estimate of the probability that a new row has an unseen level.
    singleton_fraction = np.count_nonzero(level_counts == 1) / len(level_indices)
    if singleton_fraction > 0.9 and len(level_indices) >= 8:
        return exclude_column(ExclusionReason.IDENTIFIER, "an ID: a distinct value in nearly every row")
    if not is_within_level_limit(column, level_counts):
        return exclude_column(ExclusionReason.HIGH_CARDINALITY, "too many rare levels for a readable spec")
    counts = column.count_classes(factorized)
    gain = compute_table_gain(counts)
    if len(levels) > (20 if singleton_fraction > 0.2 else 200) and gain < SIGNIFICANT_GAIN:
        comment = f"{len(levels):,} mostly rare levels, which predict no better than the prior"
        return exclude_column(ExclusionReason.HIGH_CARDINALITY, comment)
    if contains_identifier([*map(str, levels), *(column.profile.strings or ())]):
        return exclude_personal_column()
    settings = {**CATEGORICAL, "on_missing": "level"} if has_missing_level else CATEGORICAL
    gain += compute_missingness_gain(column, counts) if has_missing_level else 0
    return include_feature(column, settings, format_count(len(levels), "level"), factorized, gain)

"""Decide whether a column of numbers holds quantities, codes or identifiers."""

import re
from dataclasses import replace

import numpy as np

from nbspec.common.types import Floats
from nbspec.draft.column_profile import MAX_EXACT_INTEGER
from nbspec.draft.leave_one_out import SIGNIFICANT_GAIN, compute_table_gain
from nbspec.draft.missing_markers import find_sentinels
from nbspec.draft.personal_data import are_personal_numbers
from nbspec.draft.selection.categorical import factorize_levels, select_categorical_feature
from nbspec.draft.selection.decision import (
    ColumnSample,
    ExclusionReason,
    FactorizedValues,
    FeatureDecision,
    exclude_column,
    exclude_personal_column,
)
from nbspec.draft.selection.ordered import MAX_BINS, compute_binned_gain, select_ordered_feature

_MAX_ID_DUPLICATE_FRACTION = 0.02  # IDs repeat where rows were entered twice
_UNIX_TIME_RANGE = (6.3e8, 2.2e9)  # 1990 to 2040, in seconds
_DAY_NUMBER_RANGE = (18_000, 55_000)  # 1950 to 2050, in days since 1900
_has_date_name = re.compile(
    r"(?i)date|timestamp|epoch|created|updated|since|until|expiry|_(at|on|ts)$"
).search
_has_id_name = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)\.?$|^id[\W_])|[a-z](ID|Id)$").search
_has_possible_id_name = re.compile(r"(?i)(^|[\W_])(key|index|no|nr)\.?$").search
_has_code_name = re.compile(
    r"(?i)code$|(^|[\W_])(zip|plz|sku|ean|upc|gtin|isbn|mcc|naics|sic)($|[\W_])"
).search
_has_quantity_name = re.compile(
    r"(?i)amount|balance|bytes|cost|gain|income|loss|price|revenue|salary|sales|size|total|value|volume"
).search


def select_numeric_feature(
    column: ColumnSample, factorized: FactorizedValues, markers: list[str]
) -> FeatureDecision:
    """Return the decision for a column of plain numbers, in which the strings `markers` are missing."""
    values, profile = factorized.values, column.profile
    is_integer = not (values % 1).any() and np.isfinite([profile.minimum, profile.maximum]).all()
    row_count = int(np.count_nonzero(factorized.indices >= 0))
    if len(values) > 1 and _are_absolute_dates(column.name, values):
        return exclude_column(ExclusionReason.DATE, "dates as numbers, which new rows will not repeat")
    if is_integer:
        if len(values) > 1 and _is_row_identifier(column, values, row_count):
            return exclude_column(ExclusionReason.IDENTIFIER, "an ID: a distinct integer in nearly every row")
        is_exempt = bool(_has_quantity_name(column.name) or _has_code_name(column.name))
        if are_personal_numbers(column.name, values, is_exempt):
            return exclude_personal_column()
    if np.isfinite([profile.minimum, profile.maximum]).all():
        if is_integer and (profile.minimum, profile.maximum) == (0, 1) and len(values) == 2:
            decision = select_categorical_feature(column, replace(factorized, values=values.astype(object)))
            return replace(decision, factorized=factorized)  # as numbers, since the cells may be booleans
        if (levels := _detect_codes(column, factorized, markers, bool(is_integer), row_count)) is not None:
            return select_categorical_feature(column, levels)

    sentinels: list[int] = []
    if (indices := find_sentinels(values)) and not column.is_flag_predictive(
        np.isin(factorized.indices, indices)
    ):
        sentinels = [int(values[index]) for index in indices]
        numbers = np.where(np.isin(factorized.indices, [-1, *indices]), np.nan, values[factorized.indices])
        factorized = FactorizedValues.from_numbers(numbers)
    extremes = [x for x in (profile.minimum, profile.maximum) if x not in sentinels]
    decision = select_ordered_feature(column, factorized, is_well_scaled(factorized.values, extremes))
    return replace(decision, missing_markers=sentinels)


def is_well_scaled(values: Floats, extremes: list[float]) -> bool:
    """Return whether a variance of sorted `values` is accurate, and the `extremes` of all rows are near."""
    span, magnitude = values[-1] - values[0], max(-values[0], values[-1])
    is_near = all(abs(extreme - values[0]) <= 10 * span for extreme in extremes)
    return bool(max(1e-100, 1e-9 * magnitude) < span < 1e100 and is_near)


def _detect_codes(
    column: ColumnSample, factorized: FactorizedValues, markers: list[str], is_integer: bool, row_count: int
) -> FactorizedValues | None:
    """Return the column as levels if its numbers are unordered codes. A quantity stays ordered."""
    values, name, cells = factorized.values, column.name, column.cells
    is_repeated = 3 * len(values) <= row_count
    is_inexact = is_integer and max(-values[0], values[-1]) >= MAX_EXACT_INTEGER and cells.texts is not None
    # The magnitude of a foreign key encodes at most its age.
    if is_integer and (_has_id_name(name) or column.profile.is_categorical):
        return factorize_levels(column, markers)
    if _has_quantity_name(name) and not _has_code_name(name):
        return None
    if is_inexact and (is_repeated or cells.has_equal_numbers_with_other_text()):
        return factorize_levels(column, markers)
    has_collisions = is_repeated and not is_integer and cells.has_equal_numbers_with_other_text()
    if (
        _has_code_name(name)
        or (is_integer and cells.has_leading_zeros())
        or (has_collisions and len(values) <= MAX_BINS)
    ):
        min_advantage = -SIGNIFICANT_GAIN
    elif has_collisions or (
        is_integer and is_repeated and len(values) > MAX_BINS and _may_be_enumeration(values)
    ):
        min_advantage = 2 * SIGNIFICANT_GAIN
    else:
        return None
    levels = factorize_levels(column, markers)
    ordered_gain = compute_binned_gain(column.count_classes(factorized))[0]
    return levels if compute_table_gain(column.count_classes(levels)) - ordered_gain > min_advantage else None


def _are_absolute_dates(name: str, values: Floats) -> bool:
    """Return whether sorted `values` are Unix times, spreadsheet day numbers, or months such as 202401."""
    first, last = values[0], values[-1]
    if _has_quantity_name(name) or first < _DAY_NUMBER_RANGE[0]:
        return False
    if 1950_00 < first < last < 2100_00 and len(values) > 3 and np.isin(values % 100, np.arange(1, 13)).all():
        return True
    has_date_name = bool(_has_date_name(name))
    is_unix_time = any(
        _UNIX_TIME_RANGE[0] < first / scale < last / scale < _UNIX_TIME_RANGE[1]
        for scale in (1, 1e3, 1e6, 1e9)
    )
    return bool(
        (is_unix_time and (has_date_name or not (values % 3600).any()))
        or (has_date_name and last < _DAY_NUMBER_RANGE[1])
    )


def _may_be_enumeration(values: Floats) -> bool:
    """Return whether sorted integers are nearly consecutive, or have the same number of digits."""
    return bool(values[-1] - values[0] < 2 * len(values)) or len(f"{values[0]:.0f}") == len(
        f"{values[-1]:.0f}"
    )


def _is_row_identifier(column: ColumnSample, values: Floats, row_count: int) -> bool:
    """Return whether the integers are nearly unique, and named as IDs, consecutive or of fixed length."""
    duplicate_fraction = 1 - len(values) / row_count
    if _has_id_name(column.name) or _has_possible_id_name(column.name):
        return duplicate_fraction < 0.1
    is_dense = (
        values[-1] - values[0] < 2 * row_count * column.scale
        and duplicate_fraction * column.scale <= _MAX_ID_DUPLICATE_FRACTION
    )
    is_long = values[0] >= 1e7 and values[-1] < 10 * values[0]  # account and telephone numbers, Unix times
    is_candidate = is_dense or (is_long and not _has_quantity_name(column.name))
    return row_count >= 30 and duplicate_fraction <= _MAX_ID_DUPLICATE_FRACTION and bool(is_candidate)

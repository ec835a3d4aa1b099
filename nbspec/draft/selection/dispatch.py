"""Classify a column that holds no dates as numbers or levels, and call the selector for that type."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Floats, Mask
from nbspec.data.number_format import NumberFormat
from nbspec.draft.column_profile import MAX_DISTINCT_STRINGS
from nbspec.draft.formats import FormattedColumn
from nbspec.draft.missing_markers import find_categorical_markers, is_formatted_number, is_numeric_marker
from nbspec.draft.personal_data import are_personal_strings, contains_identifier
from nbspec.draft.selection.categorical import factorize_levels, select_categorical_feature
from nbspec.draft.selection.decision import (
    ColumnSample,
    ExclusionReason,
    FactorizedValues,
    FeatureDecision,
    exclude_column,
    exclude_personal_column,
)
from nbspec.draft.selection.numeric import is_well_scaled, select_numeric_feature
from nbspec.draft.selection.ordered import select_ordered_feature
from nbspec.errors import quote_value

_MIN_NUMERIC_LEVELS = 50  # above this, unreadable numbers are excluded rather than drafted as levels
_is_infinity = re.compile(r"(?i)[+-]?inf(inity)?").fullmatch
_is_alphanumeric_code = re.compile(r"[A-Za-z]{1,3}-?\d[\w.]*").fullmatch


def select_feature(column: ColumnSample, formatted: FormattedColumn | None) -> FeatureDecision:
    """Return the feature for `column`, or the reason to exclude it. `formatted` has its formatted numbers."""
    strings = formatted.unparsed if formatted else column.profile.strings
    numbers = formatted.values if formatted else column.cells.numbers
    if strings is not None and len(strings) <= MAX_DISTINCT_STRINGS:
        infinities = list(filter(_is_infinity, strings))
        factorized = FactorizedValues.from_numbers(_insert_infinities(column, numbers, infinities))
        markers = sorted(set(strings).difference(infinities))
        words = [marker for marker in markers if not is_numeric_marker(marker)]
        has_few_values = len(factorized.values) <= (
            max(3 if formatted else 10, 3 * len(words)) if words else 0
        )
        if not (has_few_values or _are_alphanumeric_codes(words) or any(map(is_formatted_number, words))):
            if contains_identifier(words):
                return exclude_personal_column()
            if infinities:
                column = replace(column, profile=replace(column.profile, maximum=np.inf))
            decision = _select_for_numbers(column, factorized, markers, formatted)
            if words and decision.is_included:
                warning = f"is numeric, so {format_values(words, 4)} will be read as missing"
                decision = replace(decision, warning=warning)
            decision = replace(decision, missing_markers=[*markers, *decision.missing_markers])
            return check_missingness(column, decision, factorized.indices >= 0)
    if -np.inf == column.profile.minimum or column.profile.maximum == np.inf:
        return exclude_column(ExclusionReason.UNREADABLE, "infinite numbers among text")
    markers = find_categorical_markers(column.profile.strings or column.cells.strings)
    levels = factorize_levels(column, markers)
    decision = _exclude_unreadable_numbers(column, levels) or select_categorical_feature(column, levels)
    return check_missingness(column, replace(decision, missing_markers=markers), levels.indices >= 0)


def _insert_infinities(column: ColumnSample, numbers: Floats, infinities: list[str]) -> Floats:
    for text in set(infinities).intersection(column.cells.strings):
        numbers = np.where(
            column.cells.string_codes == column.cells.strings.index(text), float(text), numbers
        )
    return numbers


def _select_for_numbers(
    column: ColumnSample, factorized: FactorizedValues, markers: list[str], formatted: FormattedColumn | None
) -> FeatureDecision:
    if not formatted or not isinstance(format := formatted.format, NumberFormat):
        return select_numeric_feature(column, factorized, markers)
    if (
        not format.unit
        and format.thousands == " "
        and are_personal_strings(column.name, column.cells.strings)
    ):
        return exclude_personal_column()
    upper_bounds = [
        format.parse_cell(text) for text in column.cells.strings if text[0] in "<≤" and text not in markers
    ]
    is_bounded = (
        not format.censored and column.profile.maximum < np.inf and is_well_scaled(factorized.values, [])
    )
    # Accounting formats write 0 as `$ -`, which has no digits to parse, so it gets the missing bin.
    has_dash_for_zero = any(
        marker.replace(unit, "").strip() == "-" for marker in markers for unit in format.unit
    )
    bounds = np.nextafter(upper_bounds[:8], np.inf).tolist()
    decision = select_ordered_feature(column, factorized, is_bounded, bounds, has_dash_for_zero)
    warning = decision.warning
    if formatted.alternative and decision.is_included:
        example = next(
            (text for text in column.cells.with_numbers_as_text().strings if re.search(r"\d[.,]\d", text)),
            None,
        )
        if example and not warning:
            value = f"{format.parse_cell(example):.15g}"
            warning = f"has {quote_value(example)}, read as {value}; if that is wrong, edit `number_format`"
    settings = {"type": decision.settings["type"], "number_format": format.to_dict(), **decision.settings}
    return replace(decision, settings=settings, warning=warning)


def _are_alphanumeric_codes(strings: Sequence[str]) -> bool:
    """Return whether `strings` are codes such as V58 and E11.9, so that the column's numbers are too."""
    return len(strings) > 1 and sum(map(bool, map(_is_alphanumeric_code, strings))) > 0.9 * len(strings)


def _exclude_unreadable_numbers(column: ColumnSample, levels: FactorizedValues) -> FeatureDecision | None:
    """Exclude a column of numbers that no single format reads. As levels, they would be unordered."""
    examples = levels.values[:: len(levels.values) // 200 + 1].tolist()
    if len(levels.values) <= _MIN_NUMERIC_LEVELS or len(
        list(filter(is_formatted_number, examples))
    ) < 0.9 * len(examples):
        return None
    strings = sorted(column.profile.strings or column.cells.strings)
    if _are_alphanumeric_codes(strings):
        return None
    if are_personal_strings(column.name, examples) or contains_identifier(strings):
        return exclude_personal_column()
    if formatted := list(filter(is_formatted_number, strings)):
        cause = f"numbers in several formats, such as {format_values(formatted[:: len(formatted) // 3 + 1])}"
        hint = "write them alike, or declare its `number_format` and `missing_values`"
    else:
        cause, hint = f"numbers mixed with over {MAX_DISTINCT_STRINGS} distinct strings", "empty those cells"
    warning = f"is excluded: it has {cause}; {hint}"
    return exclude_column(ExclusionReason.FORMATTED_NUMBER, "numbers that cannot be parsed", warning)


def check_missingness(column: ColumnSample, decision: FeatureDecision, is_present: Mask) -> FeatureDecision:
    """Add a warning if the column has values in one class only, as a consequence of the target would."""
    if is_present.all() or not (
        decision.is_included or decision.exclusion_reason is ExclusionReason.HIGH_CARDINALITY
    ):
        return decision
    present_counts = np.bincount(column.class_indices[is_present], minlength=len(column.class_names))
    class_index = int(present_counts.argmax())
    # The rows with a value in the other classes: as expected under independence, and as observed.
    expected_count = present_counts.sum() * (1 - np.mean(column.class_indices == class_index))
    observed_count = present_counts.sum() - present_counts[class_index]
    if expected_count < 20 or observed_count > 0.05 * expected_count:
        return decision
    warning = (
        f"is almost always missing outside class {quote_value(column.class_names[class_index])} "
        "(possible target leakage); remove it unless it is known at prediction time"
    )
    return replace(decision, warning=warning)

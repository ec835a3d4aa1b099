"""Detect the strings and numeric sentinels that represent a missing value."""

import re
from collections.abc import Collection

from nbspec.common.types import Floats
from nbspec.data.cells import MISSING_WORDS

_CATEGORICAL_MARKERS = (MISSING_WORDS - {"none"}) | {"#n/a", "<na>", "n.a.", "\\n", "(null)"}
_NUMERIC_MARKERS = _CATEGORICAL_MARKERS.union(
    ["none", "nil", "missing", "unknown", "-", "--", "---", ".", "*", "–", "—"]
)
has_digit = re.compile("[0-9]").search
is_formatted_number = re.compile(
    r"(?:[A-Z]{3} ?|[A-Z][A-Za-z]{0,2}[$.]|Rp|Rs|kr)?[^\w]{0,5}"  # a currency, a sign or a comparison
    r"\d(?:[\d.,'’．，\s]*\d)?(?:[eE][-+]?\d+)?(?![-_][A-Za-z])\D{0,16}"
).fullmatch
_is_all_nines = re.compile(r"-99+|999+").fullmatch


def find_categorical_markers(strings: Collection[str]) -> list[str]:
    """Return the sorted missing-value markers among the distinct `strings` of a categorical column.

    `None` is often a real level and is kept, as is `NA` among two-letter codes such as `EU`.
    """
    levels = [string for string in strings if string.lower() not in _CATEGORICAL_MARKERS]
    are_codes = len(levels) > 1 and all(len(level) == 2 and level.isalpha() for level in levels)
    markers = set(strings) - set(levels)
    return sorted(marker for marker in markers if not (are_codes and marker.lower() == "na"))


def is_numeric_marker(string: str) -> bool:
    """Return whether `string` is a conventional missing-value marker in a numeric column."""
    return string.lower() in _NUMERIC_MARKERS


def find_sentinels(values: Floats) -> list[int]:
    """Return the indices, in sorted distinct `values`, of outlying extremes such as -999 and 9999."""
    if len(values) < 8:
        return []
    min_distance = 3 * (values[-2] - values[1])
    is_outlier_by_index = {
        0: values[0] < 0 and (values[1] - values[0] > min_distance or values[1] >= 0),
        len(values) - 1: values[-1] - values[-2] > min_distance,
    }
    return [
        index
        for index, is_outlier in is_outlier_by_index.items()
        if is_outlier and _is_all_nines(f"{values[index]:.15g}")
    ]

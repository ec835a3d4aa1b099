"""Infer the number or date format of each column, and verify it on the rows outside the sample."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Floats, Indices
from nbspec.data.batch import Batch, LazyBatch
from nbspec.data.cells import InvalidCellError, to_level
from nbspec.data.columns import Column, as_column, factorize_column, select_rows
from nbspec.data.dates import DateFormat, infer_date_formats
from nbspec.data.number_format import NumberFormat, infer_number_formats
from nbspec.data.sources import map_batches
from nbspec.draft.column_profile import MAX_DISTINCT_STRINGS, ParsedColumn
from nbspec.draft.missing_markers import has_digit, is_formatted_number
from nbspec.draft.profiling import DatasetProfile

_may_be_date = re.compile(r"[0-9][^0-9]+[0-9]|[0-9]{4}").search
_MAX_PASSES = 3
_MAX_UNPARSED_STRINGS = 1000  # per column and pass


@dataclass(frozen=True)
class FormattedColumn:
    """A sampled column, parsed with an inferred format.

    Attributes:
        alternative: Another format that fits every cell but gives other values, if there is one.
        values: The numbers, or the dates in seconds, shape (rows,); NaN where a cell has none.
        unparsed: The distinct strings of all rows that have no value under `format`, sorted.
    """

    format: NumberFormat | DateFormat
    alternative: NumberFormat | DateFormat | None
    values: Floats
    unparsed: list[str]

    def select_rows(self, rows: Indices | None) -> "FormattedColumn":
        return self if rows is None else replace(self, values=self.values[rows])


def infer_formats(
    profile: DatasetProfile,
    names: Collection[str],
    read_columns: Callable[[Sequence[str]], Iterator[LazyBatch]],
) -> dict[str, FormattedColumn]:
    """Return those of the columns `names` that hold dates or formatted numbers.

    If the sample lacks some rows, `read_columns` reads these columns again. Each string that a format rejects
    joins the evidence, so that the final format accepts every row.
    """
    decimal_mark = "," if {mark for _, mark in profile.dialects} == {","} else "."
    extra_strings = {name: set(profile.columns[name].strings or ()) for name in names}
    formatted: dict[str, FormattedColumn] = {}
    verified: dict[str, NumberFormat | DateFormat] = {}
    for pass_index in range(_MAX_PASSES + 1):
        formatted = {name: column for name, column in formatted.items() if name not in names}
        for name in names:
            if column := _infer_format(profile.sample.columns[name], extra_strings[name], decimal_mark):
                formatted[name] = column
        pending = {
            name: column.format for name, column in formatted.items() if verified.get(name) != column.format
        }
        if not pending or len(profile.sample.label_indices) == profile.label_counts.total():
            break
        if pass_index == _MAX_PASSES:
            return {name: column for name, column in formatted.items() if name not in pending}
        rejected = _find_rejected_strings(read_columns(list(pending)), pending)
        verified |= {name: pending[name] for name in pending if len(rejected[name]) < _MAX_UNPARSED_STRINGS}
        names = [name for name in pending if rejected[name] - extra_strings[name]]
        for name in names:
            extra_strings[name] |= rejected[name]
    return formatted


def _infer_format(cells: ParsedColumn, extra_strings: set[str], decimal_mark: str) -> FormattedColumn | None:
    if not (examples := _select_examples([*cells.strings, *sorted(extra_strings)])):
        return _parse_yyyymmdd(cells, extra_strings) or _parse_point_grouped(cells, extra_strings)
    date_formats = dict.fromkeys(
        format for example in filter(_may_be_date, examples) for format in infer_date_formats([example])
    )
    if examples[0].endswith(" UTC"):  # as BigQuery writes timestamps
        date_formats |= dict.fromkeys(DateFormat(f"%Y-%m-%d %H:%M:%S{part} UTC") for part in ("", ".%f"))
    if not date_formats and not any(map(is_formatted_number, examples)):
        return None
    cells = cells.with_numbers_as_text()
    strings = [*cells.strings, *sorted(extra_strings.difference(cells.strings))]
    dates = sorted(
        (_apply_format(format, cells, strings) for format in date_formats), key=lambda c: len(c.unparsed)
    )
    if dates and _are_mostly_dates(dates[0], strings):
        best, *others = dates
        alternatives = (
            c.format for c in others if c.unparsed == best.unparsed and _has_other_values(c, best)
        )
        return replace(best, alternative=next(alternatives, None))
    numbers = [string for string in strings if is_formatted_number(string)]
    if not (formats := infer_number_formats(numbers, decimal_mark)):
        return None
    if (
        any(re.fullmatch("[A-Za-z]", unit) for unit in formats[0].unit)
        and len(numbers) <= MAX_DISTINCT_STRINGS
    ):
        return None  # codes such as 5A and 6A, after which 5B is ordinary
    column = _apply_format(_generalize_format(formats[0]), cells, strings)
    # Beside `950`, three digits after the mark in `1,200` are not decimals.
    is_ambiguous = len(formats) > 1 and all(re.search("[0-9][.,][0-9]", number) for number in numbers)
    return replace(column, alternative=formats[1] if is_ambiguous else None)


def _select_examples(strings: Sequence[str]) -> list[str]:
    """Return up to 5 evenly spaced strings that have a digit."""
    strings = [string for string in strings[:: len(strings) // 200 + 1] if has_digit(string)]
    return strings[len(strings) // 10 :: len(strings) // 5 + 1]


def _are_mostly_dates(column: FormattedColumn, strings: list[str]) -> bool:
    invalid_count = len(list(filter(has_digit, column.unparsed)))
    date_count = len(strings) - len(column.unparsed)
    return (
        len(column.unparsed) <= min(MAX_DISTINCT_STRINGS, 3 * date_count) and 10 * invalid_count <= date_count
    )


def _has_other_values(first: FormattedColumn, second: FormattedColumn) -> bool:
    return not np.array_equal(first.values, second.values, equal_nan=True)


def _generalize_format(format: NumberFormat) -> NumberFormat:
    """Also accept what later rows ordinarily have: `$1,200` after `$950`, and `1 month` after `6 months`."""
    words = [unit for unit in format.unit if re.fullmatch("[a-z]{3,}s|day|week|month|year|hour", unit)]
    units = {*format.unit, *(word.removesuffix("s") + suffix for word in words for suffix in ("", "s"))}
    thousands = format.thousands
    if not thousands and format.unit not in ((), ("%",)):
        thousands = "," if format.decimal == "." else "."
    return replace(format, unit=tuple(sorted(units)), thousands=thousands)


def _parse_yyyymmdd(cells: ParsedColumn, extra_strings: set[str]) -> FormattedColumn | None:
    """Return a column of integers such as 20240131 as dates."""
    if not 1900_00_00 < np.fmax.reduce(cells.numbers, initial=0) < 1e8:
        return None
    cells = cells.with_numbers_as_text(include_typed=True)
    strings = [*cells.strings, *sorted(extra_strings.difference(cells.strings))]
    format = DateFormat("%Y%m%d")
    if sum(string.startswith(("19", "20")) for string in strings) < max(2, 0.8 * len(strings)):
        return None
    column = _apply_format(format, cells, strings)
    return column if _are_mostly_dates(column, strings) else None


def _parse_point_grouped(cells: ParsedColumn, extra_strings: set[str]) -> FormattedColumn | None:
    """Read `1.460` as 1460 if all fractions have three digits, and are far smaller than the integers."""
    numbers = cells.numbers[np.isfinite(cells.numbers)]
    fractions, integers = np.abs(numbers[numbers % 1 > 0]), np.abs(numbers[numbers % 1 == 0])
    if cells.texts is None or min(len(fractions), len(integers)) < 3 or integers.max() >= 1000:
        return None
    if fractions.min() < 1 or np.median(integers) < 10 * np.median(fractions):
        return None
    cells = cells.with_numbers_as_text()
    strings = [*cells.strings, *sorted(extra_strings.difference(cells.strings))]
    column = _apply_format(NumberFormat(thousands="."), cells, strings)
    return None if any(map(has_digit, column.unparsed)) else replace(column, alternative=NumberFormat())


def _apply_format(
    format: NumberFormat | DateFormat, cells: ParsedColumn, strings: list[str]
) -> FormattedColumn:
    """Parse `strings`, which start with `cells.strings`. A typed number passes through a NumberFormat."""
    string_values = _parse_cells(format, as_column(strings, "strings"))
    unparsed = [strings[index] for index in np.flatnonzero(np.isnan(string_values)).tolist()]
    is_string = cells.string_codes >= 0
    numbers = cells.numbers
    if isinstance(format, DateFormat):
        unparsed += [to_level(number) or "" for number in np.unique(numbers[np.isfinite(numbers)]).tolist()]
        numbers = np.full(len(numbers), np.nan)
    return FormattedColumn(
        format, None, np.where(is_string, string_values[cells.string_codes], numbers), sorted(unparsed)
    )


def _parse_cells(format: NumberFormat | DateFormat, column: Column) -> Floats:
    """Return the value of each cell, or NaN if it is missing or invalid."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "O" and len(column) > 100:
        from nbspec.data.arrow import from_text

        with suppress(TypeError, ValueError):  # only text has a vectorised parser
            column = from_text(column)
    values, rows = format.parse_column(column)
    if rows is None:
        return values.astype(float)
    codes, cells = factorize_column(select_rows(column, rows))
    parsed = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        with suppress(InvalidCellError):
            parsed[index] = format.parse_cell(cell)
    values = values.astype(float)
    values[rows] = parsed[codes]
    return values


def _find_rejected_strings(
    batches: Iterator[LazyBatch], formats: Mapping[str, NumberFormat | DateFormat]
) -> dict[str, set[str]]:
    """Return each column's least _MAX_UNPARSED_STRINGS strings that have no value under its format."""
    rejected: dict[str, set[str]] = {name: set() for name in formats}
    with map_batches(partial(_check_batch, formats), batches, Account()) as results:
        for result in results:
            for name, strings in result.items():
                rejected[name] = set(sorted(rejected[name] | strings)[:_MAX_UNPARSED_STRINGS])
    return rejected


def _check_batch(
    formats: Mapping[str, NumberFormat | DateFormat], batch: Batch, _: Account
) -> dict[str, set[str]]:
    rejected: dict[str, set[str]] = {}
    for name, format in formats.items():
        column = batch.get_column(name)
        codes, cells = factorize_column(
            select_rows(column, np.flatnonzero(np.isnan(_parse_cells(format, column))))
        )
        rejected[name] = set()
        for code in np.unique(codes).tolist():
            with suppress(InvalidCellError):  # only in a row without a label, which a fit does not parse
                rejected[name].update(filter(None, [to_level(cells[code])]))
    return rejected

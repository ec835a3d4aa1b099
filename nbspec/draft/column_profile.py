"""Parse a column of unknown type into numbers and strings, and summarise it."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.data.cells import InvalidCellError, is_number, to_level, to_number, to_text
from nbspec.data.columns import Column, factorize_column, is_text, parse_numbers, select_rows

MAX_EXACT_INTEGER = 2**53
MAX_DISTINCT_STRINGS = 20
"""The maximum number of distinct non-numeric values in a column that is still read as numeric."""


@dataclass(frozen=True)
class ParsedColumn:
    """A column in which each cell is a number, a string or missing.

    Attributes:
        numbers: Shape (rows,); NaN where the cell is not a number.
        string_codes: Shape (rows,); the index into `strings`, or -1 where the cell is not a string.
        strings: The distinct non-numeric values.
        texts: An Arrow array with the text of each number that was written as text, or that float64 cannot
            represent; None if there is no such number. Its other cells are unspecified.
    """

    numbers: Floats
    string_codes: Indices
    strings: tuple[str, ...]
    texts: Column | None = None

    @classmethod
    def from_column(cls, column: Column, decimal_mark: str) -> "ParsedColumn":
        """Parse `column`. Raise InvalidCellError for a cell that no feature can read."""
        rows: Indices | None = np.arange(len(column))
        numbers = np.full(len(column), np.nan)
        if not _starts_with_strings(column):
            parsed_numbers, rows = parse_numbers(column, decimal_mark)
            numbers = parsed_numbers.astype(float)
        string_codes = np.full(len(column), -1, np.int32)
        code_by_string: dict[str, int] = {}
        if rows is not None and len(rows):  # parse each distinct remaining cell once
            cell_codes, cells = factorize_column(
                column if len(rows) == len(column) else select_rows(column, rows)
            )
            parsed = [_parse_cell(cell, decimal_mark) for cell in cells]
            numbers[rows] = np.array([number for number, _ in parsed]).take(cell_codes)
            codes = [
                -1 if string is None else code_by_string.setdefault(string, len(code_by_string))
                for _, string in parsed
            ]
            string_codes[rows] = np.array(codes).take(cell_codes)
        return cls(numbers, string_codes, tuple(code_by_string), _extract_texts(column, numbers))

    @classmethod
    def from_chunks(cls, chunks: list["ParsedColumn"]) -> "ParsedColumn":
        """Concatenate `chunks`. The result's `strings` are sorted, and each occurs in a row."""
        if len(chunks) == 1 and not chunks[0].strings:
            return chunks[0]
        strings = sorted({string for chunk in chunks for string in chunk.observed_strings})
        code_by_string = {string: code for code, string in enumerate(strings)}
        string_codes = [
            np.array([*(code_by_string.get(s, -1) for s in chunk.strings), -1], np.int32)[chunk.string_codes]
            if chunk.strings
            else chunk.string_codes
            for chunk in chunks
        ]
        texts = None
        if any(chunk.texts is not None for chunk in chunks):
            import pyarrow as pa

            texts = pa.concat_arrays(
                [pa.nulls(len(c.numbers), pa.string()) if c.texts is None else c.texts for c in chunks]
            )
        numbers = np.concatenate([chunk.numbers for chunk in chunks])
        return cls(numbers, np.concatenate(string_codes), tuple(strings), texts)

    def select_rows(self, rows: Indices | None) -> "ParsedColumn":
        """Return the cells at `rows`, or all cells if it is None."""
        if rows is None:
            return self
        texts = None if self.texts is None else self.texts.take(rows)
        return ParsedColumn(self.numbers[rows], self.string_codes[rows], self.strings, texts)

    def with_numbers_as_text(self, include_typed: bool = False) -> "ParsedColumn":
        """Return a column in which numbers with `texts`, or all with `include_typed`, are strings."""
        rows = np.flatnonzero(~np.isnan(self.numbers))
        if not len(rows) or (self.texts is None and not include_typed):
            return self
        has_text = (
            np.zeros(len(rows), bool) if self.texts is None else self.texts.is_valid().to_numpy(False)[rows]
        )
        sources = [] if self.texts is None else [(rows[has_text], self.texts.take(rows[has_text]))]
        if include_typed:
            sources.append((rows[~has_text], self.numbers[rows[~has_text]]))
        numbers, codes, strings = self.numbers.copy(), self.string_codes.copy(), list(self.strings)
        for source_rows, source in sources:
            cell_codes, cells = factorize_column(source)
            numbers[source_rows], codes[source_rows] = np.nan, cell_codes + len(strings)
            strings += ["inf" if cell in (np.inf, -np.inf) else to_level(cell) or "" for cell in cells]
        return ParsedColumn.from_chunks([ParsedColumn(numbers, codes, tuple(strings))])

    def has_leading_zeros(self) -> bool:
        """Return whether a number is written like 007, which suggests a code."""
        if self.texts is None:
            return False
        import pyarrow.compute as pc

        return bool(pc.any(pc.match_substring_regex(self.texts.unique(), r"^\s*0[0-9]+\s*$")).as_py())

    def has_equal_numbers_with_other_text(self) -> bool:
        """Return whether two distinct levels are the same float64, as 3.1 and 3.10 are."""
        if self.texts is None:
            return False
        rows = np.flatnonzero(~np.isnan(self.numbers))
        codes, cells = factorize_column(self.texts.take(rows))
        numbers = np.empty(len(cells))
        numbers[codes] = self.numbers[rows]
        if len(np.unique(numbers)) == len(cells):
            return False
        pairs = {
            (number, to_level(cell)) for number, cell in zip(numbers.tolist(), cells, strict=True) if cell
        }
        return len(pairs) > len({number for number, _ in pairs})

    @cached_property
    def string_counts(self) -> Indices:
        """The row count of each of `strings`."""
        return np.bincount(self.string_codes + 1, minlength=len(self.strings) + 1)[1:]

    @property
    def observed_strings(self) -> list[str]:
        """The `strings` that occur in at least one row."""
        return [self.strings[code] for code in np.flatnonzero(self.string_counts).tolist()]


@dataclass(frozen=True)
class ColumnProfile:
    """Mergeable statistics of all rows of a column, not only the sampled ones.

    Attributes:
        minimum, maximum: The extremes of the numeric cells.
        strings: The distinct non-numeric values, or None if there are over MAX_DISTINCT_STRINGS.
        error: Why no feature can read the column, if so.
        is_categorical: Whether its type is categorical, as with pandas' `category`.
    """

    minimum: float = math.inf
    maximum: float = -math.inf
    strings: frozenset[str] | None = frozenset()
    error: str | None = None
    is_categorical: bool = False

    @classmethod
    def from_column(cls, column: Column, parsed: ParsedColumn) -> "ColumnProfile":
        """Profile a batch's `column`, given its `parsed` cells."""
        strings = parsed.observed_strings if parsed.strings else []
        return cls(
            float(np.fmin.reduce(parsed.numbers, initial=math.inf)),
            float(np.fmax.reduce(parsed.numbers, initial=-math.inf)),
            frozenset(strings) if len(strings) <= MAX_DISTINCT_STRINGS else None,
            is_categorical=hasattr(getattr(column, "type", None), "index_type"),
        )

    def __add__(self, other: "ColumnProfile") -> "ColumnProfile":
        strings = None if self.strings is None or other.strings is None else self.strings | other.strings
        return ColumnProfile(
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            None if strings is None or len(strings) > MAX_DISTINCT_STRINGS else strings,
            self.error or other.error,
            self.is_categorical or other.is_categorical,
        )


def _extract_texts(column: Column, numbers: Floats) -> Column | None:
    """Return `ParsedColumn.texts` for `column`, whose parsed cells are `numbers`."""
    is_numeric_type = isinstance(column, np.ndarray) and column.dtype.kind != "O"
    is_large = np.fmax.reduce(np.abs(numbers), initial=-1) >= MAX_EXACT_INTEGER
    if np.isnan(numbers).all() or (is_numeric_type and not (is_large and column.dtype.kind in "iu")):
        return None
    import pyarrow as pa

    from nbspec.data.arrow import combine_chunks

    if is_text(column):
        return combine_chunks(column).cast(pa.string())
    if not (isinstance(column, np.ndarray) or is_large):
        return None
    codes, cells = factorize_column(column)
    texts = [
        to_text(cell)
        if isinstance(cell, str | bytes)
        or (isinstance(cell, int | np.integer | Decimal) and abs(float(cell)) >= MAX_EXACT_INTEGER)
        else None
        for cell in cells
    ]
    return pa.array(texts, pa.string()).take(codes) if any(texts) else None


def _starts_with_strings(column: Column) -> bool:
    """Return whether the first 16 cells are non-numeric. This selects a fast path, not the result."""
    return (
        is_text(column)
        and not hasattr(column, "dictionary")
        and not any((cell or "").strip()[-1:].isdigit() for cell in column[:16].to_pylist())
        and column[:16].null_count < 16
    )


def _parse_cell(cell: object, decimal_mark: str) -> tuple[float, str | None]:
    """Return (number, None), (NaN, string) or, for a missing cell, (NaN, None)."""
    if isinstance(cell, float | np.floating):
        return float(cell), None
    level = to_level(cell)
    if level is None or not is_number(level.replace(",", ".")):
        return math.nan, level
    try:
        return to_number(cell, decimal_mark), None
    except InvalidCellError:
        return math.nan, level

"""Batches of rows with named columns and source locations, and the matching of column names."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.common.types import Indices
from nbspec.data.cells import normalize_text
from nbspec.data.columns import Column, get_cell, select_rows
from nbspec.errors import DataError, ErrorCode, quote_value

Matrix = Any
"""A NumPy array or a SciPy CSR matrix, of shape (rows, columns)."""

ProgressCallback = Callable[[int], None]
"""Receives the number of bytes in each read."""


@dataclass(frozen=True)
class ReadRequest:
    """What to read from a data source.

    Attributes:
        columns: The column names.
        numeric: The columns that hold numbers; they decide a file's decimal mark.
        levels: The columns that hold levels; Parquet reads them dictionary-encoded.
        settings: The spec's `input` settings.
        max_rows: The approximate maximum number of rows per batch.
        passthrough: Columns that are only copied to the output. One may match the same source column as
            another requested name.
        all_columns: Whether to read every column; `columns` is then empty.
        header_hint: With `all_columns`, a column name that identifies the header line.
        skip_malformed_rows: Whether a row that cannot be split into cells is left out, and reported in
            `Batch.skipped_row_errors`, instead of raising.
        blank_malformed_lines: Whether a line of JSON that is not a valid object becomes an empty row, with
            its error in `Batch.malformed_row_errors`, instead of raising.
    """

    columns: tuple[str, ...] = ()
    numeric: frozenset[str] = frozenset()
    levels: frozenset[str] = frozenset()
    settings: Mapping[str, Any] = field(default_factory=dict)
    max_rows: int = 1 << 18
    passthrough: frozenset[str] = frozenset()
    all_columns: bool = False
    header_hint: str | None = None
    skip_malformed_rows: bool = False
    blank_malformed_lines: bool = False

    @property
    def header_names(self) -> tuple[str, ...]:
        """The names that the header line should have."""
        hinted_names = (self.header_hint,) if self.header_hint else ()
        return self.columns or tuple(self.settings.get("column_names") or hinted_names)


class ColumnIndex:
    """The names of an array's columns, with cached lookup of their positions."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self._indexers: dict[tuple[str, ...], slice | Indices] = {}

    @cached_property
    def position_by_name(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def get_indexer(self, names: tuple[str, ...]) -> slice | Indices:
        """Return the positions of `names`: a slice if contiguous, and `slice(None)` if they are all."""
        if names is self.names or names == self.names:
            return slice(None)
        if (indexer := self._indexers.get(names)) is None:
            positions = [self.position_by_name[name] for name in names]
            start, stop = positions[0], positions[0] + len(positions)
            is_contiguous = positions == list(range(start, stop))
            indexer = self._indexers[names] = slice(start, stop) if is_contiguous else np.array(positions)
        return indexer


@dataclass(slots=True)
class Batch:
    """Rows stored as named columns, as a numeric array, or as both.

    Attributes:
        row_indices: Each row's index in its source; shape (rows,).
        columns: Columns by name, each of shape (rows,).
        array: A numeric matrix of shape (rows, len(column_index.names)), or None.
        column_index: The names of the columns of `array`.
        decimal_mark: The decimal mark of numbers that are stored as text.
        file: The source file's name in messages.
        get_line_number: Maps an element of `row_indices` to its 1-based line, in a text file.
        delimiter: The delimiter of the source, if that is a delimited file.
        empty_row_indices: The source indices of the rows that have only delimiters or are malformed, or None.
        skipped_row_errors: The error of each malformed row that was left out. `select_rows` drops these.
        malformed_row_errors: The error of each malformed row that was kept, by source index, or None.
    """

    row_indices: range | Indices
    columns: dict[str, Column]
    array: Matrix = None
    column_index: ColumnIndex | None = None
    decimal_mark: str = "."
    file: str | None = None
    get_line_number: Callable[[int], int] | None = None
    delimiter: str | None = None
    empty_row_indices: Indices | None = None
    skipped_row_errors: Sequence[DataError] = ()
    malformed_row_errors: Mapping[int, DataError] | None = None

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def has_native_types(self) -> bool:
        """False for a delimited file, in which every cell is text."""
        return self.delimiter is None

    @property
    def is_sparse(self) -> bool:
        return self.array is not None and not isinstance(self.array, np.ndarray)

    def get_column(self, name: str) -> Column:
        """Return the column `name`, of shape (rows,)."""
        if name in self.columns:
            return self.columns[name]
        assert self.column_index
        position = self.column_index.position_by_name[name]
        return self.array[:, [position]].toarray()[:, 0] if self.is_sparse else self.array[:, position]

    def get_matrix(self, names: tuple[str, ...]) -> Matrix:
        """Return the columns `names` of `array`, of shape (rows, len(names)), or None without an array."""
        if self.column_index is None:
            return None
        indexer = self.column_index.get_indexer(names)
        if isinstance(indexer, slice) and indexer.stop is None:
            return self.array
        return self.array[:, indexer]

    def select_rows(self, rows: slice | Indices) -> "Batch":
        """Return the batch of `rows`. A slice gives views; an index array gives copies."""
        row_indices = self.row_indices[rows] if isinstance(rows, slice) else _as_array(self.row_indices)[rows]
        columns = {name: select_rows(column, rows) for name, column in self.columns.items()}
        array = _slice_csr_rows(self.array, rows) if self.is_sparse and isinstance(rows, slice) else None
        if array is None and self.array is not None:
            array = self.array[rows]
        return Batch(
            row_indices,
            columns,
            array,
            self.column_index,
            self.decimal_mark,
            self.file,
            self.get_line_number,
            self.delimiter,
            self.empty_row_indices,
            malformed_row_errors=self.malformed_row_errors,
        )

    def find_empty_rows(self) -> list[int]:
        """Return the positions of the rows in `empty_row_indices`, which are not data."""
        if self.empty_row_indices is None:
            return []
        return np.flatnonzero(np.isin(_as_array(self.row_indices), self.empty_row_indices)).tolist()

    def compute_block_size(self, width: int, target_cell_count: int) -> int:
        """Return the rows per block for a computation that needs `width` numbers per row.

        A block of an array holds about `target_cell_count` numbers. Blocks of separate columns are larger,
        because each column has a fixed overhead per block.
        """
        if self.is_sparse:
            return max(1, 2 * target_cell_count // (width + self.array.nnz // max(1, len(self)) + 1))
        if self.array is not None:
            return max(8, target_cell_count // width)
        return max(8, min(65536, 2**22 // width))

    def iter_blocks(self, max_rows: int) -> Iterator[slice]:
        """Yield slices of at most `max_rows` rows that cover the batch. Their sizes differ by at most 1."""
        row_count = len(self)
        block_count = -(-row_count // max_rows)
        return (
            slice(row_count * index // block_count, row_count * (index + 1) // block_count)
            for index in range(block_count)
        )

    def build_error(
        self,
        row: int,
        message: str,
        column: str | None = None,
        hint: str | None = None,
        code: ErrorCode = ErrorCode.INVALID_CELL,
    ) -> DataError:
        """Return an error located at `row`. With `column`, the cell's value prefixes `message`."""
        value = None
        if column is not None:
            value = get_cell(self.get_column(column), row)
            is_empty = value is None or (isinstance(value, float | str) and (value != value or value == ""))
            message = f"{'the cell' if is_empty else quote_value(value)} {message}"
        row_index = int(self.row_indices[row])
        location = {"line": self.get_line_number(row_index)} if self.get_line_number else {"row": row_index}
        return DataError(
            message, code=code, hint=hint, file=self.file, column=column, value=value, **location
        )


LazyBatch = Callable[[], Batch]
"""A function that parses and returns a batch, so that parsing can run on any thread."""


def _as_array(indices: range | Indices) -> Indices:
    return np.arange(indices.start, indices.stop) if isinstance(indices, range) else indices


def _slice_csr_rows(matrix: Matrix, rows: slice) -> Matrix:
    """Return a view of `rows`. SciPy copies a small view, unless a memoryview hides its base array."""
    offsets = matrix.indptr[rows.start : rows.stop + 1]
    data, indices = (
        np.asarray(buffer[offsets[0] : offsets[-1]].data) for buffer in (matrix.data, matrix.indices)
    )
    return type(matrix)((data, indices, offsets - offsets[0]), (len(offsets) - 1, matrix.shape[1]))


def match_columns(
    names: Iterable[str], header: Sequence[str], passthrough: Container[str] = ()
) -> dict[str, list[int]]:
    """Return each name's positions in `header`: exact matches, else ignoring outer whitespace, else case too.

    Two names do not share a column, unless one of them is in `passthrough`.
    """
    exact_positions = _group_positions(header)
    matches = {name: exact_positions.get(name, []) for name in names}
    for normalize_name in (str.strip, normalize_text):
        if all(matches.values()):
            break
        claimed = {position for name in matches if name not in passthrough for position in matches[name]}
        normalized_positions = _group_positions(map(normalize_name, header))
        for name, positions in matches.items():
            if not positions:
                candidates = normalized_positions[normalize_name(name)]
                positions += [index for index in candidates if name in passthrough or index not in claimed]
    return matches


def _group_positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[name].append(position)
    return positions


def find_columns(
    names: Iterable[str],
    header: Sequence[str],
    file: str | None = None,
    line: int | None = None,
    passthrough: Container[str] = (),
) -> dict[str, int]:
    """Return each name's position in `header`. Raise DataError if a name has no match, or several."""
    matches = match_columns(names, header, passthrough)
    if missing_names := [name for name, positions in matches.items() if not positions]:
        other_names = [name for name in header if name not in matches]
        raise build_missing_columns_error(missing_names, other_names, file, line)
    for name, positions in matches.items():
        if len(positions) > 1:
            column_numbers = " and ".join(str(position + 1) for position in positions[:5])
            raise DataError(
                f"it appears more than once, as columns {column_numbers}",
                code=ErrorCode.DUPLICATE_COLUMN,
                hint="rename or remove all but one",
                file=file,
                line=line,
                column=name,
            )
    return {name: positions[0] for name, positions in matches.items()}


def build_missing_columns_error(
    missing_names: Sequence[str], other_names: Sequence[str], file: str | None = None, line: int | None = None
) -> DataError:
    """Return the error for data that lacks the columns `missing_names` and has the columns `other_names`."""
    name, *remainder = missing_names
    message = "not in the data" + (f" (nor are {format_values(remainder)})" if remainder else "")
    hint = build_suggestion_hint(name, other_names)
    if not hint and other_names:
        hint = f"its other columns are {format_values(other_names, 12)}"
    return DataError(message, code=ErrorCode.MISSING_COLUMN, hint=hint, file=file, line=line, column=name)

"""Reading of CSV and TSV files. The stream is split at row ends here, and Arrow parses each chunk as text.

Arrow's streaming reader is not used: it can hang, reports no line numbers, and merges rows after an
unbalanced quote.
"""

import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nbspec.common.account import Account
from nbspec.common.formatting import format_count
from nbspec.common.types import Indices
from nbspec.data.arrow import ArrowArray, combine_chunks, escape_pattern, matches_pattern
from nbspec.data.batch import Batch, LazyBatch, ReadRequest
from nbspec.data.cells import normalize_text
from nbspec.data.decimal_mark import detect_decimal_mark
from nbspec.data.dialect import Dialect, QuoteError
from nbspec.data.header import Header, read_header
from nbspec.data.non_data_rows import Row, compute_footer_sample_size, detect_footer_row
from nbspec.data.text_stream import BATCH_BYTES, MAX_ROW_BYTES, TextStream, count_lines
from nbspec.errors import DataError, ErrorCode

_LOOKAHEAD_BYTES = 1 << 16
_ESCAPE_HINT = (
    "if a backslash escapes quotes in this file, set `escape: \\` under `input` (or --escape backslash)"
)


def iter_delimited_batches(
    stream: TextStream, prefer_tabs: bool, request: ReadRequest, account: Account
) -> Iterator[LazyBatch]:
    """Yield the batches of `stream`. They are parsed eagerly while the decimal mark is being detected."""
    header = read_header(stream, prefer_tabs, request, account)
    dialect, first_data_line = header.dialect, stream.line
    header = replace(header, dialect=replace(dialect, has_escapes=False))  # chunks are already unescaped
    decimal_mark = request.settings.get("decimal")
    numeric_columns = request.numeric if request.columns else frozenset(header.positions)
    is_last = False
    while not is_last:
        size = stream.compute_read_size(compute_batch_bytes(len(header.positions)), request.max_rows)
        first_line, data, is_last = _read_complete_rows(
            stream, dialect, _extend_over_tail(stream, dialect, size)
        )
        chunk = _DelimitedChunk(stream, header, data, first_line, request.skip_malformed_rows)
        if is_last:
            chunk.remove_footer(first_line == first_data_line, request, account)
        if decimal_mark is None and numeric_columns and matches_pattern(data, "[.,][0-9]"):
            batch = chunk.parse_batch(".")
            decimal_mark = detect_decimal_mark(batch, numeric_columns, chunk.parse_all_cells, account)
            yield partial(replace, batch, decimal_mark=decimal_mark or ".")
        else:
            yield partial(chunk.parse_batch, decimal_mark or ".")


def compute_batch_bytes(column_count: int) -> int:
    """Return the chunk size. It grows with `column_count`, because each column has a fixed cost per batch."""
    return min(max(BATCH_BYTES, column_count << 14), 1 << 24)


def _get_blank_bytes(dialect: Dialect) -> bytes:
    return b" \t\r\n" + dialect.delimiter.encode()


def _extend_over_tail(stream: TextStream, dialect: Dialect, size: int) -> int:
    """Return `size`, increased to the end of the file if only a few rows or empty rows follow it.

    The footer is then in the same chunk as the rows that it is compared with.
    """
    while size < MAX_ROW_BYTES and (tail := stream.peek_bytes(size, size + _LOOKAHEAD_BYTES)):
        if len(tail) == _LOOKAHEAD_BYTES and tail[len(tail) // 2 :].strip(_get_blank_bytes(dialect)):
            break
        size += max(_LOOKAHEAD_BYTES, size // 4)
    return size


def _read_complete_rows(stream: TextStream, dialect: Dialect, size: int) -> tuple[int, bytes, bool]:
    """Consume about `size` bytes of rows. Return their first line, bytes, and whether they are the last."""
    while True:
        data, is_last = stream.peek_lines(size)
        if dialect.is_well_formed(data):
            return stream.consume_bytes(data), data, is_last
        try:
            dialect.validate_quotes(data)
        except QuoteError as error:
            if is_last or not error.is_unclosed:
                raise _build_quote_error(stream, dialect, data, error) from None
            prefix = dialect.mask_quoted_cells(data[: error.offset])
            data = data[: max(prefix.rfind(b"\n"), prefix.rfind(b"\r")) + 1]
        if data:
            return stream.consume_bytes(data), dialect.normalize_quoted_cells(data), is_last
        size = stream.grow_read_size(size)


def _build_quote_error(stream: TextStream, dialect: Dialect, data: bytes, error: QuoteError) -> DataError:
    hint = (
        "close it, double any quote inside it or, if quotes are ordinary text in this file, "
        "set `quote: null` under `input` (or --quote none)"
    )
    if not dialect.has_escapes and f"\\{dialect.quote}".encode() in data[error.offset :][:_LOOKAHEAD_BYTES]:
        hint = f"{_ESCAPE_HINT}; otherwise {hint}"
    cause = "is never closed" if error.is_unclosed else "is not closed where its cell ends"
    return DataError(
        f"a quote that opens on this line {cause}",
        code=ErrorCode.MALFORMED_FILE,
        hint=hint,
        file=stream.name,
        line=stream.line + count_lines(data[: error.offset]),
    )


@dataclass
class _DelimitedChunk:
    """The unparsed bytes of complete rows, which start on `first_line`."""

    stream: TextStream
    header: Header
    data: bytes
    first_line: int
    skip_malformed_rows: bool
    _errors: list[DataError] = field(default_factory=list)

    def parse_batch(self, decimal_mark: str) -> Batch:
        if not self.data.isascii():
            self.stream.validate_encoding(self.data, self.first_line)
        try:
            table = self._parse_table(self.data, self.header.positions.values())
        except pa.ArrowInvalid:
            table = self._parse_table(self._join_valid_rows(), self.header.positions.values())
        columns = {
            name: combine_chunks(table[str(position)]) for name, position in self.header.positions.items()
        }
        self._reject_repeated_header(columns)
        return Batch(
            range(table.num_rows),
            columns,
            decimal_mark=decimal_mark,
            file=self.stream.name,
            get_line_number=self._get_line_number,
            delimiter=self.header.dialect.delimiter,
            empty_row_indices=self._find_empty_rows(columns),
            skipped_row_errors=self._errors,
        )

    def _parse_table(self, data: bytes, positions: Iterable[int]) -> pa.Table:
        dialect, width = self.header.dialect, len(self.header.names)
        column_types = {str(position): pa.string() for position in positions}
        if not data or (width > 1 and data.isspace() and dialect.delimiter.encode() not in data):
            return pa.table({name: pa.nulls(0, pa.string()) for name in column_types})
        has_quotes = dialect.quote and dialect.quote.encode() in data  # Arrow is faster without quoting
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote if has_quotes else False,
                ignore_empty_lines=width > 1,
            ),
            csv.ConvertOptions(
                column_types=column_types,
                include_columns=list(column_types),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def parse_all_cells(self) -> ArrowArray:
        """Return the cells of every column, requested or not, as one array."""
        table = self._parse_table(self._join_valid_rows(), range(len(self.header.names)))
        return pa.chunked_array([chunk for column in table.columns for chunk in column.chunks], pa.string())

    def remove_footer(self, has_all_rows: bool, request: ReadRequest, account: Account) -> None:
        """Remove the empty rows, separator lines, row counts and totals that end the file's last chunk."""
        dialect, is_single_column = self.header.dialect, len(self.header.names) == 1
        while content := self.data.rstrip(_get_blank_bytes(dialect)):
            start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
            row = self.data[start:].splitlines()[0]
            if not is_single_column:  # there, a blank line is a missing value
                self.data = self.data[: start + len(row)]
            if dialect.quote and row.count(dialect.quote.encode()) % 2:  # the end of a multi-line cell
                return
            read_rows_above = partial(self._read_last_rows, start, has_all_rows)
            detection = detect_footer_row(dialect.split_trimmed_row(row), read_rows_above)
            lines = [self.first_line + count_lines(content[:start])] if detection.row_count else []
            if not detection.resolve_row_count(lines, self.stream.name, request, account):
                return
            self.data = self.data[:start]
        self.data = self.data if is_single_column else b""

    def _read_last_rows(self, end: int, has_all_rows: bool) -> tuple[list[Row], bool]:
        dialect, max_count = self.header.dialect, compute_footer_sample_size(len(self.header.names))
        lines = self.data[:end].splitlines(keepends=True)
        rows = (row for _, row, _ in dialect.iter_rows(b"".join(lines[-max_count:])))
        cells = [dialect.split_trimmed_row(row) for row in rows if row.strip(_get_blank_bytes(dialect))]
        return cells, has_all_rows and len(lines) <= max_count

    def _find_empty_rows(self, columns: dict[str, ArrowArray]) -> Indices | None:
        """Return the indices of the rows that have only delimiters, or None."""
        dialect = self.header.dialect
        if len(self.header.names) == 1 or not all(column.null_count for column in columns.values()):
            return None
        is_all_null = reduce(pc.and_, map(pc.is_null, columns.values()), pa.scalar(True))
        pattern = rf"(?:^|[\r\n]){escape_pattern(dialect.delimiter)}+[\r\n]"
        if not (columns and is_all_null.true_count and matches_pattern(self.data, pattern)):
            return None
        return np.flatnonzero([not row.strip(_get_blank_bytes(dialect)) for _, row in self._valid_rows])

    def _join_valid_rows(self) -> bytes:
        return b"\n".join(row for _, row in self._valid_rows)

    @cached_property
    def _valid_rows(self) -> list[tuple[int, bytes]]:
        """Each row's offset and bytes: the slow path, for line numbers and for what Arrow rejects."""
        dialect, width = self.header.dialect, len(self.header.names)
        delimiter, rows = dialect.delimiter.encode(), []
        for offset, row, masked_row in dialect.iter_rows(self.data):
            cell_count = masked_row.count(delimiter) + 1
            if cell_count == width:
                rows.append((offset, row or b" "))
            elif masked_row.strip(_get_blank_bytes(dialect)):
                self._errors.append(self._build_ragged_row_error(offset, cell_count))
                if not self.skip_malformed_rows:
                    raise self._errors[-1]
            elif delimiter in row.strip():
                rows.append((offset, delimiter * (width - 1) or b" "))
        return rows

    def _build_ragged_row_error(self, offset: int, cell_count: int) -> DataError:
        width = len(self.header.names)
        hint = (
            "quote any cell that contains the delimiter"
            if cell_count > width
            else "add the missing delimiters"
        )
        if width == 1:
            hint += ", or set `delimiter` or `decimal` under `input`"
        elif not self.header.raw_line:
            hint += ", or skip title lines with `skip_rows` under `input`"
        elif self.header.dialect.quote is None and b'"' in self.data:
            hint += "; if this file quotes its cells, set `quote: '\"'` under `input`"
        if b'\\"' in self.data[offset : offset + 4096]:
            hint += f"; {_ESCAPE_HINT}"
        actual, expected = format_count(cell_count, "cell"), format_count(width, "column")
        return self._build_error(offset, f"this row has {actual}, but the file has {expected}", hint)

    def _reject_repeated_header(self, columns: dict[str, ArrowArray]) -> None:
        dialect, names = self.header.dialect, self.header.names
        if not self.header.raw_line or sum(map(bool, names)) < 2:
            return
        last_column = max(columns, key=self.header.positions.__getitem__)
        name = names[self.header.positions[last_column]]
        variants = pa.array({name, name.strip(), name.lower(), name.upper(), name.title()})
        if pc.any(pc.is_in(columns[last_column], variants)).as_py():
            for offset, row in self._valid_rows:
                cells = dialect.split_row(row.removeprefix(BOM_UTF8))
                if list(map(normalize_text, cells)) == list(map(normalize_text, names)):
                    hint = "remove it, or give each file separately"
                    raise self._build_error(offset, "this line repeats the header", hint)

    def _build_error(self, offset: int, message: str, hint: str) -> DataError:
        line = self.first_line + bisect_right(self._line_ends, offset)
        return DataError(message, code=ErrorCode.MALFORMED_FILE, hint=hint, file=self.stream.name, line=line)

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.end() for match in re.finditer(rb"\r\n?|\n", self.data)]

    def _get_line_number(self, row_index: int) -> int:
        return self.first_line + bisect_right(self._line_ends, self._valid_rows[row_index][0])

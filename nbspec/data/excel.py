"""Reading of Excel workbooks, through python-calamine. Numbers and booleans keep their types."""

import datetime
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nbspec.common.account import Account
from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.data.batch import Batch, LazyBatch, ReadRequest, find_columns, match_columns
from nbspec.data.cells import to_text
from nbspec.data.columns import as_column
from nbspec.data.header import MAX_CANDIDATE_LINES
from nbspec.data.non_data_rows import (
    SAMPLE_ROWS,
    Row,
    compute_footer_sample_size,
    detect_description_rows,
    detect_footer_row,
)
from nbspec.errors import DataError, ErrorCode, quote_value

_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta)


@dataclass
class _Sheet:
    """A sheet's cells from A1, with "" where empty, and the row that has most of the requested names."""

    name: str
    rows: list[list[Any]]
    header_index: int
    match_count: int


def iter_excel_batches(
    content: bytes, file: str, request: ReadRequest, account: Account
) -> Iterator[LazyBatch]:
    """Yield the batches of one sheet. A line number in an error is the sheet's row number."""
    sheet = _select_sheet(content, file, request, account)
    rows, start, stop = sheet.rows, sheet.header_index + 1, len(sheet.rows)
    names = _to_texts(rows[start - 1])
    if (column_names := request.settings.get("column_names")) and sheet.match_count < 2:
        names, start = column_names, request.settings.get("skip_rows", 0)
        if len(names) != len(rows[0]):
            message = f"`column_names` has {len(names)} names, but the sheet has {len(rows[0])} columns"
            raise DataError(message, code=ErrorCode.MALFORMED_FILE, hint="correct the names", file=file)
    positions = find_columns(request.columns or filter(None, names), names, file, start, request.passthrough)
    detection = detect_description_rows(list(map(_to_texts, rows[start : start + SAMPLE_ROWS])))
    start += detection.resolve_row_count(
        range(start + 1, start + 1 + detection.row_count), file, request, account
    )
    while stop > start:
        if any(last_row := _to_texts(rows[stop - 1])):
            detection = detect_footer_row(last_row, partial(_read_rows, rows[start : stop - 1]))
            if not detection.resolve_row_count([stop], file, request, account):
                break
        stop -= 1

    def build_batch(row_indices: range) -> Batch:
        records = rows[row_indices.start : row_indices.stop]
        columns = {
            name: as_column([_convert_cell(record[position]) for record in records], name)
            for name, position in positions.items()
        }
        empty_rows = [
            index for index in row_indices if len(names) > 1 and rows[index].count("") == len(names)
        ]
        return Batch(
            row_indices,
            columns,
            decimal_mark=request.settings.get("decimal", "."),
            file=file,
            get_line_number=lambda row_index: row_index + 1,
            empty_row_indices=np.array(empty_rows) if empty_rows else None,
        )

    for first in range(start, max(stop, start + 1), request.max_rows):
        yield partial(build_batch, range(first, min(first + request.max_rows, stop)))


def _select_sheet(content: bytes, file: str, request: ReadRequest, account: Account) -> _Sheet:
    """Return the sheet that `sheet` names, or else the only visible one that has the requested columns."""
    sheets = [
        _find_header(name, rows, request) for name, rows in _iter_sheets(content, file, request) if rows
    ]
    if not sheets:
        raise DataError(
            "the sheet is empty", code=ErrorCode.NO_ROWS, hint="set `sheet` to another", file=file
        )
    max_count = max(sheet.match_count for sheet in sheets)
    best, *others = (sheet for sheet in sheets if sheet.match_count == max_count)
    if others and max_count == len(request.header_names):
        raise DataError(
            f"the sheets {format_values(sheet.name for sheet in (best, *others))} all have the columns",
            code=ErrorCode.AMBIGUOUS_DATA,
            hint="choose one with `sheet` under `input` (or --sheet)",
            file=file,
        )
    if sheets[1:]:
        account.notes.append(f"{file}: the sheet {quote_value(best.name)} is read")
    return best


def _iter_sheets(content: bytes, file: str, request: ReadRequest) -> Iterator[tuple[str, list[list[Any]]]]:
    try:
        import python_calamine as calamine
    except ImportError:
        message, hint = "reading a workbook needs python-calamine", 'run pip install "nbspec[excel]"'
        raise DataError(message, code=ErrorCode.UNSUPPORTED_FORMAT, hint=hint, file=file) from None
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        if (name := request.settings.get("sheet")) is not None:
            if not (positions := match_columns([name], workbook.sheet_names)[name]):
                hint = build_suggestion_hint(name, names) or f"its sheets are {format_values(names)}"
                message = f"there is no `sheet` {quote_value(name)}"
                raise DataError(message, code=ErrorCode.INVALID_OPTION, hint=hint, file=file)
            names = [workbook.sheet_names[positions[0]]]
        for name in names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            for row in rows:
                if calamine.CellError in map(type, row):  # an error is its text, as in a saved CSV file
                    row[:] = [cell.value if type(cell) is calamine.CellError else cell for cell in row]
            yield name, rows
    except calamine.CalamineError as error:
        message, hint = (
            f"cannot read this as a workbook: {error}",
            "save its table alone as .xlsx, without a password",
        )
        raise DataError(message, code=ErrorCode.MALFORMED_FILE, hint=hint, file=file) from None


def _find_header(name: str, rows: list[list[Any]], request: ReadRequest) -> _Sheet:
    """The header is the first row with the most requested names. A title has only one non-empty cell."""

    def rank_row(index: int) -> tuple[int, bool]:
        cells = _to_texts(rows[index])
        matches = match_columns(request.header_names, cells, request.passthrough)
        return sum(map(bool, matches.values())), sum(map(bool, cells)) > 1

    first = min(request.settings.get("skip_rows", 0), len(rows) - 1)
    index = max(range(first, min(len(rows), first + MAX_CANDIDATE_LINES)), key=rank_row)
    return _Sheet(name, rows, index, rank_row(index)[0])


def _read_rows(rows: list[list[Any]]) -> tuple[list[Row], bool]:
    max_count = compute_footer_sample_size(len(rows[0]) if rows else 1)
    return list(filter(any, map(_to_texts, rows[-max_count:]))), len(rows) <= max_count


def _to_texts(row: list[Any]) -> Row:
    return [to_text(cell) or "" for cell in row]


def _convert_cell(cell: Any) -> object:
    """Excel stores every number as a float. Dates become ISO 8601 text, which every date format accepts."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return None if cell == "" else to_text(cell) if isinstance(cell, _TEMPORAL_TYPES) else cell

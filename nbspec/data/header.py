"""Detection of a delimited file's dialect and header line, from the requested column names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import NamedTuple

from nbspec.common.account import Account
from nbspec.common.formatting import build_suggestion_hint, format_count, format_values
from nbspec.data.batch import ReadRequest, find_columns, match_columns
from nbspec.data.cells import is_number
from nbspec.data.dialect import Dialect, QuoteError
from nbspec.data.non_data_rows import SAMPLE_ROWS, Row, detect_description_rows, is_evidently_data
from nbspec.data.text_stream import BATCH_BYTES, TextStream, count_lines
from nbspec.errors import DataError, ErrorCode, quote_value

MAX_CANDIDATE_LINES = 100
_MAX_CONTINUATION_BYTES = 4096  # of a header row, after a line break inside quotes
_SAMPLE_BYTES = 1 << 16
_LINE_REGEX = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_ID_NAME_REGEX = re.compile(r"(?i:(?:^|[\W_])(?:id|no|nr|number|key|index|name|row)\.?)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Header:
    """The layout of a delimited file.

    Attributes:
        dialect: The delimiter and quote character.
        names: The names of all columns.
        positions: The position of each requested column.
        raw_line: The header line, which is empty if the file has none.
    """

    dialect: Dialect
    names: list[str]
    positions: dict[str, int]
    raw_line: bytes


class _Candidate(NamedTuple):
    """A possible header: the `row` at byte offset `start`, split into `names` by `dialect`."""

    start: int
    row: bytes
    dialect: Dialect
    names: list[str]


def read_header(stream: TextStream, prefer_tabs: bool, request: ReadRequest, account: Account) -> Header:
    """Detect the header, and advance `stream` to the first data row."""
    _skip_lines(stream, request.settings.get("skip_rows", 0))
    sample = stream.peek_lines(BATCH_BYTES)[0]
    if not sample.strip():
        hint = "it needs a header line and rows"
        raise DataError("the file is empty", code=ErrorCode.NO_ROWS, hint=hint, file=stream.name)
    dialects = list(_iter_dialects(request, prefer_tabs))
    if not dialects:
        raise DataError(
            "the delimiter and the quote must differ", code=ErrorCode.INVALID_OPTION, file=stream.name
        )
    column_names = request.settings.get("column_names")
    requested = request.header_names
    match_count, best = _find_header_by_names(sample, dialects, requested, request.passthrough)
    if not (request.columns or column_names):
        best = best if match_count else _find_header_by_width(sample, dialects)
        match_count, requested = 0, ()
    has_all_names, preamble = match_count == len(requested), sample[: best.start]
    if column_names:
        # A file may have a header although the spec has `column_names`. A single match could be a value.
        is_header = has_all_names and (match_count > 1 or best.names in (column_names, [*requested]))
        if not is_header or preamble.strip():
            return _build_header_from_names(stream, sample, dialects, requested, column_names, account)
        account.notes.append(f"{stream.name}: the first line is a header, so `column_names` is not used")
    header_end = best.start + len(best.row)
    stream.decode_bytes(sample[:header_end] if has_all_names else sample, stream.line)
    if requested and not match_count:
        raise _build_no_header_error(stream, sample, _find_header_by_width(sample, dialects).names, requested)
    stream.consume_bytes(preamble)
    line = stream.consume_bytes(best.row)
    if preamble.strip():
        account.notes.append(f"{stream.name}: the header is on line {line}; the lines above it are skipped")
    requested = requested or tuple(name.strip() for name in best.names if name.strip())
    positions = find_columns(requested, best.names, stream.name, line, request.passthrough)
    body = _skip_description_rows(stream, sample[header_end:], best.dialect, request, account)
    names, widths = best.names, set(_count_row_widths(body, best.dialect)) if body.strip() else set()
    if widths == {len(names) - 1} and not names[-1].strip():  # a delimiter ends only the header
        names = names[:-1]
    elif widths == {len(names) + 1}:
        if not _has_row_names(stream, best, body, request):
            return Header(best.dialect, [*names, ""], positions, best.row)
        account.notes.append(f"{stream.name}: the first cell of each row is read as a row name")
        names, positions = ["", *names], {name: position + 1 for name, position in positions.items()}
    return Header(best.dialect, names, positions, best.row)


def _sample_rows(data: bytes, dialect: Dialect) -> list[tuple[int, Row]]:
    """Return the offset and the cells of each of the first complete rows that are not blank lines."""
    size = _SAMPLE_BYTES + 8 * len((_LINE_REGEX.match(data) or [b""])[0])
    rows = list(islice(dialect.iter_rows(data[:size]), SAMPLE_ROWS + 1))
    return [
        (offset, dialect.split_trimmed_row(row))
        for offset, row, _ in (rows[:-1] if len(data) > size and rows[1:] else rows)
        if row.strip(b" ")
    ]


def _skip_description_rows(
    stream: TextStream, body: bytes, dialect: Dialect, request: ReadRequest, account: Account
) -> bytes:
    """Consume the non-data rows at the start of `body`, the bytes after the header, and return the rest."""
    first_line = (_LINE_REGEX.match(body) or [b""])[0]
    if is_evidently_data(dialect.split_trimmed_row(first_line)):  # the common case, without sampling
        return body
    rows = _sample_rows(body, dialect)
    detection = detect_description_rows([cells for _, cells in rows])
    lines = [stream.line + count_lines(body[:offset]) for offset, _ in rows[: detection.row_count]]
    if not (row_count := detection.resolve_row_count(lines, stream.name, request, account)):
        return body
    end = rows[row_count][0] if rows[row_count:] else len(body)
    stream.consume_bytes(body[:end])
    return body[end:]


def _has_row_names(stream: TextStream, header: _Candidate, body: bytes, request: ReadRequest) -> bool:
    """For rows with one more cell than the header, return whether that is the first, as R writes it.

    Otherwise it is the last, and empty. Raise DataError if the rows do not decide.
    """
    try:
        header.dialect.validate_quotes(body[:_SAMPLE_BYTES])
    except QuoteError as error:
        if not error.is_unclosed:  # the widths are wrong, and reading the rows will report why
            return False
    rows = [cells for _, cells in _sample_rows(body, header.dialect)]
    first_cells, has_trailing_delimiter = [row[0] for row in rows], not any(row[-1] for row in rows)
    if (setting := request.settings.get("row_names")) is not None and (setting or has_trailing_delimiter):
        return setting
    could_be_row_names = len(set(first_cells)) == len(rows) and all(
        cell.isdecimal() or (cell and not is_number(cell)) for cell in first_cells
    )
    if has_trailing_delimiter and (not could_be_row_names or _ID_NAME_REGEX.search(header.names[0].strip())):
        return False
    are_quoted = header.row.startswith(b'"') and body.lstrip().startswith(b'"')
    are_numbered = len(rows) > 2 and first_cells == [str(number + 1) for number in range(len(rows))]
    if setting is None and could_be_row_names and not has_trailing_delimiter and (are_quoted or are_numbered):
        return True
    alternative = (
        "if a delimiter ends each row, set it to false"
        if has_trailing_delimiter
        else "otherwise quote any cell that contains the delimiter, or set `delimiter`"
    )
    width = len(header.names)
    raise DataError(
        f"this row has {width + 1} cells, but the header has {width}",
        code=ErrorCode.AMBIGUOUS_DATA,
        hint=f"if each row starts with a row name, set `row_names: true` under `input` "
        f"(or --row-names true); {alternative}",
        file=stream.name,
        line=stream.line,
    )


def _iter_candidates(sample: bytes, dialects: list[Dialect]) -> Iterator[list[_Candidate]]:
    """Yield, for each of the first non-blank lines, one candidate per dialect."""
    lines = (match for match in _LINE_REGEX.finditer(sample) if match[0].strip())
    for line in islice(lines, MAX_CANDIDATE_LINES):
        rows = [(_extend_to_row(sample, line.start(), line[0], dialect), dialect) for dialect in dialects]
        yield [
            _Candidate(line.start(), row, dialect, dialect.split_row(row.rstrip(b"\r\n")))
            for row, dialect in rows
        ]


def _find_header_by_names(
    sample: bytes, dialects: list[Dialect], requested: tuple[str, ...], passthrough: frozenset[str]
) -> tuple[int, _Candidate]:
    """Return the highest number of `requested` names in one row, and the first row that has that many."""
    best_count, best = -1, None
    for candidates in _iter_candidates(sample, dialects):
        counts = [
            sum(map(bool, match_columns(requested, candidate.names, passthrough).values()))
            for candidate in candidates
        ]
        count, candidate = max(
            zip(counts, candidates, strict=True), key=lambda pair: (pair[0], len(pair[1].names))
        )
        # A title line may contain the names, but then the rows below it are wider.
        width = len(candidate.names)
        is_full_width = count > 0 and width >= mode(
            _count_row_widths(sample[candidate.start :], candidate.dialect)[-20:]
        )
        if (
            not best
            or count > best_count
            or (count == best_count and is_full_width and width > len(best.names))
        ):
            best_count, best = count, candidate
        if not requested or (best_count == len(requested) and best is candidate and is_full_width):
            break
    assert best
    return best_count, best


def _find_header_by_width(sample: bytes, dialects: list[Dialect]) -> _Candidate:
    """Return the first row that has the modal width and at least half of its cells non-empty."""

    def score_dialect(dialect: Dialect) -> tuple[bool, int, bool, int]:
        widths = _count_row_widths(sample, dialect)
        modal_width = max(widths, key=lambda width: (widths.count(width), width))
        starts_with_quote = bool(dialect.quote) and sample.startswith(b'"')
        return modal_width > 1, widths.count(modal_width), starts_with_quote, modal_width

    dialect = max(dialects, key=score_dialect)
    width = score_dialect(dialect)[-1]
    min_name_count = width / 2 + (width == 2)
    candidates = [candidate for (candidate,) in _iter_candidates(sample, [dialect])]
    for candidate in candidates:
        if len(candidate.names) == width and sum(map(bool, candidate.names)) >= min_name_count:
            return candidate
    return candidates[0]


def _skip_lines(stream: TextStream, line_count: int) -> None:
    while stream.line <= line_count and (data := stream.peek_lines(BATCH_BYTES)[0]):
        lines = islice(_LINE_REGEX.finditer(data), int(line_count) + 1 - stream.line)
        stream.consume_bytes(b"".join(match[0] for match in lines))


def _iter_dialects(request: ReadRequest, prefer_tabs: bool) -> Iterator[Dialect]:
    """Yield the dialects that the settings allow, in order of preference."""
    settings, has_escapes = request.settings, "escape" in request.settings
    default_delimiters = "\t,;|" if prefer_tabs else ";\t|," if settings.get("decimal") == "," else ",;\t|"
    for delimiter in settings.get("delimiter") or default_delimiters:
        if delimiter == settings.get("quote", '"'):
            continue
        if "quote" in settings:
            yield Dialect(delimiter, settings["quote"], has_escapes)
            continue
        if delimiter == "\t" and not has_escapes:
            yield Dialect(delimiter, None)
        yield Dialect(delimiter, '"', has_escapes)  # with tabs, this is selected only if the header is quoted


def _extend_to_row(sample: bytes, start: int, line: bytes, dialect: Dialect) -> bytes:
    """Return the row that starts with `line`, which is longer if a quoted cell contains a line break."""
    if not dialect.quote or line.count(dialect.quote.encode()) % 2 == 0:
        return line
    max_length = len(line) + _MAX_CONTINUATION_BYTES
    window = sample[start : start + max_length]
    row = _LINE_REGEX.match(dialect.mask_quoted_cells(window))
    return window[: row.end()] if row and row.end() < max_length else line


def _count_row_widths(data: bytes, dialect: Dialect) -> list[int]:
    """Return the number of cells in each of the first non-blank rows."""
    first_line = _LINE_REGEX.match(data) or [b""]
    sample = data[: _SAMPLE_BYTES + 4 * len(first_line[0])]
    rows = [row for row in dialect.mask_quoted_cells(sample).splitlines() if row.strip()] or [b""]
    complete_rows = rows[:-1] if len(sample) < len(data) and rows[1:] else rows
    return [row.count(dialect.delimiter.encode()) + 1 for row in complete_rows[:200]]


def _build_header_from_names(
    stream: TextStream,
    sample: bytes,
    dialects: list[Dialect],
    requested: tuple[str, ...],
    column_names: list[str],
    account: Account,
) -> Header:
    """Return the layout of a file with no header line, under the dialect that best fits `column_names`."""
    dialect = max(dialects, key=lambda dialect: _count_row_widths(sample, dialect).count(len(column_names)))
    widths = _count_row_widths(sample, dialect)
    if len(column_names) not in widths:
        name_count, cell_count = format_count(len(column_names), "name"), format_count(widths[0], "cell")
        raise DataError(
            f"`column_names` has {name_count}, but this row has {cell_count}",
            code=ErrorCode.MALFORMED_FILE,
            hint="correct the names, or set `delimiter`",
            file=stream.name,
            line=stream.line,
        )
    positions = find_columns(requested, column_names, stream.name)
    if len(dialects) > 2 and len(column_names) > 1 and len(widths) < 5:
        account.notes.append(
            f"{stream.name}: there is no header, and the delimiter is assumed to be "
            f"{quote_value(dialect.delimiter)}; set `delimiter` to confirm it"
        )
    return Header(dialect, column_names, positions, b"")


def _build_no_header_error(
    stream: TextStream, sample: bytes, first_row: list[str], requested: tuple[str, ...]
) -> DataError:
    """Return the error for a file in which no line has any requested name."""
    name, *remainder = requested
    if sample.lstrip().startswith((b"{", b"[")):
        code, message = ErrorCode.UNSUPPORTED_FORMAT, "not found, as this looks like JSON"
        hint = "name it .jsonl (or use --input-format jsonl)"
    else:
        others = f" (nor are {format_values(remainder, 5)})" if remainder else ""
        message = f"not in the data{others}, whose first line has {format_values(first_row, 6)}"
        suggestion = build_suggestion_hint(name, first_row)
        code = ErrorCode.MISSING_COLUMN if suggestion else ErrorCode.HEADER_NOT_FOUND
        hint = suggestion or (
            "if the file has no header, set `column_names` under `input`; for another separator, `delimiter`"
        )
    return DataError(message, code=code, hint=hint, file=stream.name, line=stream.line, column=name)

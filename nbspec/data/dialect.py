"""The grammar of a delimited file, for what Arrow's parser does not do: finding row ends and bad quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbspec.data.arrow import escape_pattern, matches_pattern

_ROW_REGEX = re.compile(rb"([^\r\n]*)(?:\r\n?|\n)|([^\r\n]+)")


class QuoteError(Exception):
    """The quoted cell that opens at byte `offset` is unclosed, or has text after its closing quote."""

    def __init__(self, offset: int, is_unclosed: bool) -> None:
        self.offset, self.is_unclosed = offset, is_unclosed


@dataclass(frozen=True)
class Dialect:
    """A delimiter and a quote character. With `quote` None, quotes are ordinary text.

    Inside a quoted cell, a quote is doubled or, with `has_escapes`, may follow a backslash.
    """

    delimiter: str
    quote: str | None
    has_escapes: bool = False

    @cached_property
    def _symbol_patterns(self) -> tuple[str, str, str]:
        """Patterns for the delimiter, the quote, and the spaces that may pad a quoted cell."""
        delimiter, quote = escape_pattern(self.delimiter), escape_pattern(self.quote or '"')
        return delimiter, quote, "" if self.delimiter == " " else " *"

    @cached_property
    def _quoted_cell_regex(self) -> re.Pattern[bytes]:
        """Groups: the opening quote with the content, the closing quote, and an invalid byte after it."""
        delimiter, quote, padding = self._symbol_patterns
        cell_byte = rf"[^{delimiter}\r\n]"
        content = rf"[^{quote}]*(?:{quote}{quote}[^{quote}]*)*"
        if self.has_escapes:
            content = rf"[^{quote}\\]*(?:(?:{quote}{quote}|\\[\s\S]?)[^{quote}\\]*)*"
        pattern = rf"(?<!{cell_byte}){padding}({quote}{content})(?:({quote}){padding}({cell_byte})?)?"
        return re.compile(pattern.encode())

    def is_well_formed(self, data: bytes) -> bool:
        """Return whether `data` is complete rows that Arrow parses correctly without preprocessing."""
        if not self.quote or self.quote.encode() not in data:
            return True
        if self.has_escapes and b"\\" in data:
            return False
        if self._has_paired_quotes(data):
            return True
        delimiter, quote, padding = self._symbol_patterns
        quoted_cell = rf"{quote}(?:[^{quote}]|{quote}{quote})*{quote}"
        unquoted_cell = rf"{padding}(?:[^{delimiter}{quote}\r\n ][^{delimiter}\r\n]*)?"
        cell = f"(?:{quoted_cell}|{unquoted_cell})"
        return matches_pattern(data, rf"\A{cell}(?:[{delimiter}\r\n]{cell})*\z")

    def _has_paired_quotes(self, data: bytes) -> bool:
        """Return whether quotes alternately open and close cells: a fast path for the common case."""
        assert self.quote
        byte_values = np.frombuffer(data, np.uint8)
        quote_offsets = np.flatnonzero(byte_values == ord(self.quote))
        is_boundary = np.bincount(list(f"{self.delimiter}{self.quote}\r\n".encode()), minlength=256) > 0
        adjacent_bytes = byte_values.take(np.r_[quote_offsets[::2] - 1, quote_offsets[1::2] + 1], mode="clip")
        return len(quote_offsets) % 2 == 0 and bool(is_boundary.take(adjacent_bytes).all())

    def validate_quotes(self, data: bytes) -> None:
        """Raise QuoteError for the first malformed quoted cell in `data`."""
        for match in self._quoted_cell_regex.finditer(data) if self.quote else ():
            if not match[2] or match[3]:
                raise QuoteError(match.start(1), is_unclosed=not match[2])

    def normalize_quoted_cells(self, data: bytes) -> bytes:
        """Rewrite quoted cells as Arrow expects them: without spaces around them, or backslash escapes."""
        if not self.has_escapes:
            return self._quoted_cell_regex.sub(rb"\1\2", data)
        quote = (self.quote or "").encode()

        def unescape_cell(match: re.Match[bytes]) -> bytes:
            parts = (part.replace(b"\\" + quote, quote * 2) for part in match[1].split(b"\\\\"))
            return b"\\".join(parts) + (match[2] or b"")

        return self._quoted_cell_regex.sub(unescape_cell, data)

    def mask_quoted_cells(self, data: bytes) -> bytes:
        """Overwrite quoted cells with NUL bytes, so that only structural delimiters and line ends remain."""
        if not self.quote:
            return data
        return self._quoted_cell_regex.sub(lambda match: b"\0" * len(match[0]), data)

    def iter_rows(self, data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
        """Yield each row's offset, its bytes without the line terminator, and those bytes masked."""
        for match in _ROW_REGEX.finditer(self.mask_quoted_cells(data)):
            masked_row = match[1] or match[2] or b""
            yield match.start(), data[match.start() : match.start() + len(masked_row)], masked_row

    def split_trimmed_row(self, row: bytes) -> list[str]:
        """Return the unquoted cells of one row, without surrounding whitespace."""
        return [cell.strip() for cell in self.split_row(row)]

    def split_row(self, row: bytes) -> list[str]:
        """Return the unquoted cells of one row."""
        if self.has_escapes:
            return Dialect(self.delimiter, self.quote).split_row(self.normalize_quoted_cells(row))
        cells, start = [], 0
        for masked_cell in self.mask_quoted_cells(row).split(self.delimiter.encode()):
            text = row[start : start + len(masked_cell)].decode(errors="replace")
            start += len(masked_cell) + 1
            if self.quote and masked_cell.startswith(b"\0"):
                text = text.strip(" ")[1:-1].replace(self.quote * 2, self.quote)
            cells.append(text)
        return cells

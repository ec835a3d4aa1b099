"""A buffered reader that decompresses and transcodes a text file, and returns complete lines as UTF-8."""

import codecs
import gzip
import io
import re
import select
import sys
import zlib
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa

from nbspec.data.arrow import wrap_bytes
from nbspec.data.batch import ProgressCallback
from nbspec.errors import DataError, ErrorCode, quote_value

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_ROW_BYTES = 64_000_000
BATCH_BYTES = 1 << 21

_GZIP_MAGIC = b"\x1f\x8b"
_DOUBLE_CR_LINE = re.compile(rb"[^\r\n]*\r\r\n")  # Python's csv module writes this in text mode on Windows
_MESSAGE_AND_HINT_BY_MAGIC = {
    b"PAR1\x15": ("this is a Parquet file", "name it .parquet (or use --input-format parquet)"),
    b"ARROW1": ("this is a Feather file", "save it as Parquet"),
    b"PK\x03\x04": ("this is a spreadsheet or a zip archive", "name it .xlsx, or unpack it"),
    b"\xd0\xcf\x11\xe0": ("this is a spreadsheet", "name it .xls"),
    **dict.fromkeys(
        [b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"],
        ("only gzip is read", "decompress this file, or pipe it in"),
    ),
}


class _ProgressReader(io.RawIOBase):
    """A stream that reports the bytes read, and exposes its first bytes as `magic` without seeking."""

    def __init__(self, source: BinaryIO, on_progress: ProgressCallback, is_interactive: bool) -> None:
        self._source, self._on_progress, self._last_size = source, on_progress, 0
        self._read_source = source.read1 if is_interactive else source.read  # type: ignore[attr-defined]
        self._pending = self._read_source(io.DEFAULT_BUFFER_SIZE)
        self.magic = self._pending[:8]

    def is_ready(self) -> bool:
        """Return whether the pipe has more bytes. After a large read, wait briefly, to keep batches large."""
        if sys.platform == "win32":  # select() takes only sockets there
            return False
        return bool(select.select([self._source], [], [], 0.005 if self._last_size >= 4096 else 0)[0])

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data, self._pending = self._pending[:size] or self._read_source(size), self._pending[size:]
        self._last_size = len(data)
        self._on_progress(len(data))
        return data

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class TextStream:
    """`peek_lines` returns the next complete lines, and `consume_bytes` advances past a prefix of them.

    Attributes:
        name: The file's name in messages.
        line: The 1-based number of the next unconsumed line.
        is_interactive: Whether `peek_lines` returns the lines that a pipe has, without waiting for more.
    """

    def __init__(
        self,
        source: BinaryIO,
        name: str,
        encoding: str | None,
        on_progress: ProgressCallback,
        is_interactive: bool = False,
    ) -> None:
        self.name, self.encoding = name, encoding or "utf-8"
        self.line, self.is_interactive = 1, is_interactive
        self._buffer, self._is_at_end, self._has_double_cr = b"", False, False
        reader = self._source = _ProgressReader(source, on_progress, is_interactive)
        for magic, (message, hint) in _MESSAGE_AND_HINT_BY_MAGIC.items():
            if reader.magic.startswith(magic):
                raise DataError(message, code=ErrorCode.UNSUPPORTED_FORMAT, hint=hint, file=name)
        is_gzip = reader.magic.startswith(_GZIP_MAGIC)
        self._reader = gzip.GzipFile(fileobj=io.BufferedReader(reader)) if is_gzip else reader
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            message, hint = f"unknown `encoding` {quote_value(self.encoding)}", "try cp1252 or utf-16"
            raise DataError(message, code=ErrorCode.INVALID_OPTION, hint=hint, file=name) from None
        self._decoder = codecs.getincrementaldecoder(self.encoding)()
        self._is_utf8 = codecs.lookup(self.encoding).name.startswith("utf-8")
        self._fill_buffer(BATCH_BYTES, is_interactive)
        self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
        if b"\0" in self._buffer[:4]:
            raise self._build_encoding_error(1)

    def peek_lines(self, size: int) -> tuple[bytes, bool]:
        """Return about `size` bytes of complete lines, and whether they end the file."""
        while True:
            self._fill_buffer(size + 1, self.is_interactive)
            if self._is_at_end and len(self._buffer) <= size:
                return self._buffer, True
            end = self._buffer.rfind(b"\n", 0, size) + 1 or self._buffer.rfind(b"\r", 0, size) + 1
            if end:
                return self._buffer[: end + (self._buffer[end - 1 : end + 1] == b"\r\n")], False
            size = self.grow_read_size(size)

    def peek_bytes(self, start: int, stop: int) -> bytes:
        """Return the unconsumed bytes from `start` to `stop`, or to the end of the file."""
        self._fill_buffer(stop)
        return self._buffer[start:stop]

    def compute_read_size(self, max_bytes: int, max_rows: int) -> int:
        """Return the estimated size of `max_rows` rows, from the next lines, up to `max_bytes`."""
        sample = self.peek_lines(1 << 18)[0]
        return min(max_bytes, max(1024, max_rows * len(sample) // (count_lines(sample) + 1)))

    def grow_read_size(self, size: int) -> int:
        """Return a larger read size, for a row that does not end within `size` bytes."""
        if size >= MAX_ROW_BYTES:
            message, hint = (
                f"this row is longer than {MAX_ROW_BYTES // 10**6} MB",
                "check for an unclosed quote",
            )
            raise DataError(message, code=ErrorCode.LIMIT_EXCEEDED, hint=hint, file=self.name, line=self.line)
        return min(2 * size, MAX_ROW_BYTES)

    def consume_bytes(self, data: bytes) -> int:
        """Advance past `data`, a prefix of the peeked bytes, and return the line on which it starts."""
        first_line = self.line
        self.line += count_lines(data)
        self._buffer = self._buffer[len(data) :]
        return first_line

    def validate_encoding(self, data: bytes, first_line: int) -> None:
        """Raise as `decode_bytes` does. Arrow validates faster than Python decodes, and without the GIL."""
        try:
            wrap_bytes(data).cast(pa.large_string())
        except pa.ArrowInvalid:
            self.decode_bytes(data, first_line)

    def decode_bytes(self, data: bytes, first_line: int) -> str:
        """Decode `data`, which starts on `first_line`. Raise DataError with the line of an invalid byte."""
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise self._build_encoding_error(first_line + count_lines(data[: error.start])) from None

    def _fill_buffer(self, size: int, stops_at_line: bool = False) -> None:
        """Buffer `size` bytes. With `stops_at_line`, stop after a complete line if no more is ready."""
        while len(self._buffer) < size and not self._is_at_end:
            if stops_at_line and b"\n" in self._buffer and not self._source.is_ready():
                return
            try:
                data = self._reader.read(max(size - len(self._buffer), 1 << 16))
                self._is_at_end = not data
                self._buffer += (
                    data if self._is_utf8 else self._decoder.decode(data, self._is_at_end).encode()
                )
                if self.line == 1 and not self._has_double_cr:
                    self._has_double_cr = _DOUBLE_CR_LINE.match(self._buffer) is not None
                if self._has_double_cr:
                    self._buffer = self._buffer.replace(b"\r\r\n", b"\r\n")
            except (EOFError, zlib.error) as error:
                message = f"the gzip data is damaged or truncated: {error}"
                raise DataError(message, code=ErrorCode.MALFORMED_FILE, file=self.name) from None
            except UnicodeError as error:
                valid_prefix = data[: getattr(error, "start", 0)].decode(self.encoding, "ignore")
                line = self.line + count_lines(self._buffer) + valid_prefix.count("\n")
                raise self._build_encoding_error(line) from None

    def _build_encoding_error(self, line: int) -> DataError:
        return DataError(
            f"this is not {self.encoding.upper()} text",
            code=ErrorCode.INVALID_ENCODING,
            hint="set `encoding` under `input` (or --encoding) to the file's, such as cp1252 or utf-16",
            file=self.name,
            line=line,
        )


def count_lines(data: bytes) -> int:
    """Return the number of line terminators (LF, CRLF or CR) in `data`."""
    byte_values = np.frombuffer(data, np.uint8)
    is_terminator = byte_values == ord("\n")
    if b"\r" in data:
        is_bare_cr = byte_values == ord("\r")
        is_bare_cr[:-1] &= ~is_terminator[1:]
        is_terminator |= is_bare_cr
    return int(np.count_nonzero(is_terminator))

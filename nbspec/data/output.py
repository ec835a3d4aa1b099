"""Writing of result columns as CSV, TSV, JSON Lines or Parquet."""

import gzip
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import BinaryIO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from nbspec.data import arrow
from nbspec.data.arrow import ArrowArray
from nbspec.data.columns import Column
from nbspec.errors import DataError, ErrorCode

_FORMULA_PATTERN = r"^[\s\x{a0}]*([=＝]|[-+@－＋＠](?s:.*)[^-+\s/])"
_SIGNED_NUMBER_PATTERN = r"^\s*[-+]\p{Sc}?[\d.,' \x{a0}]+([eE][-+]?\d+)?[%\p{Sc}]?\s*$"
_IS_FORMULA_FIRST_BYTE = np.array([byte in b"=+-@ \t\n\f\r\xc2\xef" for byte in range(256)])


@dataclass(frozen=True)
class EncodedBatch:
    """Bytes, or a table for Parquet, and the number of cells escaped against formula injection."""

    content: "memoryview | pa.Table"
    escaped_formula_count: int = 0


class TableWriter:
    """Writes batches of the columns `names`. `encode_columns` is thread-safe; call `write` in row order.

    With `verbatim`, cells that a spreadsheet would evaluate as formulas are not escaped.
    """

    def __init__(
        self, stream: BinaryIO | gzip.GzipFile, file_format: str, names: list[str], verbatim: bool
    ) -> None:
        self.stream, self.file_format, self.names, self.verbatim = stream, file_format, names, verbatim
        self.escaped_formula_count = 0
        self._parquet_writer: pa.parquet.ParquetWriter | None = None
        self._needs_header = file_format in ("csv", "tsv")

    def encode_columns(self, columns: Sequence[Column]) -> EncodedBatch:
        """Encode one column of shape (rows,) for each of `names`."""
        if self.file_format == "parquet":
            return EncodedBatch(pa.table([to_arrow_array(column) for column in columns], self.names))
        if self.file_format == "jsonl":
            parts: list[str | ArrowArray] = []
            for name, column in zip(self.names, columns, strict=True):
                prefix = ", " if parts else "{"
                parts += [f"{prefix}{json.dumps(name, ensure_ascii=False)}: ", _encode_json_cells(column)]
            return EncodedBatch(_join_lines([*parts, "} "], ""))
        delimiter = "\t" if self.file_format == "tsv" else ","
        parts, escaped_count = [], 0
        for is_float, group in groupby(columns, _has_only_finite_floats):
            if is_float:
                parts.append(_format_floats(list(group), delimiter))
                continue
            for column in group:
                cells, count = _encode_delimited_cells(column, delimiter, self.verbatim)
                parts.append(cells)
                escaped_count += count
        return EncodedBatch(_join_lines(parts, delimiter), escaped_count)

    def write(self, batch: EncodedBatch) -> None:
        """Append `batch`, after the header if it is the first."""
        if self._needs_header:
            self._needs_header = False
            self.write(self.encode_columns([pa.array([name]) for name in self.names]))
        self.escaped_formula_count += batch.escaped_formula_count
        if self.file_format == "parquet":
            self._write_table(batch.content)
        else:
            self.stream.write(batch.content)
            if not isinstance(self.stream, gzip.GzipFile):
                self.stream.flush()  # a co-process waits for these rows

    def _write_table(self, table: pa.Table) -> None:
        import pyarrow.parquet as pq

        if self._parquet_writer is None:
            # Probabilities neither repeat nor compress, and trying to encode them would dominate the time.
            compressible = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            self._parquet_writer = pq.ParquetWriter(
                self.stream,
                table.schema,
                use_dictionary=compressible,
                write_statistics=compressible,
                compression={name: "snappy" if name in compressible else "none" for name in self.names},
            )
        schema = self._parquet_writer.schema
        self._parquet_writer.write_table(
            pa.table(list(map(cast_losslessly, table.columns, schema)), schema=schema)
        )

    def close(self) -> None:
        """Write the Parquet footer, if any. The stream stays open."""
        if self._parquet_writer:
            self._parquet_writer.close()


@contextmanager
def open_table_writer(
    stream: BinaryIO, file_format: str, names: list[str], verbatim: bool, compress: bool
) -> Iterator[TableWriter]:
    """Yield a TableWriter on `stream`, through gzip if `compress` is set, and close it on exit."""
    with gzip.GzipFile("", "wb", 3, stream, mtime=0) if compress else nullcontext(stream) as target:
        writer = TableWriter(target, file_format, names, verbatim)
        try:
            yield writer
        except BaseException:
            with suppress(OSError):
                writer.close()
            raise
        writer.close()


def cast_losslessly(column: ArrowArray, field: pa.Field) -> ArrowArray:
    """Cast `column` to the type of `field`. Raise DataError if that would change a value."""
    if column.type == field.type:
        return column
    dtypes = [
        dtype.value_type if pa.types.is_dictionary(dtype) else dtype for dtype in (column.type, field.type)
    ]
    are_text = all(pa.types.is_string(dtype) or pa.types.is_large_string(dtype) for dtype in dtypes)
    are_numeric = all(pa.types.is_integer(dtype) or dtype == pa.float64() for dtype in dtypes)
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if are_text or are_numeric or dtypes[0] == dtypes[1]:
        with suppress(pa.ArrowException):
            return column.cast(field.type)
    raise DataError(
        f"it changes from {field.type} to {column.type}, which Parquet cannot hold",
        code=ErrorCode.UNSUPPORTED_FORMAT,
        hint="write CSV or JSON Lines",
        column=field.name,
    )


def to_arrow_array(column: Column) -> ArrowArray:
    """Convert `column` to an Arrow array. Python values of mixed or nested types become JSON text."""
    if not isinstance(column, np.ndarray):
        return arrow.combine_chunks(column)
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        array = pa.array(column, from_pandas=True)
        if not pa.types.is_nested(array.type):
            return array.cast(pa.string()) if pa.types.is_null(array.type) else array
    return _build_string_array(column.tolist())


def _is_object_array(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "O"


def _build_string_array(values: Sequence[object]) -> ArrowArray:
    texts = (value if isinstance(value, str | None) else _dump_json(value) for value in values)
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def _dump_json(value: object) -> str:
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return json.dumps(value if is_finite else None, ensure_ascii=False, default=str)


def _cast_to_string(array: ArrowArray) -> ArrowArray:
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _build_string_array(array.to_pylist())


def _has_only_finite_floats(column: Column) -> bool:
    if not isinstance(column, pa.DoubleArray) or column.null_count or not len(column):
        return False
    return bool(np.isfinite(column.to_numpy()).all())


def _format_floats(arrays: Sequence[ArrowArray], delimiter: str) -> ArrowArray:
    """Return each row's shortest round-trip numbers, joined. orjson formats twice as fast as Arrow."""
    values = np.column_stack([array.to_numpy() for array in arrays]).ravel()
    text = bytearray(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY))
    data = np.frombuffer(text, np.uint8)
    data[[0, -1]] = ord(",")  # in place of the brackets, so that every number is between two commas
    boundaries = np.flatnonzero(data == ord(","))
    data[boundaries] = ord(delimiter)
    if (values == np.floor(values)).any():  # write 1, not 1.0, as for a column with nulls
        ends = boundaries[1:]
        is_integer = (data.take(ends - 2) == ord(".")) & (data.take(ends - 1) == ord("0"))
        data[ends[is_integer] - 2] = data[ends[is_integer] - 1] = 0
        text = text.replace(b"\0", b"")
        ends -= 2 * is_integer.cumsum()
    offsets = boundaries[:: len(arrays)].astype(np.int32)
    rows = pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    )
    return pc.binary_slice(rows, 1, 2**31 - 1).view(pa.string())


def _contains_pattern(array: ArrowArray, pattern: str) -> bool:
    """Search the data buffer of a string array in one pass, which is faster than matching each cell."""
    offsets, data = arrow.get_text_buffers(array)
    return arrow.matches_pattern(data[offsets[0] : offsets[-1]], pattern)


def _encode_delimited_cells(column: Column, delimiter: str, verbatim: bool) -> tuple[ArrowArray, int]:
    """Return the cells as quoted CSV or TSV text, and the number of formulas that were escaped."""
    array = _build_string_array(column.tolist()) if _is_object_array(column) else to_arrow_array(column)
    text, escaped_count = _cast_to_string(array), 0
    if pa.types.is_primitive(array.type) or pa.types.is_decimal(array.type):
        return text, 0
    offsets, data = arrow.get_text_buffers(text)
    if not verbatim and len(data) and _IS_FORMULA_FIRST_BYTE.take(data.take(offsets[:-1], mode="clip")).any():
        is_number = pc.match_substring_regex(text, _SIGNED_NUMBER_PATTERN)
        is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA_PATTERN), is_number)
        escaped_count = pc.sum(is_formula).as_py() or 0
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    special_characters = '[,"\r\n]' if delimiter == "," else "[\t\r\n]"
    if _contains_pattern(text, special_characters + '|"'):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, special_characters + '|^"'), quoted, text)
    return text, escaped_count


def _encode_json_cells(column: Column) -> ArrowArray:
    if _has_only_finite_floats(column):
        return _format_floats([column], ",")
    if not _is_object_array(column):
        array = to_arrow_array(column)
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if pa.types.is_floating(array.type):
            return _encode_json_floats(array)
        if (
            pa.types.is_integer(array.type)
            or pa.types.is_boolean(array.type)
            or pa.types.is_decimal(array.type)
        ):
            return _cast_to_string(array).fill_null("null")
        array = _cast_to_string(array) if pa.types.is_temporal(array.type) else array
        if arrow.is_text(array) and not _contains_pattern(array, r'["\\\x00-\x1f]'):
            return pc.binary_join_element_wise('"', _cast_to_string(array), '"', "").fill_null("null")
        column = array
    return _build_string_array([_dump_json(value) for value in column.tolist()])


def _encode_json_floats(array: ArrowArray) -> ArrowArray:
    """JSON has no literal for NaN or infinity: NaN becomes null, and infinity becomes a string."""
    text = _cast_to_string(pc.if_else(pc.is_finite(array), array, None)).fill_null("null")
    if pc.any(is_infinite := pc.is_inf(array).fill_null(False)).as_py():
        text = pc.if_else(is_infinite, pc.if_else(pc.greater(array, 0), '"Infinity"', '"-Infinity"'), text)
    return text


def _join_lines(parts: Sequence[str | ArrowArray], separator: str) -> memoryview:
    """Join `parts` row by row. The last byte of each row, a separator or a space, is overwritten with LF."""
    offsets, data = arrow.get_text_buffers(
        pc.binary_join_element_wise(*parts, "", separator, null_handling="replace")
    )
    data = data if data.flags.writeable else data.copy()
    data[offsets[1:] - 1] = ord("\n")
    return data[offsets[0] : offsets[-1]].data

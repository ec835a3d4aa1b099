"""Reading of JSON records. Arrow parses chunks with one type per column; `json` parses the rest."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from nbspec.data.arrow import escape_pattern, wrap_bytes
from nbspec.data.batch import Batch, LazyBatch, ReadRequest, build_missing_columns_error
from nbspec.data.cells import normalize_text
from nbspec.data.columns import Column
from nbspec.data.json_array import iter_array_items
from nbspec.data.records import extract_column, match_keys
from nbspec.data.text_stream import BATCH_BYTES, TextStream
from nbspec.errors import DataError, ErrorCode, quote_value

_SAMPLE_ROWS = 200
_MAX_BATCH_CELLS = 50_000_000
_CANDIDATE_KEY_REGEX = re.compile(rb'"[^"]*"(?=\s*:)')  # a fast test of whether parsing could find new keys
_ARROW_TYPES: list[tuple[set[type], pa.DataType]] = [
    ({str}, pa.string()),
    ({bool}, pa.bool_()),
    ({int}, pa.int64()),
    ({int, float}, pa.float64()),
]


def iter_json_batches(stream: TextStream, request: ReadRequest) -> Iterator[LazyBatch]:
    """Yield the batches of `stream`. If no column is requested, each has every key observed so far."""
    observed_keys: dict[str, None] = {}
    candidate_keys: set[bytes] = set()
    keys_by_column: dict[str, list[str]] = {name: [] for name in request.columns}
    is_array = not stream.is_interactive and re.match(rb"\s*\[\s*[{\]]", stream.peek_bytes(0, 4096))
    for chunk, is_last in (_iter_array_chunks if is_array else _iter_line_chunks)(stream, request):
        data = chunk.data
        previous_candidates = candidate_keys
        candidate_keys = set(() if request.columns else _CANDIDATE_KEY_REGEX.findall(data))
        for max_count in _SAMPLE_ROWS, None:
            if candidate_keys - previous_candidates or not all(keys_by_column.values()):
                records = chunk.parse_records(max_count)
                observed_keys.update(dict.fromkeys(key for record in records for key in record))
                keys_by_column = match_keys(
                    request.columns or observed_keys, observed_keys, request.passthrough
                )
        if not request.columns and len(keys_by_column) * data.count(b"\n") > _MAX_BATCH_CELLS:
            message = f"its lines have {len(keys_by_column):,} different keys, too many for one table"
            raise DataError(message, code=ErrorCode.LIMIT_EXCEEDED, file=stream.name)
        missing_names = [name for name, keys in keys_by_column.items() if not keys]
        if is_last and observed_keys and missing_names:
            other_keys = [key for key in observed_keys if key not in keys_by_column]
            raise build_missing_columns_error(missing_names, other_keys, stream.name)
        yield partial(
            chunk.parse_batch, {name: keys[0] if keys else name for name, keys in keys_by_column.items()}
        )


def _iter_line_chunks(stream: TextStream, request: ReadRequest) -> Iterator[tuple["_JsonChunk", bool]]:
    """Yield each chunk of JSON Lines, and whether it is the last."""
    is_last = False
    while not is_last:
        data, is_last = stream.peek_lines(stream.compute_read_size(BATCH_BYTES, request.max_rows))
        yield _JsonChunk(stream, data, stream.consume_bytes(data), request), is_last


def _iter_array_chunks(stream: TextStream, request: ReadRequest) -> Iterator[tuple["_JsonChunk", bool]]:
    """Yield the items of a JSON array as chunks of JSON Lines that keep the original line numbers."""
    for items, line_numbers, is_last in iter_array_items(stream, BATCH_BYTES):
        yield _JsonChunk(stream, b"\n".join(items), stream.line, request, line_numbers), is_last


def _infer_arrow_type(values: list[Any]) -> "pa.DataType | None":
    value_types = set(map(type, values)) - {type(None)}
    return next((dtype for python_types, dtype in _ARROW_TYPES if value_types <= python_types), None)


def _build_column(values: list[Any], is_passthrough: bool) -> Column:
    """Passthrough floats remain Python objects, so that 1.0 and 12345678901 are written back unchanged."""
    if (dtype := _infer_arrow_type(values)) is not None and not (is_passthrough and dtype == pa.float64()):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values, dtype)
    return np.fromiter(values, object, len(values))


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        duplicate = next(key for key, unique in zip(keys, [*record, None], strict=False) if key != unique)
        raise ValueError(f"the key {quote_value(duplicate)} is written twice")
    return record


_decode_json = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys).decode


@dataclass
class _JsonChunk:
    """The unparsed bytes of complete lines, which start on `first_line`, or are on `line_numbers`."""

    stream: TextStream
    data: bytes
    first_line: int
    request: ReadRequest
    line_numbers: Sequence[int] = ()
    _errors: dict[int, DataError] = field(default_factory=dict)  # by index in `_numbered_lines`

    def parse_batch(self, key_by_column: dict[str, str]) -> Batch:
        file, passthrough = self.stream.name, self.request.passthrough
        if (table := self._parse_with_arrow(key_by_column)) is not None:
            row_count = table.num_rows
            columns = {name: table[key].combine_chunks() for name, key in key_by_column.items()}
        else:
            records = self.parse_records()
            row_count = len(records)
            columns = {
                name: _build_column(extract_column(records, name, keys, file), name in passthrough)
                for name, keys in match_keys(key_by_column, set().union(*records), passthrough).items()
            }
        errors = self._errors if self.request.blank_malformed_lines else {}
        return Batch(
            range(row_count),
            columns,
            decimal_mark=self.request.settings.get("decimal", "."),
            file=file,
            get_line_number=lambda row_index: self._row_lines[row_index],
            empty_row_indices=np.array(list(errors)) if errors else None,
            skipped_row_errors=[] if errors else list(self._errors.values()),
            malformed_row_errors=errors,
        )

    def _parse_with_arrow(self, key_by_column: dict[str, str]) -> "pa.Table | None":
        """Return Arrow's table, or None if it could differ from the result of `json`.

        The types come from a sample, because Arrow's inference would convert strings to timestamps.
        """
        sample = self.parse_records(_SAMPLE_ROWS)
        dtypes = {
            key: _infer_arrow_type([record.get(key) for record in sample]) for key in key_by_column.values()
        }
        if (
            len(sample) < _SAMPLE_ROWS
            or not dtypes
            or self._errors
            or not self._is_valid_utf8()
            or any(dtypes[key_by_column[name]] == pa.float64() for name in self.request.passthrough)
            or any(dtype is None for dtype in dtypes.values())
        ):
            return None
        table = self._read_without_key_variants(sample, dtypes)
        may_have_key_variants = table is None
        if table is None and (table := self._read_table(dtypes, "ignore")) is None:
            return None
        line_count = self.data.count(b"}\r" if b"\r" in self.data else b"}\n") + self.data.endswith(b"}")
        if table.num_rows != line_count and table.num_rows != len(self._numbered_lines):
            return None
        float_columns = (table[key] for key, dtype in dtypes.items() if dtype == pa.float64())
        if any((pc.max(pc.abs(column)).as_py() or 0) >= 2**53 for column in float_columns):
            return None
        nullable_keys = (key for key in dtypes if may_have_key_variants and table[key].null_count)
        return None if any(map(self._has_key_variant, nullable_keys)) else table

    def _is_valid_utf8(self) -> bool:
        try:
            if not self.data.isascii():
                self.stream.validate_encoding(self.data, self.first_line)
        except DataError:
            return False
        return True

    def _read_without_key_variants(
        self, sample: list[dict[str, Any]], requested_keys: Collection[str]
    ) -> "pa.Table | None":
        """Return the table if the chunk has only the keys of `sample`, which is faster than searching it."""
        if all(record.get(key) is not None for record in sample for key in requested_keys):
            return None  # without nulls, no search is needed
        keys = set(requested_keys).union(*sample)
        if len(keys) > 4 * len(requested_keys) or len(set(map(normalize_text, keys))) < len(keys):
            return None
        dtypes = {key: _infer_arrow_type([record.get(key) for record in sample]) for key in keys}
        return None if any(dtype is None for dtype in dtypes.values()) else self._read_table(dtypes, "error")

    def _read_table(self, dtypes: dict[str, Any], on_other_key: str) -> "pa.Table | None":
        with suppress(pa.ArrowInvalid):
            return arrow_json.read_json(
                pa.BufferReader(self.data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(self.data) + 1),
                arrow_json.ParseOptions(pa.schema(dtypes.items()), unexpected_field_behavior=on_other_key),
            )
        return None

    def _has_key_variant(self, key: str) -> bool:
        """Return whether `key` may also occur in another case, or with surrounding spaces."""
        pattern = rf'(?i)" *{escape_pattern(key.strip())} *"\s*:'
        variant_count = pc.count_substring_regex(wrap_bytes(self.data), pattern)[0].as_py()
        return variant_count > self.data.count(json.dumps(key, ensure_ascii=False).encode())

    @cached_property
    def _numbered_lines(self) -> list[tuple[int, bytes]]:
        return self._enumerate_lines(self.data)

    @cached_property
    def _row_lines(self) -> list[int]:
        skipped = self._errors if self.request.skip_malformed_rows else ()
        return [line for index, (line, _) in enumerate(self._numbered_lines) if index not in skipped]

    def _enumerate_lines(self, data: bytes) -> list[tuple[int, bytes]]:
        """Return the line number and bytes of each non-blank line."""
        lines = zip(self.line_numbers or count(self.first_line), data.splitlines(), strict=False)
        return [(line, text) for line, text in lines if text.strip()]

    def parse_records(self, max_count: int | None = None) -> list[dict[str, Any]]:
        """Parse the first `max_count` records, or all of them."""
        lines = self._enumerate_lines(self.data[: 1 << 18])[:-1] if max_count else []
        if not max_count or len(lines) < max_count:
            lines = self._numbered_lines
        records = []
        for index, (line, data) in enumerate(lines[:max_count]):
            try:
                records.append(self._parse_record(line, data))
            except DataError as error:
                if self.request.blank_malformed_lines:
                    records.append({})
                elif not self.request.skip_malformed_rows:
                    raise
                self._errors[index] = error
        return records

    def _parse_record(self, line: int, data: bytes) -> dict[str, Any]:
        text = self.stream.decode_bytes(data, line)
        try:
            record = _decode_json(text)
        except (ValueError, RecursionError) as error:
            message = f"not valid JSON: {getattr(error, 'msg', error)}"
        else:
            if isinstance(record, dict):
                return record
            message = "this is not a JSON object"
        hint = "write one complete {...} on each line, or one array of them"
        raise DataError(message, code=ErrorCode.MALFORMED_FILE, hint=hint, file=self.stream.name, line=line)

"""Reading of Parquet files, and of Hive-partitioned directories of them."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nbspec.data.batch import Batch, LazyBatch, ProgressCallback, ReadRequest, find_columns
from nbspec.errors import DataError, ErrorCode

_match_integer = re.compile(r"0|-?[1-9][0-9]{0,17}").fullmatch
_TABLE_FORMAT_BY_PATTERN = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json*": "an Iceberg",
}


def iter_parquet_batches(
    path: str, name: str, request: ReadRequest, on_progress: ProgressCallback
) -> Iterator[LazyBatch]:
    """Yield the batches of the file, directory or standard input at `path`, which messages call `name`."""
    if os.path.isdir(path):
        _reject_table_format(path, name)
        files = _list_data_files(path)
        if not files:
            raise DataError("this directory contains no Parquet files", code=ErrorCode.READ_FAILED, file=name)
        for file, partition_values in zip(files, _parse_partition_values(path, files), strict=True):
            yield from _iter_file_batches(str(file), str(file), partition_values, request, on_progress)
    elif path == "-":
        with tempfile.TemporaryFile() as spool_file:  # the metadata is at the end, so reading must seek
            shutil.copyfileobj(sys.stdin.buffer, spool_file)
            yield from _iter_file_batches(spool_file, name, {}, request, on_progress)
    else:
        os.stat(path)  # raises the same OSError as a missing text file
        yield from _iter_file_batches(os.path.abspath(path), name, {}, request, on_progress)


def _reject_table_format(directory: str, name: str) -> None:
    """Raise DataError if `directory` is, contains or is part of a table that keeps deleted files on disk."""
    path = Path(directory).resolve()
    for pattern, table_format in _TABLE_FORMAT_BY_PATTERN.items():
        if marker := next(
            chain(path.rglob(pattern), *(parent.glob(pattern) for parent in path.parents)), None
        ):
            raise DataError(
                f"this is {table_format} table ({marker.name}), whose directory also keeps overwritten rows",
                code=ErrorCode.UNSUPPORTED_FORMAT,
                hint="read it with that format's library, and pass the result or save it as Parquet",
                file=name,
            )


def _list_data_files(directory: str) -> list[Path]:
    return sorted(
        file
        for file in Path(directory).rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(directory).parts)
    )


def _parse_partition_values(directory: str, files: list[Path]) -> list[dict[str, pa.Scalar]]:
    """Return each file's values from its `key=value` directories: int64 if a key has only integers."""
    partitions = [
        {
            unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
            for key, text in (
                part.split("=", 1) for part in file.relative_to(directory).parts[:-1] if "=" in part
            )
        }
        for file in files
    ]
    string_keys = {
        key
        for partition in partitions
        for key, text in partition.items()
        if text and not _match_integer(text)
    }
    return [
        {
            key: pa.scalar(text, pa.string()).cast("string" if key in string_keys else "int64")
            for key, text in partition.items()
        }
        for partition in partitions
    ]


def _iter_file_batches(
    source: str | IO[bytes],
    name: str,
    partition_values: dict[str, pa.Scalar],
    request: ReadRequest,
    on_progress: ProgressCallback,
) -> Iterator[LazyBatch]:
    try:
        stream = pa.OSFile(source) if isinstance(source, str) else pa.PythonFile(source, "r")
        file = pq.ParquetFile(stream)
        stored_fields = file.schema_arrow.names
        header = stored_fields + [key for key in partition_values if key not in stored_fields]
        positions = find_columns(request.columns or header, header, name, passthrough=request.passthrough)
        field_by_column = {column: header[position] for column, position in positions.items()}
        fields = list(dict.fromkeys(field for field in field_by_column.values() if field in stored_fields))
        level_fields = [field_by_column[column] for column in request.levels]
        file = pq.ParquetFile(
            stream,
            metadata=file.metadata,
            read_dictionary=[field for field in level_fields if field in stored_fields],
            buffer_size=1 << 18,
            pre_buffer=False,
        )
        total_row_count, start = file.metadata.num_rows, 0
        batch_size = min(65536, request.max_rows, max(1024, 2**21 // (len(fields) + 1)))
        batches = file.iter_batches(batch_size, columns=fields, use_threads=False)
        for batch in batches if total_row_count else [file.schema_arrow.empty_table()]:
            row_count = batch.num_rows
            columns = {
                column: batch[field]
                if field in stored_fields
                else pa.repeat(partition_values[field], row_count)
                for column, field in field_by_column.items()
            }
            yield partial(Batch, range(start, start + row_count), columns, file=name)
            start += row_count
            on_progress(stream.size() * row_count // max(total_row_count, 1))
    except pa.ArrowException as error:
        message = f"cannot read this as Parquet: {error}"
        raise DataError(message, code=ErrorCode.MALFORMED_FILE, file=name) from None

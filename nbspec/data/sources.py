"""The entry points that turn any data source into lazy batches and process them in parallel."""

import os
import re
import stat
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

from nbspec.common.account import Account, map_tasks
from nbspec.common.atomic_write import FilePath
from nbspec.common.parallel import Result
from nbspec.data.batch import Batch, ColumnIndex, LazyBatch, ProgressCallback, ReadRequest
from nbspec.data.columns import Column
from nbspec.data.memory import InMemoryData, read_all_columns, to_batch, with_columns
from nbspec.errors import DataError, ErrorCode

_JSON_START_REGEX = re.compile(rb'\s*(\[\s*)?\{\s*["}]')
_FORMAT_BY_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "xlsx"),
}


@dataclass(frozen=True)
class Files:
    """Data files to read in order.

    Attributes:
        paths: File or Parquet directory paths; `-` is standard input.
        format: The format of paths whose extension is not recognised. The default is CSV.
        settings: `input` settings, which override those of the spec.
        on_progress: Called with the number of bytes in each read.
        display_names: By path, the name to show in messages instead of that path.
        is_interactive: Whether each batch has the lines that are ready. See `enable_line_responses`.
    """

    paths: tuple[str, ...]
    format: str | None = None
    settings: dict[str, Any] | None = None
    on_progress: ProgressCallback | None = None
    display_names: Mapping[str, str] = field(default_factory=dict)
    is_interactive: bool = False

    def get_display_name(self, path: str) -> str:
        """Return the name of `path` in errors, notes and `Batch.file`."""
        return self.display_names.get(path, "<stdin>" if path == "-" else path)


DataSource = FilePath | Sequence[FilePath] | Files | InMemoryData
"""Everything that `Spec.fit` and `Model.predict` accept as data."""


def iter_batches(
    data: DataSource,
    request: ReadRequest,
    account: Account | None = None,
    *,
    layouts: Sequence[ColumnIndex] = (),
    extra_columns: Mapping[str, Column] | None = None,
    get_batch_size: Callable[[Batch], int] | None = None,
) -> Iterator[LazyBatch]:
    """Yield the rows of `data` in order, as at least one lazy batch, which may be empty.

    Files are streamed. Batches of in-memory data are views of it.

    Args:
        data: Paths, a frame, a mapping of columns, records, or an array of shape (rows, columns).
        request: The columns to read, and the `input` settings.
        account: Receives notes on how files were interpreted. Rows are not counted here.
        layouts: Candidate column orders for an array, which takes the first that has its width.
            The default is `request.columns`.
        extra_columns: Columns of shape (rows,) to add to in-memory data, such as labels.
        get_batch_size: Given all in-memory rows as one batch, returns the maximum rows per batch.
            The default is `request.max_rows`.
    """
    if files := as_files(data):
        if extra_columns:
            hint = "name their columns in the spec"
            raise DataError(
                "a file holds its own labels and weights", code=ErrorCode.INVALID_OPTION, hint=hint
            )
        yield from _read_files(files, request, account or Account())
        return
    if request.all_columns:
        batch = read_all_columns(data, layouts)
    else:
        batch = to_batch(data, request.columns, layouts or [ColumnIndex(request.columns)])
    if extra_columns:
        batch = with_columns(batch, extra_columns)
    batch_size = get_batch_size(batch) if get_batch_size else request.max_rows
    if len(batch) <= batch_size:
        yield lambda: batch
    else:
        yield from (partial(batch.select_rows, block) for block in batch.iter_blocks(batch_size))


def map_batches(
    function: Callable[[Batch, Account], Result], batches: Iterable[LazyBatch], account: Account
) -> AbstractContextManager[Iterator[Result]]:
    """Parse each batch and call `function(batch, task_account)` on it, on a thread pool.

    Use as `with map_batches(...) as results:`. Results are in batch order, and each task's account is added
    to `account` just before its result is yielded.
    """
    return map_tasks(
        lambda parse_batch, task_account: function(parse_batch(), task_account), batches, account
    )


def enable_line_responses(files: Files) -> Files:
    """Return `files`, with `is_interactive` set if they are one pipe of JSON Lines.

    The consumer must then finish each batch before it requests the next: see `map_parallel`'s `read_ahead`.
    """
    path, *other_paths = files.paths
    try:
        mode = os.stat(sys.stdin.fileno() if path == "-" else path).st_mode
    except (OSError, ValueError):
        return files
    file_format = detect_format(path) or files.format
    if other_paths or stat.S_ISREG(mode) or file_format not in ("jsonl", None):
        return files
    if path == "-":
        start = sys.stdin.buffer.peek(1).removeprefix(BOM_UTF8).lstrip()  # type: ignore[union-attr]
        if start.startswith((b"[", b"\x1f\x8b")) if file_format else not start.startswith(b"{"):
            return files
    return replace(files, format="jsonl", is_interactive=True) if path == "-" or file_format else files


def as_files(data: object) -> Files | None:
    """Return `data` as Files if it is a path, a list of paths or Files; otherwise None."""
    if isinstance(data, str | os.PathLike):
        return Files((os.fspath(data),))
    if isinstance(data, list | tuple) and data and all(map(_is_data_path, data)):
        return Files(tuple(map(os.fspath, data)))
    return data if isinstance(data, Files) else None


def _is_data_path(item: object) -> bool:
    """A string needs a data file's extension, so that a list of text values is not read as paths."""
    return isinstance(item, os.PathLike) or (isinstance(item, str) and detect_format(item) is not None)


def detect_format(path: str) -> str | None:
    """Return the file format that the extension of `path` indicates, ignoring `.gz`, or None."""
    return _FORMAT_BY_EXTENSION.get(os.path.splitext(path.lower().removesuffix(".gz"))[1])


def _read_files(files: Files, request: ReadRequest, account: Account) -> Iterator[LazyBatch]:
    """Yield at least one batch per file, even if it has no rows. If no column is requested, read all."""
    request = replace(request, settings={**request.settings, **(files.settings or {})})
    for path in files.paths:
        try:
            yield from _iter_file_batches(files, path, request, account)
        except OSError as error:
            message, name = f"cannot read: {error.strerror or error}", files.get_display_name(path)
            raise DataError(message, code=ErrorCode.READ_FAILED, file=name) from error


def _iter_file_batches(
    files: Files, path: str, request: ReadRequest, account: Account
) -> Iterator[LazyBatch]:
    name, file_format = files.get_display_name(path), detect_format(path) or files.format
    on_progress = files.on_progress or (lambda byte_count: None)
    if file_format == "parquet" or os.path.isdir(path):
        from nbspec.data.parquet import iter_parquet_batches

        yield from iter_parquet_batches(path, name, request, on_progress)
        return
    from nbspec.data.text_stream import TextStream

    with ExitStack() as stack:
        source: BinaryIO = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if file_format == "xlsx":
            from nbspec.data.excel import iter_excel_batches

            yield from iter_excel_batches(source.read(), name, request, account)
            return
        stream = TextStream(source, name, request.settings.get("encoding"), on_progress, files.is_interactive)
        if file_format == "jsonl" or (
            not file_format and _JSON_START_REGEX.match(stream.peek_bytes(0, 4096))
        ):
            from nbspec.data.json_lines import iter_json_batches

            yield from iter_json_batches(stream, request)
        else:
            from nbspec.data.delimited import iter_delimited_batches

            yield from iter_delimited_batches(stream, file_format == "tsv", request, account)

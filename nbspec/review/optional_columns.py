"""Columns that are read only if the data has them, such as labels and weights."""

from collections import deque
from dataclasses import replace

from nbspec.data.batch import ReadRequest
from nbspec.data.memory import is_positional
from nbspec.data.sources import DataSource, as_files, iter_batches
from nbspec.errors import DataError


def add_optional_column(
    data: DataSource, request: ReadRequest, column: str, *, is_numeric: bool = False
) -> ReadRequest | None:
    """Return `request` with `column`, or None if `data` lacks it. Other errors recur when rows are read."""
    if not as_files(data) and is_positional(data):
        return None
    request = replace(
        request,
        columns=tuple(dict.fromkeys([*request.columns, column])),
        numeric=request.numeric | {column} if is_numeric else request.numeric,
    )
    try:
        deque(iter_batches(data, request), maxlen=0)
    except DataError:
        return None
    return request

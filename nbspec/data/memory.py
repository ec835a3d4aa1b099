"""Conversion of in-memory data to one batch that shares its memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nbspec.common.formatting import format_count, format_values
from nbspec.data.batch import Batch, ColumnIndex, build_missing_columns_error, find_columns
from nbspec.data.columns import Column, as_column
from nbspec.data.records import extract_column, match_keys
from nbspec.errors import DataError, ErrorCode

_NUMERIC_KINDS = "fiub"


class _ArrayLike(Protocol):
    def __array__(self) -> NDArray[Any]: ...


class _SparseMatrix(Protocol):
    def tocsr(self) -> object: ...


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class _LazyFrame(Protocol):
    def collect_schema(self) -> object: ...


InMemoryData = (
    Batch | Mapping[Any, Any] | Sequence[Any] | _ArrayLike | _SparseMatrix | _ArrowStream | _LazyFrame
)
"""A batch, a mapping of columns, a list of records or rows, a 2-D array, or a third-party frame."""


def is_positional(data: object) -> bool:
    """Return whether the columns of `data` have positions but no names."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is None
    if isinstance(data, list | tuple):
        return bool(data) and not _is_record(data[0])
    return hasattr(data, "tocsr") or (hasattr(data, "__array__") and not _has_column_names(data))


def to_batch(data: Any, names: tuple[str, ...], layouts: Sequence[ColumnIndex]) -> Batch:
    """Return the columns `names` of in-memory `data` as one batch.

    Args:
        data: Any `InMemoryData`. A Batch is returned unchanged.
        names: The columns to read.
        layouts: Candidate column orders for an array, which takes the first that has its width.
    """
    if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in _NUMERIC_KINDS:
        return Batch(range(len(data)), {}, data, _select_layout(data.shape[1], layouts))
    if isinstance(data, Batch):
        return data
    if is_positional(data):
        return _from_array(_to_2d_array(data), names, layouts)
    if isinstance(data, list | tuple):
        return from_records(data, names)
    if isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    if isinstance(data, Mapping):
        return _from_mapping(data, names)
    return _from_frame(_collect_frame(data), names, layouts)


def read_all_columns(data: Any, layouts: Sequence[ColumnIndex] = ()) -> Batch:
    """Return a batch with every column of in-memory `data` in `Batch.columns`.

    An array's columns take their names from `layouts`, or by default are named x0, x1, and so on.
    """
    data = materialize_table(data)
    if isinstance(data, Batch):
        batch = data
        names = (*(batch.column_index.names if batch.column_index else ()), *batch.columns)
    elif is_positional(data):
        array = _to_2d_array(data)
        layouts = layouts or [ColumnIndex(tuple(f"x{index}" for index in range(array.shape[1])))]
        names = _select_layout(array.shape[1], layouts).names
        batch = _from_array(array, names, layouts)
    else:
        if isinstance(data, list | tuple):
            data = _to_dicts(data)
        names = _list_column_names(data)
        batch = to_batch(data, names, [ColumnIndex(names)])
    return replace(
        batch, columns={name: batch.get_column(name) for name in names}, array=None, column_index=None
    )


def _list_column_names(data: Any) -> tuple[str, ...]:
    if isinstance(data, list | tuple):
        labels = list(dict.fromkeys(key for record in data for key in record))
    elif isinstance(data, np.ndarray):
        labels = list(data.dtype.names or ())
    else:
        labels = list(data) if isinstance(data, Mapping) else get_column_labels(data) or []
    return tuple(dict.fromkeys(map(str, labels)))


def materialize_table(data: Any) -> Any:
    """Collect a lazy frame, or an Arrow stream such as a DuckDB result. Return other data unchanged."""
    if isinstance(data, Batch | Mapping | list | tuple | np.ndarray) or is_positional(data):
        return data
    return _collect_frame(data)


def _collect_frame(data: Any) -> Any:
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        return data.collect()
    if any(hasattr(data, name) for name in ("iloc", "to_series", "column_names")):
        return data
    if hasattr(data, "sparkSession"):
        hint = "use nbspec.interop.spark"
        raise DataError(
            "a Spark DataFrame is not collected here", code=ErrorCode.UNSUPPORTED_FORMAT, hint=hint
        )
    if not hasattr(data, "__arrow_c_stream__"):
        raise _build_unsupported_type_error(data)
    import pyarrow as pa

    return pa.table(data)


def _build_unsupported_type_error(data: object) -> DataError:
    hint = "data is a path, a table, a mapping of columns, a list of records, or a 2-D array"
    return DataError(f"cannot read a {type(data).__name__}", code=ErrorCode.UNSUPPORTED_FORMAT, hint=hint)


def with_columns(batch: Batch, columns: Mapping[str, Column]) -> Batch:
    """Return `batch` with `columns` added. Each must have shape (len(batch),)."""
    for name, column in columns.items():
        if len(column) != len(batch):
            value_count, row_count = format_count(len(column), "value"), format_count(len(batch), "row")
            message = f"it has {value_count}, but the data has {row_count}"
            raise DataError(message, code=ErrorCode.INVALID_SHAPE, column=name)
    return replace(batch, columns={**batch.columns, **columns})


def from_records(
    records: Sequence[Any], names: tuple[str, ...], allow_missing_columns: bool = False
) -> Batch:
    """Return the columns `names` of `records` (mappings, named tuples or pandas rows) as one batch.

    A column that is in no record is an error, unless `allow_missing_columns` is set.
    """
    records = _to_dicts(records)
    keys = set().union(*records)
    keys_by_name = match_keys(names, keys)
    missing_names = [name for name, matches in keys_by_name.items() if not matches]
    if records and missing_names and not allow_missing_columns:
        raise build_missing_columns_error(missing_names, sorted(set(map(str, keys)) - set(names)))
    columns = {
        name: as_column(extract_column(records, name, matches), name)
        for name, matches in keys_by_name.items()
    }
    return Batch(range(len(records)), columns)


def _to_dicts(records: Sequence[Any]) -> Sequence[dict[Any, Any]]:
    if set(map(type, records)) <= {dict}:
        return records
    for row_index, record in enumerate(records):
        if not _is_record(record):
            message = f"expected a mapping from column to value, not {type(record).__name__}"
            raise DataError(message, code=ErrorCode.INVALID_SHAPE, row=row_index)
    return [record._asdict() if hasattr(record, "_asdict") else dict(record) for record in records]


def _from_mapping(data: Mapping[Any, Any], names: tuple[str, ...]) -> Batch:
    keys = list(data)
    positions = find_columns(names, list(map(str, keys)))
    columns = {name: as_column(data[keys[position]], name) for name, position in positions.items()}
    row_count = len(next(iter(columns.values() or data.values()), ()))
    return with_columns(Batch(range(row_count), {}), columns)


def _from_frame(frame: Any, names: tuple[str, ...], layouts: Sequence[ColumnIndex]) -> Batch:
    """Convert a pandas, Polars or Arrow table."""
    labels, is_pandas = get_column_labels(frame), hasattr(frame, "iloc")
    if labels is None:
        raise _build_unsupported_type_error(frame)
    if is_pandas and tuple(labels) == names == layouts[0].names and _is_homogeneous_frame(frame):
        return Batch(range(len(frame)), {}, frame.to_numpy(), layouts[0])
    positions = find_columns(names, list(map(str, labels)))
    columns = {  # pandas finds a column faster by label than by position
        name: as_column(frame[labels[position]] if is_pandas else get_frame_column(frame, position), name)
        for name, position in positions.items()
    }
    return Batch(range(len(frame)), columns)


def get_frame_column(frame: Any, position: int) -> Any:
    """Return the series at `position` of a pandas, Polars or Arrow table."""
    if hasattr(frame, "iloc"):
        return frame.iloc[:, position]
    return frame.to_series(position) if hasattr(frame, "to_series") else frame.column(position)


def get_column_labels(frame: Any) -> list[Any] | None:
    """Return the column labels of a table, which need not be strings, or None if `frame` is not a table."""
    if not _has_column_names(frame):
        return None
    labels = frame.column_names if hasattr(frame, "column_names") else frame.columns
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def _is_homogeneous_frame(frame: Any) -> bool:
    """Return whether a pandas frame has one numeric dtype, so that `to_numpy` makes no large copy."""
    dtypes = frame.dtypes.tolist()  # these are hashed last, because a categorical dtype hashes slowly
    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in dtypes)
    if not is_numeric or len(set(dtypes)) != 1:
        return False
    return frame.size < 1 << 20 or np.may_share_memory(frame.iloc[:2].to_numpy(), frame.iloc[:, 0].to_numpy())


def _to_2d_array(data: Any) -> Any:
    """Return positional data as a NumPy array or a SciPy CSR matrix of shape (rows, columns)."""
    if hasattr(data, "tocsr"):
        array = data.tocsr()
    elif isinstance(data, list | tuple):
        array = _stack_rows(data)
    elif isinstance(data, np.ma.MaskedArray):
        is_numeric = data.dtype.kind in _NUMERIC_KINDS
        array = np.ma.filled(data.astype(float), np.nan) if is_numeric else np.array(data.tolist(), object)
    else:
        array = np.asarray(data)
    if array.ndim != 2:
        raise DataError(
            f"expected a 2-D array of rows and columns, not one of shape {array.shape}",
            code=ErrorCode.INVALID_SHAPE,
            hint="reshape(1, -1) makes it one row, and reshape(-1, 1) one column",
        )
    return array


def _from_array(array: Any, names: tuple[str, ...], layouts: Sequence[ColumnIndex]) -> Batch:
    layout = _select_layout(array.shape[1], layouts)
    if array.dtype.kind in _NUMERIC_KINDS:
        return Batch(range(array.shape[0]), {}, array, layout)
    if array.dtype.kind == "c":
        raise DataError("complex numbers cannot be read", code=ErrorCode.UNSUPPORTED_FORMAT)
    columns = {name: as_column(array[:, layout.position_by_name[name]], name) for name in names}
    return Batch(range(len(array)), columns)


def _stack_rows(rows: Sequence[Any]) -> NDArray[Any]:
    if isinstance(rows[0], str | bytes) or not hasattr(rows[0], "__len__"):
        message, hint = "expected a list of rows, not of single values", "write [[a, b]] or [[a], [b]]"
        raise DataError(message, code=ErrorCode.INVALID_SHAPE, hint=hint)
    width = len(rows[0])
    for row_index, row in enumerate(rows):
        if isinstance(row, str | bytes | dict) or not hasattr(row, "__len__") or len(row) != width:
            message = f"expected a list of {format_count(width, 'value')}, as in the first row"
            raise DataError(message, code=ErrorCode.INVALID_SHAPE, row=row_index)
    cells = [value for row in rows for value in row]
    if set(map(type, cells)) <= {float, np.float64}:
        return np.array(cells, float).reshape(len(rows), width)
    return np.fromiter(cells, object, len(cells)).reshape(len(rows), width)


def _select_layout(width: int, layouts: Sequence[ColumnIndex]) -> ColumnIndex:
    for layout in layouts:
        if len(layout.names) == width or not layout.names:
            return layout
    names = layouts[0].names
    message = (
        f"the array has {format_count(width, 'column')}, but {len(names):,} are read: {format_values(names)}"
    )
    raise DataError(message, code=ErrorCode.INVALID_SHAPE)


def _is_record(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "_asdict") or hasattr(value, "iloc")


def _has_column_names(data: object) -> bool:
    return hasattr(data, "column_names") or hasattr(data, "columns")

"""Operations on columns, each of which is a 1-D NumPy array or an Arrow array."""

import datetime
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbspec.common.types import Indices
from nbspec.errors import DataError, ErrorCode, quote_value

Column = Any
"""A NumPy array or an Arrow array (which is untyped), of shape (rows,)."""

_MIN_ARROW_ROWS = 4096  # from this length, Arrow's faster hashing outweighs the cost of conversion
_MAX_DECODED_CATEGORICAL_ROWS = 256


def as_column(values: Any, name: str) -> Column:
    """Convert a list, array or series to a column, without a copy where possible. `name` is for errors."""
    library = type(values).__module__.partition(".")[0]
    dtype = getattr(values, "dtype", None) if library == "pandas" else None
    if isinstance(dtype, np.dtype):
        values = values.to_numpy() if dtype.kind in "biufOM" else values.to_numpy(object)
        if dtype.kind in "biuf" and values.ndim == 1:
            return values
    elif (levels := _list_few_text_categories(values, dtype)) is not None:
        return np.array([*levels, None], object).take(getattr(values, "array", values).codes)
    elif library in ("pandas", "polars", "pyarrow") and getattr(values, "ndim", 1) == 1:
        from nbspec.data import arrow

        try:
            return arrow.from_series(values)
        except (ValueError, TypeError):
            values = list(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1:
            message = f"expected one value per row, not an array of shape {values.shape}"
            raise DataError(message, code=ErrorCode.INVALID_SHAPE, column=name)
        if values.dtype.kind in "biuf":
            return values
        if values.dtype.kind == "M":
            from nbspec.data import arrow

            return arrow.from_series(values.astype("M8[us]"))
    elif isinstance(values, str | bytes | dict | set) or not hasattr(values, "__len__"):
        message = f"expected a list or array with a value for each row, not {quote_value(values)}"
        hint = None if name in ("y", "sample_weight") else "to score one record, use predict_proba_one"
        raise DataError(message, code=ErrorCode.INVALID_SHAPE, hint=hint, column=name)
    return _infer_array_type(values)


def _list_few_text_categories(values: Any, dtype: Any) -> list[str] | None:
    """Return the categories of a short pandas categorical of strings, which is faster without Arrow."""
    categories = getattr(dtype, "categories", None)
    if categories is None or max(len(values), len(categories)) > _MAX_DECODED_CATEGORICAL_ROWS:
        return None
    levels = categories.tolist()
    return levels if set(map(type, levels)) == {str} else None


def _infer_array_type(values: Any) -> Column:
    """Store Python values in the fastest array type that represents them exactly."""
    is_unicode_array = getattr(values, "dtype", np.dtype(object)).kind == "U"
    value_types = {str} if is_unicode_array else set(map(type, values))
    if value_types == {bool}:
        return np.array(values, bool)
    if value_types <= {int, float, np.int64, np.float64, type(None)}:
        with suppress(OverflowError):
            numbers = np.array(values, np.int64 if value_types == {int} else float)
            if value_types.isdisjoint([int, np.int64]) or not (np.abs(numbers) >= 2**53).any():
                return numbers
    if len(values) >= _MIN_ARROW_ROWS and str in value_types and value_types <= {str, float, type(None)}:
        from nbspec.data import arrow

        with suppress(ValueError, TypeError):
            return arrow.from_text(values)
    if len(values) >= _MIN_ARROW_ROWS and value_types - {type(None)} == {datetime.date}:
        import pyarrow as pa

        return pa.array(values, pa.date32())
    if isinstance(values, np.ndarray):
        return values.astype(object)
    return np.fromiter(values, object, len(values))


def get_cell(column: Column, row: int) -> object:
    """Return the cell at index `row` as a Python value."""
    value = column[row]
    return value.as_py() if hasattr(value, "as_py") else value.item() if hasattr(value, "item") else value


def is_text(column: Column) -> bool:
    """Return whether `column` is an Arrow array of strings, dictionary-encoded or not."""
    return "string" in str(getattr(column, "type", ""))


def select_rows(column: Column, rows: slice | Indices) -> Column:
    """Return the cells at `rows`."""
    return column[rows] if isinstance(column, np.ndarray) or isinstance(rows, slice) else column.take(rows)


def factorize_column(column: Column) -> tuple[Indices, list[Any]]:
    """Return `codes`, of shape (rows,), and `values`, such that `values[codes[i]]` is cell i.

    `values` may include entries that no row has.
    """
    if not isinstance(column, np.ndarray):
        from nbspec.data import arrow

        return arrow.factorize_array(column)
    if column.dtype.kind == "b":
        return column.astype(np.intp), [False, True]
    if column.dtype.kind in "iu" and len(column):
        minimum, maximum = int(column.min()), int(column.max())
        if maximum - minimum < max(16, len(column) // 16) and maximum < 2**63:
            return column.astype(np.intp, copy=False) - minimum, list(range(minimum, maximum + 1))
    if column.dtype.kind != "O":
        values = np.unique(column)
        return np.searchsorted(values, column), list(values)
    cells = column.tolist()
    code_by_value: dict[tuple[object, type], int] = {}
    try:
        code_by_text = dict(zip(dict.fromkeys(cells), count()))
        if all(type(value) is str or value is None or value is np.nan for value in code_by_text):
            return np.fromiter(map(code_by_text.__getitem__, cells), np.intp, len(cells)), list(code_by_text)
        # The key includes the type because True == 1.
        codes = [code_by_value.setdefault((value, type(value)), len(code_by_value)) for value in cells]
    except TypeError:  # an unhashable cell
        return np.arange(len(cells)), cells
    return np.array(codes, np.intp), [value for value, _ in code_by_value]


def parse_numbers(column: Column, decimal_mark: str) -> tuple[NDArray[Any], Indices | None]:
    """Parse the cells that the vectorised parser accepts as numbers.

    Returns:
        The numbers, of shape (rows,), with NaN for null and unparsed cells; and the indices of the unparsed
        cells, which need `to_number`, or None if there are none.
    """
    if not isinstance(column, np.ndarray):
        from nbspec.data import arrow

        return arrow.parse_numbers(column, decimal_mark)
    if column.dtype.kind in "biuf":
        return column, None
    return np.full(len(column), np.nan), np.arange(len(column))

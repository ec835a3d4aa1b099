"""Infer a spec from column types alone, for an estimator whose `spec` is None."""

from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real

import numpy as np

from nbspec.data.batch import ColumnIndex
from nbspec.data.columns import Column
from nbspec.data.memory import InMemoryData, to_batch
from nbspec.definition.declaration import Declaration
from nbspec.errors import DataError, ErrorCode
from nbspec.interop.sklearn.errors import DataTypeError
from nbspec.spec import Spec

_MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType")


@lru_cache(maxsize=4)
def get_default_column_names(column_count: int) -> tuple[str, ...]:
    """Return scikit-learn's names for unnamed columns: x0, x1, and so on."""
    return tuple(f"x{index}" for index in range(column_count))


def infer_spec(data: InMemoryData, names: tuple[str, ...], settings: Mapping[str, object]) -> Spec:
    """Return a spec with the top-level `settings`, and a family for the type of each column in `names`.

    Only `settings` are validated against the schema, as validating many features would slow a wide fit.
    """
    validated = Spec.from_dict({"nbspec": 1, **settings, "features": {names[0]: "gaussian"}})
    features = _infer_features(data, names)
    return Spec(Declaration.from_settings({**validated.to_dict(), "features": features}))


def _infer_features(data: InMemoryData, names: tuple[str, ...]) -> Mapping[str, object]:
    batch = to_batch(data, names, [ColumnIndex(names)])
    if batch.is_sparse:
        return {"counts": {"type": "multinomial", "columns": list(names)}}
    if batch.array is not None:
        return dict.fromkeys(names, "bernoulli" if batch.array.dtype.kind == "b" else "gaussian")
    return {name: _infer_family(batch.get_column(name), name) for name in names}


def _infer_family(column: Column, name: str) -> str:
    if isinstance(column, np.ndarray):
        cell_types = set(map(type, column)) if column.dtype.kind == "O" else {column.dtype.type}
        if len(cell_types) > 1:  # NaN is a missing value among booleans too
            cell_types = {type(cell) for cell in column if not (isinstance(cell, float) and cell != cell)}
    elif hasattr(column.type, "index_type"):
        return "categorical"
    else:
        cell_types = set(map(type, column.drop_null()[:1].to_pylist()))
    cell_types = {cell_type for cell_type in cell_types if cell_type.__name__ not in _MISSING_TYPE_NAMES}
    if any(cell_type.__name__ == "Interval" for cell_type in cell_types):  # the categories of pandas.cut
        return "categorical"
    for cell_type in cell_types:
        if issubclass(cell_type, date | time | timedelta) or cell_type.__name__ == "Period":
            hint = 'convert it to a number or a level, or pass spec="auto"'
            raise DataError(
                "a date or a time has no family", code=ErrorCode.INVALID_CELL, hint=hint, column=name
            )
        if not issubclass(cell_type, str | bytes | Real | Decimal | np.bool_):
            message = "each cell of the argument must be a string, a boolean or a number"
            raise DataTypeError(
                f"{message}, got {cell_type.__name__}", code=ErrorCode.INVALID_CELL, column=name
            )
    if any(issubclass(cell_type, str | bytes) for cell_type in cell_types):
        return "categorical"
    return "bernoulli" if cell_types and cell_types <= {bool, np.bool_} else "gaussian"

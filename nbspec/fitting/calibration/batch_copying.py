"""Copying and concatenating the batches that a sample stores."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from nbspec.common.types import Indices
from nbspec.data.batch import Batch
from nbspec.data.columns import Column


def copy_rows(batch: Batch, rows: Indices) -> Batch:
    """Return a copy of `rows` that keeps no reference to the rest of the batch or to its file."""
    columns = {name: _decode_dictionary(column) for name, column in batch.columns.items()}
    selected = replace(batch, columns=columns).select_rows(rows)
    return replace(selected, row_indices=range(len(rows)), file=None, get_line_number=None)


def get_layout_key(batch: Batch) -> Hashable:
    """Return a key that is equal for batches that can be concatenated without changing any cell's value."""
    types = tuple(
        str(getattr(column, "type", None) or ("numpy", column.dtype)) for column in batch.columns.values()
    )
    array = None if batch.array is None else (batch.is_sparse, batch.array.dtype, batch.array.shape[1])
    return tuple(batch.columns), types, array, batch.decimal_mark, batch.has_native_types


def concatenate_batches(batches: list[Batch]) -> Batch:
    """Return the rows of `batches`, which have the same layout key, as one batch."""
    first = batches[0]
    if len(batches) == 1:
        return first
    return replace(
        first,
        row_indices=range(sum(map(len, batches))),
        columns={name: _concatenate_arrays([b.columns[name] for b in batches]) for name in first.columns},
        array=None if first.array is None else _concatenate_arrays([batch.array for batch in batches]),
    )


def _decode_dictionary(column: Column) -> Column:
    if isinstance(column, np.ndarray):
        return column
    from nbspec.data import arrow

    column = arrow.combine_chunks(column)
    if hasattr(column, "dictionary"):
        return arrow.combine_chunks(column.dictionary).take(column.indices)
    return column


def _concatenate_arrays(arrays: list[Any]) -> Any:
    """Concatenate NumPy arrays, SciPy sparse matrices or Arrow arrays by row."""
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    if hasattr(arrays[0], "tocsr"):
        from scipy.sparse import vstack

        return vstack(arrays, "csr")
    import pyarrow as pa

    return pa.concat_arrays(arrays)

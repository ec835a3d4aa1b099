"""The reader for categorical inputs: with fixed levels for scoring, and with observed levels for fitting."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Indices
from nbspec.data.batch import Batch
from nbspec.data.cells import InvalidCellError
from nbspec.engine.inputs import CategoricalInput
from nbspec.engine.readers.reader import FusedReader, factorize_cached
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import zero_masked_values

ColumnLevel = tuple[int, str | None]
"""A column's index in the reader, and a level of that column (None for missing)."""


class CategoricalReader(FusedReader[CategoricalInput]):
    """Reads categorical inputs that differ only in their column and levels."""

    def __init__(self, inputs: Sequence[CategoricalInput]) -> None:
        super().__init__(inputs)
        self._lookup_tables: dict[int, tuple[Indices, int]] = {}

    def read(self, batch: Batch, collector: RowErrorCollector) -> Indices:
        """Return cell indices of shape (columns, rows). A value without evidence has `cell_count`."""
        if not collector.account and (small_integers := self._read_small_integers(batch)):
            codes, max_code, span = small_integers
            lookup_table, identity_length = self._get_lookup_table(span)
            if max_code < identity_length:
                return codes
            codes = lookup_table.take(codes + np.arange(0, len(lookup_table), span)[:, None])
            if codes.min() >= 0:
                return codes
        codes = np.empty((len(self.inputs), len(batch)), np.int32)
        for input, out in zip(self.inputs, codes, strict=True):
            cell_codes, cells = factorize_cached(batch, input.columns[0], collector)
            indices = collector.parse_distinct_cells(input.parse_cell, cells, cell_codes, input.columns[0])
            no_cell = input.cell_count
            lookup_table = np.array([no_cell if index is None else index for index in indices], np.int32)
            lookup_table.take(cell_codes, out=out, mode="clip")
            if collector.account:
                _record_inexact_cells(input, cell_codes, cells, indices, collector.account)
        return codes

    def read_with_vocabulary(
        self, batch: Batch, collector: RowErrorCollector
    ) -> tuple[Indices, tuple[ColumnLevel, ...]]:
        """Return codes of shape (columns, rows), and the levels that they index. Some may be in no row."""
        input = self.inputs[0]
        if not input.missing_values and (small_integers := self._read_small_integers(batch)):
            codes, max_code, span = small_integers
            if max_code < span - 1 or not (collector.account or input.on_missing == "error"):
                offsets = np.arange(0, len(codes) * span, span)[:, None]
                codes, levels = codes + offsets, _list_integer_levels(len(codes), span)
                collector.observe_levels(self.columns, codes, levels)
                return codes, levels
        codes = np.empty((len(self.inputs), len(batch)), np.intp)
        vocabulary: dict[ColumnLevel, int] = {}
        for index, (input, out) in enumerate(zip(self.inputs, codes, strict=True)):
            cell_codes, cells = factorize_cached(batch, input.columns[0], collector)
            cell_levels = collector.parse_distinct_cells(
                input.parse_level, cells, cell_codes, input.columns[0]
            )
            level_codes = [vocabulary.setdefault((index, level), len(vocabulary)) for level in cell_levels]
            np.array(level_codes, np.intp).take(cell_codes, out=out)
            if collector.account and (index, None) in vocabulary:
                collector.record_missing(input.feature, out == vocabulary[index, None])
        levels = tuple(vocabulary)
        collector.observe_levels(self.columns, codes, levels)
        return codes, levels

    def _read_small_integers(self, batch: Batch) -> tuple[Indices, int, int] | None:
        """Read an array of integers from 0 to 254 in one pass, or return None for any other data.

        Returns:
            The integers as (columns, rows), their maximum, and `span`, a power of two above it. NaN is
            encoded as `span - 1`, which no value equals.
        """
        x = batch.get_matrix(self.columns)
        if x is None or x.dtype.kind == "b" or not len(batch):
            return None
        x = x.toarray() if batch.is_sparse else x
        is_missing = None
        if x.dtype.kind == "f":
            max_code = x.max()
            if max_code != max_code:
                is_missing = np.isnan(x)
                x = zero_masked_values(x.astype(float, copy=False), is_missing)
                max_code = x.max()
            if not 0 <= max_code < 255 or ((codes := x.astype(np.uint8)) != x).any():
                return None
        elif (max_code := x.view(x.dtype.str.replace("i", "u")).max()) < (255 if x.itemsize > 1 else 128):
            codes = x.astype(np.uint8)
        else:
            return None
        span = max(8, 1 << (int(max_code) + 1).bit_length())
        if is_missing is not None:
            codes, max_code = codes + is_missing * np.uint8(span - 1), span - 1
        return np.ascontiguousarray(codes.T), int(max_code), span

    def _get_lookup_table(self, span: int) -> tuple[Indices, int]:
        """Return the flattened (columns, span) table of level indices, with -1 for an invalid value.

        The second result is the length of the prefix on which every column's mapping is the identity.
        """
        if span not in self._lookup_tables:
            distinct_inputs = {input.levels: input for input in self.inputs}
            rows = {levels: _list_integer_codes(input, span) for levels, input in distinct_inputs.items()}
            table = np.array([rows[input.levels] for input in self.inputs], np.int32)
            is_identity = (table == np.arange(span)).all(axis=0)
            self._lookup_tables[span] = table.ravel(), int(np.append(is_identity, False).argmin())
        return self._lookup_tables[span]


def _list_integer_codes(input: CategoricalInput, span: int) -> list[int]:
    """Return the code of each integer below `span - 1`, then of a missing value. -1 means invalid."""
    codes = []
    for cell in [*map(str, range(span - 1)), None]:
        try:
            codes.append(input.cell_count if (index := input.parse_cell(cell)) is None else index)
        except InvalidCellError:
            codes.append(-1)
    return codes


def _record_inexact_cells(
    input: CategoricalInput,
    codes: Indices,
    cells: Sequence[object],
    level_indices: list[int | None],
    account: Account,
) -> None:
    """Count the missing and unseen cells, and record those that match a level only after normalisation."""
    inexact_codes = [
        code
        for code, index in enumerate(level_indices)
        if index in (None, input.missing_index) or input.levels[index] != cells[code]
    ]
    counts = np.bincount(codes if inexact_codes else codes[:0], minlength=len(cells))
    for code in inexact_codes:
        try:
            level = input.parse_level(cells[code])
        except InvalidCellError:
            continue
        if not counts[code]:
            continue
        if level is None:
            account.missing[input.feature] += int(counts[code])
        elif (index := level_indices[code]) is None:
            account.record_unseen(input.feature, int(counts[code]), [level])
        elif input.levels[index] != level:
            account.record_normalized_match(input.feature, level, input.levels[index])


@lru_cache(maxsize=8)
def _list_integer_levels(column_count: int, span: int) -> tuple[ColumnLevel, ...]:
    levels = [*map(str, range(span - 1)), None]
    return tuple((index, level) for index in range(column_count) for level in levels)

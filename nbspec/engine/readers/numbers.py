"""Readers for numeric and binned inputs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import repeat

import numpy as np

from nbspec.common.types import Floats, Indices, Mask
from nbspec.data.batch import Batch
from nbspec.data.cells import BOOLEANS, InvalidCellError
from nbspec.data.columns import factorize_column, is_text, parse_numbers, select_rows
from nbspec.data.dates import DateFormat
from nbspec.data.number_format import NumberFormat
from nbspec.engine.domains import ValueSet
from nbspec.engine.inputs import BinnedInput, NumericInput, build_missing_cell_error
from nbspec.engine.parsers import CellFormat
from nbspec.engine.readers.reader import FusedReader
from nbspec.engine.row_errors import RowError, RowErrorCollector
from nbspec.engine.values import InputMatrix, Matrix, NumericArray, zero_masked_values

Coordinates = tuple[Indices, ...]
"""The row indices and column indices of some cells."""


class NumericReader(FusedReader[NumericInput]):
    """Reads numeric inputs that share a domain, transforms and missing-value settings."""

    def __init__(self, inputs: Sequence[NumericInput]) -> None:
        super().__init__(inputs)
        self.input = input = inputs[0]
        self._value_columns = tuple(item.columns[0] for item in inputs) if input.is_derived else self.columns
        self._formatted_markers: dict[CellFormat, list[float]] = {
            cell_format: _parse_markers(input.missing_values, cell_format)
            for cell_format in input.parser_steps.cell_formats
            if cell_format
        }
        self._transformed_fill_value = input.apply_transforms(input.fill_value)
        # Counts and flags stay sparse if an implicit 0 is valid, is not missing, and transforms to 0.
        self.keeps_sparse = bool(
            input.output_domain.lower == input.fill_value == self._transformed_fill_value == 0
            and 0 not in input.missing_numbers
            and not input.is_derived
        )

    def read(self, batch: Batch, collector: RowErrorCollector) -> InputMatrix:
        """Return the transformed values, of shape (rows, columns)."""
        x = None if self.input.is_derived else batch.get_matrix(self.columns)
        markers = self.input.missing_numbers
        if x is None:
            x, markers = self._parse_columns(batch, collector), ()
        elif type(x) is not np.ndarray:
            if self.keeps_sparse:
                return self._read_sparse(x, collector)
            x = x.toarray()
        x, is_missing = self._validate_and_transform(x, markers, collector, np.nonzero)
        if is_missing is not None and collector.account:
            self._record_missing_counts(np.count_nonzero(is_missing, axis=0), collector)
        return InputMatrix(x, is_missing)

    def _read_sparse(self, x: Matrix, collector: RowErrorCollector) -> InputMatrix:
        is_additive = not self.input.transforms and not isinstance(self.input.domain, ValueSet)
        if not is_additive and not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()

        def find_coordinates(mask: Mask) -> Coordinates:
            return np.searchsorted(x.indptr, np.flatnonzero(mask), "right") - 1, x.indices[mask]

        def replace_data(data: Floats) -> Matrix:
            return x if data is x.data else type(x)((data, x.indices, x.indptr), x.shape)

        data, is_missing = self._validate_and_transform(
            x.data, self.input.missing_numbers, collector, find_coordinates
        )
        if is_missing is None:
            return InputMatrix(replace_data(data))
        if collector.account:
            self._record_missing_counts(np.bincount(x.indices[is_missing], minlength=x.shape[1]), collector)
        return InputMatrix(replace_data(data), replace_data(is_missing.astype(float)))

    def _validate_and_transform(
        self,
        x: NumericArray,
        markers: Sequence[float],
        collector: RowErrorCollector,
        find_coordinates: Callable[[Mask], Coordinates],
    ) -> tuple[Floats, Mask | None]:
        """Return the transformed values, with 0 where missing, and the missing mask if any is missing."""
        input, domain = self.input, self.input.domain
        if not x.size or (not markers and domain.contains_all(x)):
            collector.observe_numbers(self._value_columns, x, None)
            return input.apply_transforms(x).astype(float, copy=False), None
        is_missing = _find_missing(x, markers)
        x = x.astype(float, copy=False)
        x = (
            np.where(is_missing, input.fill_value, x)
            if input.fill_value
            else zero_masked_values(x, is_missing)
        )
        if not domain.contains_all(x):
            is_invalid = ~domain.test_membership(x)
            self._record_errors(
                find_coordinates(is_invalid), map(input.build_domain_error, x[is_invalid]), collector
            )
            x[is_invalid] = input.fill_value
        collector.observe_numbers(self._value_columns, x, is_missing)
        x = input.apply_transforms(x).astype(float, copy=False)
        if not is_missing.any():
            return x, None
        if input.on_missing == "error":
            self._record_errors(find_coordinates(is_missing), repeat(build_missing_cell_error()), collector)
        return zero_masked_values(x, is_missing) if self._transformed_fill_value else x, is_missing

    def _record_errors(
        self, coordinates: Coordinates, errors: Iterable[InvalidCellError], collector: RowErrorCollector
    ) -> None:
        for row, column, error in zip(*coordinates, errors, strict=False):
            collector.row_errors.setdefault(
                int(row), RowError(error.message, self._value_columns[column], error.hint)
            )
            if not collector.collect_all_errors:
                break

    def _record_missing_counts(self, counts: Indices, collector: RowErrorCollector) -> None:
        assert collector.account
        for index in np.flatnonzero(counts).tolist():
            collector.account.missing[self.features[index]] += int(counts[index])

    def _parse_columns(self, batch: Batch, collector: RowErrorCollector) -> Floats:
        """Return the untransformed numbers, of shape (rows, values), with NaN where missing."""
        cell_formats, combine = self.input.parser_steps
        x = np.empty((len(self._value_columns), len(batch)))
        for index, out in enumerate(x):
            names = self.columns[index * len(cell_formats) : (index + 1) * len(cell_formats)]
            numbers = [
                self._parse_column(batch, name, item, collector)
                for name, item in zip(names, cell_formats, strict=True)
            ]
            out[:] = combine(*numbers) if combine else numbers[0]
            if numbers[1:] and self.input.on_missing == "error":  # name the `since` column if it is the cause
                error = build_missing_cell_error()
                collector.record_errors(
                    np.flatnonzero(np.isnan(numbers[1])), error.message, names[1], error.hint
                )
        return x.T

    def _parse_column(
        self, batch: Batch, name: str, cell_format: CellFormat, collector: RowErrorCollector
    ) -> NumericArray:
        """Return one column's numbers, with NaN where missing. The result may be a shared array."""
        input, column, decimal_mark = self.input, batch.get_column(name), batch.decimal_mark
        x, unparsed_rows = None, None
        # A text column of flags has few distinct cells, so all of them are parsed individually.
        if not (input.is_boolean and is_text(column)) and input.missing_values.isdisjoint(BOOLEANS):
            if (key := (name, cell_format)) not in collector.parsed_columns:
                parse = parse_numbers if cell_format is None else cell_format.parse_column
                collector.parsed_columns[key] = parse(column, decimal_mark)
            x, unparsed_rows = collector.parsed_columns[key]
            has_comma = decimal_mark == "," and cell_format is None
            if markers := input.missing_numbers + (input.decimal_comma_missing_numbers if has_comma else ()):
                x = np.where(_find_missing(x, markers), np.nan, x)
            if formatted_markers := self._formatted_markers.get(cell_format):
                rows = np.flatnonzero(np.isin(x, formatted_markers))
                unparsed_rows = rows if unparsed_rows is None else np.union1d(rows, unparsed_rows)
            if unparsed_rows is None or not len(unparsed_rows):
                return x
        codes, cells = factorize_column(
            column if unparsed_rows is None else select_rows(column, unparsed_rows)
        )
        numbers = collector.parse_distinct_cells(
            lambda cell: input.parse_number(cell, decimal_mark, cell_format),
            cells,
            codes,
            name,
            unparsed_rows,
        )
        parsed = np.array([input.fill_value if number is None else number for number in numbers]).take(codes)
        if x is None:
            return parsed
        x = x.astype(float)
        x[unparsed_rows] = parsed
        return x


def _parse_markers(markers: Iterable[str], cell_format: NumberFormat | DateFormat) -> list[float]:
    """Return the values of the markers that `cell_format` accepts. Cells with them may be missing."""
    values = []
    for marker in markers:
        with suppress(InvalidCellError):
            values.append(cell_format.parse_cell(marker))
    return values


class BinnedReader(FusedReader[BinnedInput]):
    """Reads binned inputs that differ only in their column and edges."""

    def __init__(self, inputs: Sequence[BinnedInput]) -> None:
        super().__init__(inputs)
        self.edges = [np.array(input.edges, float) for input in inputs]
        self._numeric_reader = NumericReader(inputs)

    def read(self, batch: Batch, collector: RowErrorCollector) -> Indices:
        """Return cell indices of shape (inputs, rows). A missing value has the index after the last bin."""
        values = self._numeric_reader.read(batch, collector).to_dense()
        codes = np.empty((len(self.edges), len(batch)), np.int32)
        for index, (edges, x) in enumerate(zip(self.edges, np.ascontiguousarray(values.x.T), strict=True)):
            if len(edges) < 160 and len(x) > 256:  # binary search mispredicts a branch at every step
                codes[index] = np.add.reduce((x >= edges[:, None]).view(np.uint8), dtype=np.uint8)
            else:
                codes[index] = edges.searchsorted(x, "right")
        if values.missing is not None:
            for index in values.missing.any(axis=0).nonzero()[0].tolist():
                np.putmask(codes[index], values.missing[:, index], len(self.edges[index]) + 1)
        return codes


def _find_missing(x: NumericArray, markers: Sequence[float]) -> Mask:
    """Markers are compared in the dtype of `x`, because -999.9 differs between float32 and float64."""
    is_missing = np.isnan(x)
    for marker in markers:
        is_missing |= x == marker
    return is_missing

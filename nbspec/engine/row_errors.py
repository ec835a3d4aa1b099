"""Collects the invalid rows of one batch and, optionally, its missing and unseen value counts."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Indices, Mask
from nbspec.data.batch import Batch
from nbspec.data.cells import InvalidCellError
from nbspec.engine.values import NumericArray
from nbspec.errors import DataError

Parsed = TypeVar("Parsed")


class RowError(NamedTuple):
    """Why a row is invalid. With `column`, that cell's value prefixes `message`."""

    message: str
    column: str | None = None
    hint: str | None = None


class RowErrorCollector:
    """Records the first error of each invalid row of `batch`.

    Attributes:
        account: Receives missing and unseen value counts, if not None.
        collect_all_errors: Record every invalid row. If False, record only enough to report the first.
        row_errors: The error of each invalid row, by index in the batch.
        parsed_columns: A cache for readers, so that a column that several features read is parsed once.
    """

    __slots__ = ("account", "batch", "collect_all_errors", "parsed_columns", "row_errors")

    def __init__(
        self, batch: Batch, account: Account | None = None, collect_all_errors: bool = False
    ) -> None:
        self.batch, self.account, self.collect_all_errors = batch, account, collect_all_errors
        self.row_errors: dict[int, RowError] = {}
        self.parsed_columns: dict[Hashable, Any] = {}

    def record_errors(
        self, rows: Indices, message: str, column: str | None = None, hint: str | None = None
    ) -> None:
        """Mark `rows`, in ascending order, as invalid. The other parameters are those of `RowError`."""
        for row in (rows if self.collect_all_errors else rows[:1]).tolist():
            self.row_errors.setdefault(row, RowError(message, column, hint))

    def parse_distinct_cells(
        self,
        parse: Callable[[object], Parsed],
        cells: Sequence[object],
        codes: Indices,
        column: str,
        rows: Indices | None = None,
    ) -> list[Parsed | None]:
        """Return `parse(cell)` for each distinct cell. An invalid cell gives None, and its rows are recorded.

        Args:
            parse: Raises InvalidCellError for an invalid cell.
            cells: The distinct cells of `column`.
            codes: Each row's index in `cells`.
            column: The column's name.
            rows: The row index of each code, if `codes` covers only some rows.
        """
        results: list[Parsed | None] = []
        errors = {}
        for cell in cells:
            try:
                results.append(parse(cell))
            except InvalidCellError as error:
                errors[len(results)] = RowError(error.message, column, error.hint)
                results.append(None)
        if errors:
            invalid_indices = np.flatnonzero(np.isin(codes, list(errors)))
            for index in (invalid_indices if self.collect_all_errors else invalid_indices[:1]).tolist():
                row = index if rows is None else int(rows[index])
                self.row_errors.setdefault(row, errors[int(codes[index])])
        return results

    def observe_numbers(self, columns: tuple[str, ...], x: NumericArray, is_missing: Mask | None) -> None:
        """Receive parsed numbers of shape (rows, columns), before transforms. A subclass may use them."""

    def observe_levels(
        self, columns: tuple[str, ...], codes: Indices, levels: Sequence[tuple[int, str | None]]
    ) -> None:
        """Receive `codes`, of shape (columns, rows), that index `levels`. A subclass may use them."""

    def record_missing(self, feature: str, is_missing: Mask) -> None:
        if self.account and (count := int(np.count_nonzero(is_missing))):
            self.account.missing[feature] += count

    def build_errors(self) -> dict[int, DataError]:
        """Return the error of each recorded row, in row order."""
        return {row: self.batch.build_error(row, *error) for row, error in sorted(self.row_errors.items())}

    def raise_first_error(self) -> None:
        """Raise DataError for the first invalid row, if there is one."""
        if self.row_errors:
            row = min(self.row_errors)
            raise self.batch.build_error(row, *self.row_errors[row])

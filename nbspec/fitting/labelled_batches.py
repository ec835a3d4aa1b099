"""Reading data in batches, with each row's label and weight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.common.types import Class, Floats, Indices, Mask
from nbspec.data.batch import Batch, ColumnIndex, LazyBatch, ReadRequest
from nbspec.data.columns import as_column, factorize_column
from nbspec.data.memory import is_positional
from nbspec.data.sources import DataSource, as_files, iter_batches
from nbspec.definition.declaration import Declaration
from nbspec.engine.domains import Interval
from nbspec.engine.inputs import Input, NumericInput
from nbspec.engine.plan import BLOCK_CELLS
from nbspec.engine.readers import build_read_request
from nbspec.engine.readers.numbers import NumericReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import DataError, ErrorCode, SpecError
from nbspec.fitting.labels import Label, LabelParser, encode_labels, infer_classes, validate_discrete_labels

_WEIGHT_DOMAIN = Interval(0.0, True, "is negative, but a weight must be >= 0")


@dataclass(frozen=True)
class LabelledBatch:
    """The rows of a batch that have a label and a weight above 0.

    Attributes:
        batch: The rows.
        labels: The distinct labels.
        codes: Each row's index in `labels`, of shape (rows,).
        weights: Each row's weight, of shape (rows,), or None if all are 1.
    """

    batch: Batch
    labels: tuple[Label, ...]
    codes: Indices
    weights: Floats | None

    def encode_labels(self, classes: Sequence[Class]) -> Indices:
        """Return each row's index in `classes`, of shape (rows,)."""
        return encode_labels(self.labels, self.codes, classes)

    def select_rows(self, rows: Indices) -> "LabelledBatch":
        """Return the given rows, with all of `labels`."""
        weights = None if self.weights is None else self.weights[rows]
        return LabelledBatch(self.batch.select_rows(rows), self.labels, self.codes[rows], weights)

    def delete_rows(self, rows: Sequence[int]) -> "LabelledBatch":
        """Return the other rows, with only the labels that they have."""
        remainder = self.select_rows(np.delete(np.arange(len(self.codes)), rows))
        indices, codes = np.unique(remainder.codes, return_inverse=True)
        return replace(remainder, labels=tuple(self.labels[index] for index in indices), codes=codes)


class LabelReader:
    """Reads each row's label and weight, from columns of the data or from separate arrays.

    Attributes:
        target: The name of the label column in a batch.
        weight_column: The name of the weight column in a batch, if it has one.
    """

    def __init__(self, declaration: Declaration, classes: tuple[Class, ...] | None = None) -> None:
        """`classes` overrides the declared classes, for data that is compared with an existing model."""
        self.declaration = declaration
        self._parser = LabelParser(declaration, classes)
        self.target = declaration.target or self._find_unused_name("y")
        self.weight_column = declaration.sample_weight or self._find_unused_name("sample_weight")
        self._weight_input = NumericInput(
            feature=self.weight_column, columns=(self.weight_column,), domain=_WEIGHT_DOMAIN
        )

    def iter_lazy_batches(
        self,
        data: DataSource,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        inputs: Sequence[Input],
        account: Account,
        sparse_width: int = 0,
        skip_malformed_rows: bool = False,
    ) -> Iterator[LazyBatch]:
        """Yield batches with the columns of `inputs`, the labels and any weights.

        Args:
            data: The rows, as for `Spec.fit`.
            y: The labels, of shape (rows,), or None to read the target column.
            sample_weight: The weights, of shape (rows,), or None to read the weight column, if declared.
            inputs: The inputs that the caller will read.
            account: Receives notes on how files were interpreted.
            sparse_width: The number of columns of a sparse matrix that the caller converts to dense.
            skip_malformed_rows: As in `ReadRequest`.
        """
        declaration = self.declaration
        if y is None and not declaration.target:
            hint = "add `target: COLUMN` to the spec (or, in Python, pass y)"
            raise SpecError("a fit needs labels", code=ErrorCode.MISSING_TARGET, hint=hint)
        arguments = [("y", self.target, y), ("sample_weight", self.weight_column, sample_weight)]
        extra_columns = {
            name: as_column(values, argument) for argument, name, values in arguments if values is not None
        }
        label_columns = [
            name
            for name in (declaration.target, declaration.sample_weight)
            if name and name not in extra_columns
        ]
        columns = [*chain.from_iterable(input.columns for input in inputs), *label_columns]
        if as_files(data):
            weight_inputs = [self._weight_input] if declaration.sample_weight else []
            request = build_read_request([*inputs, *weight_inputs], columns, declaration.input_settings)
            request = replace(
                request, levels=request.levels | {self.target}, skip_malformed_rows=skip_malformed_rows
            )
        elif label_columns and is_positional(data):
            raise DataError(
                "an array has no column names",
                code=ErrorCode.MISSING_COLUMN,
                hint=f"pass this column as `{'y' if y is None else 'sample_weight'}`",
                column=label_columns[0],
            )
        else:
            request = ReadRequest(tuple(columns))

        def get_batch_size(batch: Batch) -> int:
            width = (sparse_width if batch.is_sparse else len(columns)) + 1
            size = max(batch.compute_block_size(width, 2 * BLOCK_CELLS), min(256, 2**22 // width))
            # Separate columns are copied to a matrix, which several passes then read from the cache.
            return size if batch.array is not None else min(size, max(24576, 2 * BLOCK_CELLS // width))

        layouts = [ColumnIndex(declaration.columns)]
        return iter_batches(
            data,
            request,
            account,
            layouts=layouts,
            extra_columns=extra_columns,
            get_batch_size=get_batch_size,
        )

    def read_labels(
        self, batch: Batch, account: Account, skipped_errors: list[DataError] | None = None
    ) -> LabelledBatch:
        """Return the rows that have a label and a weight above 0, and count all rows in `account`.

        Raises DataError for an invalid label or weight, unless the row is left out for the other one.
        With `skipped_errors`, such rows are left out, and their errors are appended to it.
        """
        account.rows += len(batch)
        is_weighted = self.weight_column in batch.columns and (
            self.declaration.sample_weight is not None or batch.file is None
        )
        errors = RowErrorCollector(batch, collect_all_errors=is_weighted or skipped_errors is not None)
        codes, cells = factorize_column(batch.get_column(self.target))
        parse_cell = partial(self._parser.parse_cell, has_native_types=batch.has_native_types)
        cell_labels = errors.parse_distinct_cells(parse_cell, cells, codes, self.target)
        is_kept = None
        if None in cell_labels:
            is_kept = np.array([label is not None for label in cell_labels], bool).take(codes)
        weights = self._read_weights(errors, is_kept) if is_weighted else None
        if skipped_errors is None:
            errors.raise_first_error()
        elif invalid_rows := list(errors.row_errors):
            skipped_errors += errors.build_errors().values()
            is_kept = np.ones(len(batch), bool) if is_kept is None else is_kept
            is_kept[invalid_rows] = False
        if is_kept is not None:
            account.unlabelled_row_count += (
                len(batch) - int(np.count_nonzero(is_kept)) - len(errors.row_errors)
            )
        if weights is not None:
            is_kept = weights > 0 if is_kept is None else is_kept & (weights > 0)
        if is_kept is not None and not is_kept.all():
            rows = np.flatnonzero(is_kept)
            batch, codes = batch.select_rows(rows), codes[rows]
            weights = None if weights is None else weights[rows]
        label_indices: dict[Label, int] = {}
        cell_counts = np.bincount(codes, minlength=len(cell_labels)).tolist()
        lookup = [
            label_indices.setdefault(label, len(label_indices)) if count and label else 0
            for label, count in zip(cell_labels, cell_counts, strict=True)
        ]
        self.validate_labels(tuple(label_indices))
        return LabelledBatch(batch, tuple(label_indices), np.array(lookup, np.intp).take(codes), weights)

    def resolve_classes(self, labels: tuple[Label, ...]) -> tuple[Class, ...]:
        """Return the classes of a fit whose rows have these distinct labels."""
        self.validate_labels(labels)
        return self._parser.classes or tuple(sorted(set(infer_classes(labels))))

    def validate_labels(self, labels: tuple[Label, ...]) -> None:
        """Raise DataError if the classes are not fixed, and `labels` look continuous or are too many."""
        if not self._parser.classes:
            validate_discrete_labels(labels, self.target)

    def _find_unused_name(self, name: str) -> str:
        declaration = self.declaration
        is_used = name in (declaration.target, declaration.sample_weight) or name in declaration.columns
        return self._find_unused_name(name + "_") if is_used else name

    def _read_weights(self, errors: RowErrorCollector, has_label: Mask | None) -> Floats:
        """Return the weights. Add their errors to `errors`, and drop label errors of rows with weight 0."""
        batch = errors.batch
        columns_only = Batch(batch.row_indices, batch.columns, decimal_mark=batch.decimal_mark)
        weight_errors = RowErrorCollector(columns_only, collect_all_errors=True)
        values = NumericReader([self._weight_input]).read(columns_only, weight_errors)
        if values.missing is not None:
            missing_rows = np.flatnonzero(values.missing)
            weight_errors.record_errors(
                missing_rows, "is missing", self.weight_column, "every row needs a weight"
            )
        weights = values.x[:, 0]
        errors.row_errors = {
            row: error
            for row, error in errors.row_errors.items()
            if weights[row] or row in weight_errors.row_errors
        } | {
            row: error
            for row, error in weight_errors.row_errors.items()
            if has_label is None or has_label[row]
        }
        return weights

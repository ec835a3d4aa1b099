"""Read a data source that has no spec yet: all its columns, and then some of them again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.data.batch import Batch, LazyBatch, ReadRequest, match_columns
from nbspec.data.cells import is_number
from nbspec.data.columns import as_column
from nbspec.data.memory import InMemoryData, read_all_columns, with_columns
from nbspec.data.sources import Files, iter_batches
from nbspec.errors import DataError, ErrorCode

NO_HEADER_HINT = "if the file has no header, set the input setting `column_names` (--column-names A,B,...)"
_MAX_BATCH_CELLS = 1 << 21


@dataclass(frozen=True)
class LabelledSource:
    """Files that can be read repeatedly, or rows in memory, with the name of their label column."""

    data: Files | Batch
    label_column: str

    @classmethod
    def from_memory(cls, data: InMemoryData, y: ArrayLike | None, target: str | None) -> "LabelledSource":
        """`y`, if given, becomes the column `target`, or a column with an unused name."""
        batch = read_all_columns(data)
        if target is None:
            target = "y"
            while match_columns([target], list(batch.columns))[target]:
                target += "_"
        return cls(batch if y is None else with_columns(batch, {target: as_column(y, "y")}), target)

    def iter_all_columns(self, account: Account) -> Iterator[LazyBatch]:
        """Return at least one batch per file. The header is the first line that names the label column."""
        request = ReadRequest(all_columns=True, header_hint=self.label_column)
        if isinstance(self.data, Batch):
            request = replace(request, max_rows=max(2000, _MAX_BATCH_CELLS // max(8, len(self.data.columns))))
        batches = iter_batches(self.data, request, account)
        try:
            first = next(batches)()
        except DataError as error:
            self._require_label_column()
            if error.code is ErrorCode.DUPLICATE_COLUMN:
                self._reject_data_row_as_header(error.file, error.line or 0)
            raise
        if first.columns and not match_columns([self.label_column], list(first.columns))[self.label_column]:
            self._require_label_column()
        if is_number(self.label_column) and first.delimiter and first.get_line_number and len(first):
            self._reject_data_row_as_header(first.file, first.get_line_number(0) - 1)
        return chain([lambda: first], batches)

    def _reject_data_row_as_header(self, file: str | None, header_line: int) -> None:
        """Below the first line, a numeric column name such as 14 was matched in a data row."""
        settings = self.data.settings or {} if isinstance(self.data, Files) else {}
        if is_number(self.label_column) and header_line > 1 + settings.get("skip_rows", 0):
            code, column = ErrorCode.HEADER_NOT_FOUND, self.label_column
            raise DataError("not in the header", code=code, hint=NO_HEADER_HINT, file=file, column=column)

    def _require_label_column(self) -> None:
        """Raise the reader's error for data without the label column, which is the most specific."""
        try:
            next(self.iter_columns([]))()
        except DataError as error:
            if error.code is ErrorCode.HEADER_NOT_FOUND:  # the reader's hint refers to a spec
                error.hint = f"{NO_HEADER_HINT}; for another separator, `delimiter` (--delimiter)"
            raise

    def iter_columns(self, names: Sequence[str]) -> Iterator[LazyBatch]:
        """Yield the columns `names`, without progress reports or notes."""
        data = replace(self.data, on_progress=None) if isinstance(self.data, Files) else self.data
        return iter_batches(data, ReadRequest((*names, self.label_column)))

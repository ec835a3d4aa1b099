"""Profile a data set in one pass: statistics of all rows, and a bounded sample."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from nbspec.common.account import Account
from nbspec.data.batch import Batch, LazyBatch, build_missing_columns_error, match_columns
from nbspec.data.cells import InvalidCellError
from nbspec.data.columns import is_text, select_rows
from nbspec.data.sources import map_batches
from nbspec.definition.declaration import Declaration
from nbspec.draft.column_profile import ColumnProfile, ParsedColumn
from nbspec.draft.sampling import (
    RowSample,
    compute_row_keys,
    expand_copies,
    hash_parsed_cells,
    hash_text_cells,
    merge_samples,
)
from nbspec.errors import DataError, ErrorCode, quote_value
from nbspec.fitting.labelled_batches import LabelReader
from nbspec.fitting.labels import Label
from nbspec.fitting.row_hashing import hash_strings

MAX_SAMPLE_ROWS = 50_000
_MIN_SAMPLE_ROWS = 2000
_MAX_SAMPLE_CELLS = 1 << 21


@dataclass(frozen=True)
class DatasetProfile:
    """The profile of a data set, or of one batch.

    Attributes:
        file: The name of the first file, or None for in-memory data.
        target: The label column, as the data spells it.
        label_counts: The row count of each label.
        columns: Every column but the target, in order.
        sample: The sampled rows of the columns that have no error.
        dialects: The (delimiter, decimal mark) of each delimited file.
    """

    file: str | None
    target: str
    label_counts: Counter[Label]
    columns: dict[str, ColumnProfile]
    sample: RowSample
    dialects: set[tuple[str | None, str]]


def profile_dataset(batches: Iterator[LazyBatch], target: str, account: Account) -> DatasetProfile:
    """Return the profile of `batches`, which hold all columns, including `target`."""
    first, following = next(batches)(), list(islice(batches, 1))
    profiler = _DatasetProfiler(first, target, is_only_batch=not following)
    samples: list[RowSample] = []
    label_counts: Counter[Label] = Counter()
    dialects = set()
    with map_batches(profiler.profile_batch, chain([lambda: first], following, batches), account) as profiles:
        for profile in profiles:
            label_counts += profile.label_counts
            profiler.label_reader.validate_labels(tuple(label_counts))
            profiler.merge_columns(profile, allow_new_columns=profile.file == first.file)
            dialects |= profile.dialects
            samples.append(profile.sample)
            size = profiler.compute_sample_size(len(label_counts))
            if len(samples) > 64 or sum(len(sample.keys) for sample in samples) > 3 * size:
                samples = [profiler.merge_samples(samples, size)]
    sample = profiler.merge_samples(samples, size)
    sample = expand_copies(sample, np.array([profiler.max_keys[label] for label in sample.labels]), size)
    return DatasetProfile(first.file, profiler.target, label_counts, profiler.columns, sample, dialects)


class _DatasetProfiler:
    """Worker threads read `columns` and `max_keys`; a stale read costs time but changes no result."""

    def __init__(self, first: Batch, target: str, is_only_batch: bool) -> None:
        names = list(first.columns)
        if not names:
            raise DataError(
                "the data is empty, so no spec can be drafted", code=ErrorCode.NO_ROWS, file=first.file
            )
        if not (positions := match_columns([target], names)[target]):
            raise build_missing_columns_error([target], names, first.file)
        self.target = names[positions[0]]
        self.label_reader = LabelReader(Declaration.from_settings({"nbspec": 2, "target": self.target}))
        self.columns = {name: ColumnProfile() for name in names if name.strip() and name != self.target}
        self.is_only_batch = is_only_batch
        self.max_keys: dict[Label, float] = {}

    def compute_sample_size(self, class_count: int) -> int:
        row_width = max(1, len(self.columns), class_count)
        return max(_MIN_SAMPLE_ROWS, min(MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // row_width))

    def profile_batch(self, batch: Batch, account: Account) -> DatasetProfile:
        batch = self._normalize_column_names(batch)
        label_batch = replace(batch, columns={self.target: batch.columns[self.target]})
        labelled = self.label_reader.read_labels(label_batch, account)
        if len(labelled.batch) < len(batch):
            batch = batch.select_rows(np.searchsorted(batch.row_indices, labelled.batch.row_indices))
        needs_hashes = not self.is_only_batch or len(batch) > self.compute_sample_size(len(labelled.labels))
        profiles, parsed, hashes = {}, {}, {}
        for name, column in batch.columns.items():
            previous = self.columns.get(name, ColumnProfile())
            if previous.error or name == self.target or not name.strip():
                continue
            if previous.strings is None and is_text(column):  # any text is a level: only the sample is parsed
                profiles[name], hashes[name] = previous, hash_text_cells(column, batch.decimal_mark)
                continue
            try:
                parsed[name] = ParsedColumn.from_column(column, batch.decimal_mark)
            except InvalidCellError as error:
                profiles[name] = ColumnProfile(error=f"a cell {error.message}")
                continue
            profiles[name] = ColumnProfile.from_column(column, parsed[name])
            if needs_hashes:
                hashes[name] = hash_parsed_cells(parsed[name])
        keys = np.arange(len(batch)) / max(1, len(batch))
        if needs_hashes:
            keys = compute_row_keys(
                hash_strings(label.text for label in labelled.labels)[labelled.codes], hashes
            )
        max_keys = np.array([self.max_keys.get(label, 1) for label in labelled.labels])
        rows = np.flatnonzero(keys <= max_keys[labelled.codes])
        columns = {
            name: parsed[name].select_rows(None if len(rows) == len(batch) else rows)
            if name in parsed
            else ParsedColumn.from_column(select_rows(batch.columns[name], rows), batch.decimal_mark)
            for name, profile in profiles.items()
            if not profile.error
        }
        label_counts = Counter(dict(zip(labelled.labels, np.bincount(labelled.codes).tolist(), strict=True)))
        sample = RowSample(
            labelled.labels, labelled.codes[rows], keys[rows], np.ones(len(rows), np.intp), columns
        )
        dialects = set() if batch.has_native_types else {(batch.delimiter, batch.decimal_mark)}
        return DatasetProfile(batch.file, self.target, label_counts, profiles, sample, dialects)

    def merge_columns(self, profile: DatasetProfile, allow_new_columns: bool) -> None:
        """Add a batch's column profiles. In JSON Lines, a later batch of the first file may add a key."""
        absent = ColumnProfile(error=f"not in {quote_value(profile.file)}")
        merged = {name: column + profile.columns.get(name, absent) for name, column in self.columns.items()}
        self.columns = (merged | profile.columns) | merged if allow_new_columns else merged

    def merge_samples(self, samples: list[RowSample], size: int) -> RowSample:
        names = [name for name, profile in self.columns.items() if not profile.error]
        sample, max_keys = merge_samples(samples, names, size)
        limits = zip(sample.labels, max_keys.tolist(), strict=True)
        self.max_keys = {label: min(limit, self.max_keys.get(label, 1)) for label, limit in limits}
        return sample

    def _normalize_column_names(self, batch: Batch) -> Batch:
        """Return `batch` with the first file's spelling of each column, matched as in a fit."""
        header, names = list(batch.columns), [self.target, *self.columns]
        if not header:  # JSON Lines with no rows
            return replace(batch, columns=dict.fromkeys(names, np.empty(0)))
        matches = match_columns(names, header)
        if not matches[self.target]:
            raise build_missing_columns_error([self.target], header, batch.file)
        columns = {name: batch.columns[header[x[0]]] for name, x in matches.items() if len(x) == 1}
        matched_names = {header[position] for positions in matches.values() for position in positions}
        new_columns = {name: batch.columns[name] for name in header if name not in matched_names}
        return replace(batch, columns=columns | new_columns)

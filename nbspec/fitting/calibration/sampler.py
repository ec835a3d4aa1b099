"""Stratified bottom-k sampling of labelled rows, independent of row order, batching and merge order.

Each class keeps its k distinct rows of lowest hash, each with the total weight of its duplicates. A row
among the k lowest of all rows is among the k lowest of any subset, so none of its weight is lost.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from nbspec.common.formatting import format_count
from nbspec.common.types import Floats, Indices, Mask
from nbspec.data.batch import Batch
from nbspec.data.cells import to_level
from nbspec.definition.declaration import Declaration
from nbspec.errors import DataError
from nbspec.families import FAMILIES
from nbspec.fitting.calibration.batch_copying import concatenate_batches, copy_rows, get_layout_key
from nbspec.fitting.labelled_batches import LabelledBatch
from nbspec.fitting.labels import Label
from nbspec.fitting.row_hashing import Hashes, RowHasher

MAX_ROWS = 1 << 16
MAX_TERMS = 1 << 27
"""The limit on rows × classes × features, for the smallest useful sample."""

_TARGET_CELLS = 1 << 23  # of the sample's rows and of its terms, unless that leaves under _MIN_ROWS
_MIN_ROWS = 512
_MIN_ROWS_PER_CLASS = 2
_CELLS_PER_TEXT = 256
_MAX_CHUNKS = 64
_MAX_HASH = 2**64 - 1


@dataclass(frozen=True)
class SampleChunk:
    """Sampled rows. Each array has shape (rows,), and `codes` are indices in `labels`.

    `weights` and `multiplicities` are the total weight and the number of the data rows that equal a row.
    """

    batch: Batch
    labels: tuple[Label, ...]
    codes: Indices
    weights: Floats
    multiplicities: Floats
    row_hashes: Hashes


@dataclass(frozen=True)
class Sample:
    """`hash_thresholds` holds the lowest excluded hash of each stratum that exceeded its capacity."""

    chunks: tuple[SampleChunk, ...] = ()
    hash_thresholds: Mapping[str | None, int] = field(default_factory=dict)

    @property
    def weights(self) -> Floats:
        return np.concatenate([chunk.weights for chunk in self.chunks])

    @property
    def multiplicities(self) -> Floats:
        return np.concatenate([chunk.multiplicities for chunk in self.chunks])

    @property
    def row_hashes(self) -> Hashes:
        return np.concatenate([chunk.row_hashes for chunk in self.chunks])

    def get_thresholds(self, labels: Sequence[Label]) -> Hashes:
        """Return each label's hash threshold, of shape (labels,)."""
        thresholds = [self.hash_thresholds.get(_get_stratum(label), _MAX_HASH) for label in labels]
        return np.array(thresholds, np.uint64)

    def compute_inclusion_probabilities(self, labels: Sequence[Label]) -> Floats:
        """Return the probability that a row with each label is sampled, of shape (labels,)."""
        return np.array([threshold / _MAX_HASH for threshold in self.get_thresholds(labels).tolist()])


def compute_class_capacity(class_count: int, feature_count: int, column_count: int) -> int:
    """Return the maximum number of distinct sampled rows per class, or 0 if they would exceed MAX_TERMS."""
    cells_per_row = max(1, column_count, class_count * feature_count)
    row_count = max(_MIN_ROWS, min(MAX_ROWS, _TARGET_CELLS // cells_per_row))
    capacity = max(_MIN_ROWS_PER_CLASS, row_count // class_count)
    return capacity if capacity * class_count**2 * feature_count <= MAX_TERMS else 0


class Sampler:
    """Draws and merges samples for one declaration. Picklable and thread-safe."""

    def __init__(self, declaration: Declaration) -> None:
        self.inputs = [FAMILIES[feature.type].build_input(feature) for feature in declaration.features]
        self._hasher = RowHasher(self.inputs)
        self._columns = declaration.columns
        text_count = sum(bool(feature.tokens) for feature in declaration.features)
        self._cells_per_row = len(self._columns) + _CELLS_PER_TEXT * text_count

    def sample_batch(
        self, labelled: LabelledBatch, running_sample: Sample | None = None, row_hashes: Hashes | None = None
    ) -> Sample:
        """Return one batch's sample, without the rows that merging into `running_sample` would drop."""
        batch, labels = labelled.batch, labelled.labels
        row_hashes = self._hasher.hash_rows(batch) if row_hashes is None else row_hashes
        thresholds = (running_sample or Sample()).get_thresholds(labels)
        rows = np.flatnonzero(row_hashes <= thresholds[labelled.codes])
        ones = np.ones(len(rows))
        weights = ones if labelled.weights is None else labelled.weights[rows]
        columns = {name: batch.columns[name] for name in self._columns if name in batch.columns}
        batch = copy_rows(replace(batch, columns=columns), rows)
        return Sample((SampleChunk(batch, labels, labelled.codes[rows], weights, ones, row_hashes[rows]),))

    def merge_samples(self, left: Sample, right: Sample) -> Sample:
        """Return the sample of the rows of both. It is compacted only at twice its capacity."""
        thresholds = dict(left.hash_thresholds)
        for stratum, threshold in right.hash_thresholds.items():
            thresholds[stratum] = min(threshold, thresholds.get(stratum, _MAX_HASH))
        merged = Sample(left.chunks + right.chunks, thresholds)
        row_count = sum(len(chunk.row_hashes) for chunk in merged.chunks)
        class_count = max(len(chunk.labels) for chunk in merged.chunks)
        if len(merged.chunks) > _MAX_CHUNKS or row_count > 2 * class_count * self._get_capacity(class_count):
            return self.compact_sample(merged)
        return merged

    def compact_sample(self, sample: Sample) -> Sample:
        """Return the sample deduplicated, cut to capacity, and with the same labels in every chunk."""
        chunks = sample.chunks
        labels = tuple(dict.fromkeys(chain.from_iterable(chunk.labels for chunk in chunks)))
        label_indices = {label: index for index, label in enumerate(labels)}
        stratum_names = list(dict.fromkeys(map(_get_stratum, labels)))
        stratum_indices = {name: index for index, name in enumerate(stratum_names)}
        codes = np.concatenate(
            [np.array([label_indices[label] for label in c.labels], np.int16)[c.codes] for c in chunks]
        )
        hashes = sample.row_hashes
        strata = np.array([stratum_indices[_get_stratum(label)] for label in labels], np.int16)[codes]
        order = np.argsort(hashes) if len(stratum_names) == len(labels) else np.lexsort((codes, hashes))
        order = order[np.argsort(strata[order], kind="stable")]
        codes, hashes, strata = codes[order], hashes[order], strata[order]

        is_distinct = mark_run_starts(hashes) | mark_run_starts(strata)
        ranks = np.cumsum(is_distinct)
        ranks -= ranks[np.searchsorted(strata, strata)]
        thresholds = dict(sample.hash_thresholds)
        for index in np.flatnonzero(is_distinct & (ranks == self._get_capacity(len(stratum_names)))).tolist():
            stratum = stratum_names[strata[index]]
            thresholds[stratum] = min(int(hashes[index]), thresholds.get(stratum, _MAX_HASH))

        starts = np.flatnonzero(is_distinct | mark_run_starts(codes))
        sums = np.add.reduceat(
            np.array([sample.weights[order], sample.multiplicities[order]]), starts, axis=1
        )
        is_kept = hashes[starts] < Sample((), thresholds).get_thresholds(labels)[codes[starts]]
        kept, (weights, multiplicities) = starts[is_kept], sums[:, is_kept]
        codes, hashes = codes[kept].astype(np.intp), hashes[kept]
        compacted = tuple(
            SampleChunk(
                batch, labels, codes[indices], weights[indices], multiplicities[indices], hashes[indices]
            )
            for batch, indices in _gather_rows(chunks, order[kept])
        )
        return Sample(compacted, thresholds)

    def _get_capacity(self, class_count: int) -> int:
        """Return the maximum sampled rows per class. Raise DataError if they would exceed MAX_TERMS."""
        if capacity := compute_class_capacity(class_count, len(self.inputs), self._cells_per_row):
            return capacity
        size = f"{format_count(class_count, 'class')} and {format_count(len(self.inputs), 'feature')}"
        raise DataError(
            f"{size} are too many to calibrate (over {MAX_TERMS:,} terms); "
            "group features under `columns`, or set `calibrate: false`"
        )


def _get_stratum(label: Label) -> str | None:
    """Labels that may be one class, such as 7 and 7.0, share a stratum."""
    return to_level(label.text)


def _gather_rows(chunks: Sequence[SampleChunk], rows: Indices) -> Iterator[tuple[Batch, Indices]]:
    """Copy `rows` of the concatenated chunks. Yield a batch per layout, with its indices in `rows`."""
    by_layout: dict[Hashable, list[tuple[Batch, Indices]]] = {}
    start = 0
    for chunk in chunks:
        stop = start + len(chunk.row_hashes)
        indices = np.flatnonzero((rows >= start) & (rows < stop))
        batch = copy_rows(chunk.batch, rows[indices] - start)
        by_layout.setdefault(get_layout_key(chunk.batch), []).append((batch, indices))
        start = stop
    for group in by_layout.values():
        yield concatenate_batches([batch for batch, _ in group]), np.concatenate([i for _, i in group])


def mark_run_starts(values: NDArray[np.integer]) -> Mask:
    """Return whether each value differs from the previous one."""
    return np.r_[True, values[1:] != values[:-1]]

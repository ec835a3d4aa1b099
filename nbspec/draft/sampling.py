"""A bounded sample of rows that does not depend on their order or on batch boundaries.

It uses bottom-k sampling: the distinct rows with the lowest hashes are kept, each with its number of copies.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.data.cells import WHITESPACE
from nbspec.data.columns import Column, parse_numbers
from nbspec.draft.column_profile import ParsedColumn
from nbspec.fitting.labels import Label
from nbspec.fitting.row_hashing import Hashes, hash_strings, mix_splitmix64

_MIN_ROWS_PER_CLASS = 200  # kept in addition to the uniform sample, so that rare classes are represented
_MAX_UNSCALED_COPIES = 8


@dataclass(frozen=True)
class RowSample:
    """Labelled rows. Each array has shape (rows,).

    Attributes:
        label_indices: Each row's index into `labels`.
        keys: Each row's hash, scaled to [0, 1). Equal keys are taken to be equal rows.
        copy_counts: How many rows of the data each row stands for.
    """

    labels: tuple[Label, ...]
    label_indices: Indices
    keys: Floats
    copy_counts: Indices
    columns: dict[str, ParsedColumn]

    def get_column(self, name: str) -> ParsedColumn:
        """Return the column `name`, which is all missing if it first appeared after these rows."""
        return self.columns.get(name) or ParsedColumn.from_column(np.full(len(self.keys), np.nan), ".")


def compute_row_keys(label_hashes: Hashes, cell_hashes: Mapping[str, Hashes]) -> Floats:
    """Return each row's key. A missing cell, whose hash is 0, adds nothing."""
    for salt, hashes in zip(hash_strings(cell_hashes), cell_hashes.values(), strict=True):
        label_hashes = label_hashes + mix_splitmix64(hashes * salt)
    return _to_unit_interval(mix_splitmix64(label_hashes))


def hash_parsed_cells(cells: ParsedColumn) -> Hashes:
    return (
        _hash_numbers(cells.numbers)
        + np.append(hash_strings(cells.strings), np.uint64(0))[cells.string_codes]
    )


def hash_text_cells(column: Column, decimal_mark: str) -> Hashes:
    """Return `hash_parsed_cells` of an Arrow text column, without the cost of parsing each string."""
    from nbspec.data.arrow import combine_chunks

    encoded = combine_chunks(column).cast("large_string").fill_null("").dictionary_encode()
    numbers, string_indices = parse_numbers(encoded.dictionary, decimal_mark)
    hashes = _hash_numbers(numbers)
    if string_indices is not None:
        strings = [cell.strip(WHITESPACE) for cell in encoded.dictionary.take(string_indices).to_pylist()]
        hashes[string_indices] = hash_strings(strings) * np.array(list(map(bool, strings)))
    return hashes[encoded.indices.to_numpy()]


def merge_samples(samples: list[RowSample], names: Iterable[str], size: int) -> tuple[RowSample, Floats]:
    """Return the distinct rows with the lowest keys, overall and in each class, and each class's key limit.

    Args:
        samples: The samples to merge.
        names: The columns to keep.
        size: The number of rows to keep, besides the minimum of each class.
    """
    labels = tuple(sorted({label for sample in samples for label in sample.labels}, key=repr))
    index_by_label = {label: index for index, label in enumerate(labels)}
    label_indices = np.concatenate(
        [np.array([index_by_label[x] for x in s.labels], np.intp)[s.label_indices] for s in samples]
    )
    all_keys = np.concatenate([sample.keys for sample in samples])
    keys, rows, key_indices = np.unique(all_keys, return_index=True, return_inverse=True)
    copy_counts = np.bincount(key_indices, np.concatenate([sample.copy_counts for sample in samples]))
    max_keys, key_labels = np.ones(len(labels)), label_indices[rows]
    if len(keys) > size:
        order = np.argsort(key_labels, kind="stable")
        ranks_in_class = np.arange(len(order)) - np.searchsorted(key_labels[order], key_labels[order])
        last_rows = order[ranks_in_class == _get_class_minimum(size, len(labels))]
        max_keys[key_labels[last_rows]] = np.maximum(keys[last_rows], keys[size])
    is_kept, row_copy_counts = np.zeros(len(all_keys), bool), np.zeros(len(all_keys), np.intp)
    is_kept[rows], row_copy_counts[rows] = keys <= max_keys[key_labels], copy_counts
    masks = np.split(is_kept, np.cumsum([len(sample.keys) for sample in samples[:-1]]))
    selections = [
        (sample, None if mask.all() else np.flatnonzero(mask))
        for sample, mask in zip(samples, masks, strict=True)
    ]
    columns = {
        name: ParsedColumn.from_chunks(
            [sample.get_column(name).select_rows(rows) for sample, rows in selections]
        )
        for name in names
    }
    return RowSample(
        labels, label_indices[is_kept], all_keys[is_kept], row_copy_counts[is_kept], columns
    ), max_keys


def expand_copies(sample: RowSample, max_keys: Floats, size: int) -> RowSample:
    """Return a sample of about `size` rows, in which each copy of a row is a row."""
    if (sample.copy_counts == 1).all():
        return sample
    # A very frequent row would have been sampled copy by copy, at its class's rate.
    scaled_counts = sample.copy_counts * max_keys[sample.label_indices]
    counts = np.maximum(np.minimum(sample.copy_counts, _MAX_UNSCALED_COPIES), scaled_counts)
    class_rates = _get_class_minimum(size, len(sample.labels)) / np.bincount(
        sample.label_indices, counts
    ).clip(1)
    rates = np.clip(class_rates, min(1, size / counts.sum()), 1)[sample.label_indices]
    offsets = _to_unit_interval(mix_splitmix64(sample.keys.view(np.uint64).copy()))  # for stochastic rounding
    rows = np.repeat(np.arange(len(counts)), (counts * rates + offsets * 0.999).astype(np.intp))
    columns = {name: cells.select_rows(rows) for name, cells in sample.columns.items()}
    return RowSample(
        sample.labels, sample.label_indices[rows], sample.keys[rows], np.ones(len(rows), np.intp), columns
    )


def _get_class_minimum(size: int, class_count: int) -> int:
    return max(1, min(_MIN_ROWS_PER_CLASS, size // class_count))


def _hash_numbers(numbers: Floats) -> Hashes:
    bits = (numbers + 0.0).view(np.uint64)
    return (~(bits ^ (bits >> np.uint64(32)))) * ~np.isnan(numbers)


def _to_unit_interval(hashes: Hashes) -> Floats:
    return (hashes >> np.uint64(11)) / 2.0**53

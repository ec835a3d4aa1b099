"""Tests on sketches: whether batches share more rows than chance explains, and whether rows are absent."""

import math
from collections.abc import Sequence

import numpy as np

from nbspec.definition.ledger import Ledger, LedgerEntry, Sketch

_SIGNIFICANCE_LEVEL = 1e-4
_ESTIMATE_SIGNIFICANCE_LEVEL = 0.05
_MIN_CONTAINED_KEYS = 4
MIN_CONCLUSIVE_KEYS = 8

SketchedRows = tuple[Sketch, float]
"""A sketch, and the total weight of the rows that it samples."""


def list_sketched_rows(ledger: Ledger, entries: Sequence[LedgerEntry] | None = None) -> list[SketchedRows]:
    """Return the ledger's older rows and its added `entries` (by default all), without removed rows."""
    entries = ledger.batches if entries is None else entries
    pairs = [(ledger.older_sketch, ledger.older_rows), *((entry.sketch, entry.rows) for entry in entries)]
    removed = ledger.removed_sketches
    return [(sketch.exclude_keys(removed), rows) for sketch, rows in pairs if sketch and rows > 0]


def estimate_shared_rows(first: Sequence[SketchedRows], second: Sequence[SketchedRows]) -> float:
    """Return the approximate weight of the rows in both lists of batches, or 0 if chance explains them."""
    has_repeats = any(sketch.is_repeated.any() for sketch, _ in (*first, *second))
    min_p_value, shared_rows = 1.0, 0.0
    for sketch, rows in first:
        for other_sketch, other_rows in second:
            shared_count = len(np.intersect1d(sketch.keys, other_sketch.keys, assume_unique=True))
            if not shared_count:
                continue
            key_count = int(np.searchsorted(sketch.keys, other_sketch.threshold))
            other_key_count = int(np.searchsorted(other_sketch.keys, sketch.threshold))
            p_value = _compute_p_value(sketch, other_sketch, rows / other_rows)
            # Tiny batches cannot reach significance, but one inside another is no chance if no row repeats.
            if not has_repeats and shared_count == min(key_count, other_key_count) >= _MIN_CONTAINED_KEYS:
                p_value = 0.0
            min_p_value = min(min_p_value, p_value)
            if p_value < _ESTIMATE_SIGNIFICANCE_LEVEL:
                sample_rows, sample_size = min((rows, key_count), (other_rows, other_key_count))
                shared_rows += sample_rows * shared_count / sample_size
    if min_p_value * len(first) * len(second) >= _SIGNIFICANCE_LEVEL or not shared_rows:  # Bonferroni
        return 0.0
    return max(1, round(min(shared_rows, sum(rows for _, rows in first), sum(rows for _, rows in second))))


def count_absent_keys(ledger: Ledger, sketch: Sketch) -> int:
    """Return how many of the rows in `sketch` the ledger provably does not hold that often."""
    if not ledger.is_fully_sketched:
        return 0
    is_covered = sketch.keys < min((added.threshold for added in ledger.added_sketches), default=0)
    keys, counts = sketch.keys[is_covered], -1.0 - sketch.is_repeated[is_covered]
    for added in ledger.added_sketches:
        counts += np.isin(keys, added.keys)
        counts[np.isin(keys, added.keys[added.is_repeated])] = np.inf
    for removed in ledger.removed_sketches:
        counts -= np.isin(keys, removed.keys)
    return int(np.count_nonzero(counts < 0))


def is_contained(subset: Sketch, superset: Sketch) -> bool:
    """Return whether the sketches have comparable keys, and all those of `subset` are in `superset`."""
    keys = subset.keys[subset.keys < superset.threshold]
    return bool(len(keys)) and bool(np.isin(keys, superset.keys).all())


def is_disjoint(first: Sketch, second: Sketch) -> bool:
    """Return whether the sketches share no key, among enough comparable keys to conclude that."""
    if np.isin(first.keys, second.keys).any():
        return False
    for sketch, other in (first, second), (second, first):
        key_count = np.searchsorted(sketch.keys, other.threshold)
        if sketch.is_complete and key_count == len(sketch.keys):
            return True
    threshold = min(first.threshold, second.threshold)
    return all(np.searchsorted(sketch.keys, threshold) >= MIN_CONCLUSIVE_KEYS for sketch in (first, second))


def _compute_p_value(first: Sketch, second: Sketch, size_ratio: float) -> float:
    """Return the p-value of an exact binomial test that both batches are independent draws of one source.

    Under that hypothesis, a row that occurs twice in all falls within one batch or across the two with
    odds that depend only on their sizes and sampling rates. So duplicates within the batches measure how
    many shared rows chance explains, however few distinct rows the data has.
    """
    across_count = len(np.intersect1d(first.single_keys, second.single_keys, assume_unique=True))
    within_count = sum(
        len(np.setdiff1d(sketch.keys[sketch.is_repeated], other.keys, assume_unique=True))
        for sketch, other in ((first, second), (second, first))
    )
    across_rate = 2 * min(first.sampling_rate, second.sampling_rate)
    within_rate = first.sampling_rate * size_ratio + second.sampling_rate / size_ratio
    probability, total = across_rate / (across_rate + within_rate), across_count + within_count
    if not 0 < probability < 1:
        return 1.0
    return 1 - sum(  # the lower tail has at most one term per key of a sketch
        math.exp(
            math.log(math.comb(total, count))
            + count * math.log(probability)
            + (total - count) * math.log1p(-probability)
        )
        for count in range(across_count)
    )

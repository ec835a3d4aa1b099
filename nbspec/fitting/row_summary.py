"""Summaries of labelled rows for the ledger, independent of row order, batching and merge order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbspec.common.types import Indices, Mask
from nbspec.data.cells import to_level
from nbspec.definition.ledger import DIGEST_MODULUS, Sketch, add_digests
from nbspec.fitting.labelled_batches import LabelledBatch
from nbspec.fitting.row_hashing import Hashes, get_number_bits, hash_strings, mix_splitmix64

SAMPLE_SIZE = 2048

_MAX_REPEAT_WEIGHT = 1000
_WEIGHT_SALT = np.uint64(0xD1B54A32D192ED03)
_MIN_RECURRENCE_PROBABILITY = 1e-9


@dataclass(frozen=True, eq=False)
class RowSummary:
    """The digest of some rows, and the up to SAMPLE_SIZE of them whose hashes are lowest.

    Attributes:
        digest: The sum of all row hashes.
        hashes: The hashes below `limit`, with duplicates, of shape (sampled rows,).
        is_repeated: Whether each of those rows has a weight that stands for several rows.
        limit: The lowest hash that was left out, or None.
    """

    digest: int
    hashes: Hashes
    is_repeated: Mask
    limit: int | None

    @classmethod
    def from_batch(cls, labelled: LabelledBatch, cell_sums: Hashes) -> "RowSummary":
        """Summarise a batch, given the sum of each row's feature hashes, of shape (rows,).

        A small integer weight counts as that many rows. Any other weight is hashed with its row.
        """
        label_hashes = hash_strings(to_level(label.text) or "" for label in labelled.labels)
        hashes = label_hashes.take(labelled.codes, mode="wrap")
        hashes += cell_sums
        repeats = None
        if (weights := labelled.weights) is not None:
            is_count = (weights <= _MAX_REPEAT_WEIGHT) & (weights == np.floor(weights))
            hashes += get_number_bits(np.where(is_count, 0.0, weights)) * _WEIGHT_SALT
            repeats = np.where(is_count, weights, 1).astype(np.uint64)
        mix_splitmix64(hashes)
        digest = int((hashes if repeats is None else hashes * repeats).sum()) % DIGEST_MODULUS
        rows, limit = _select_lowest(hashes, None)
        return cls(
            digest, hashes[rows], np.zeros(len(rows), bool) if repeats is None else repeats[rows] > 1, limit
        )

    def merge_summary(self, other: "RowSummary") -> "RowSummary":
        """Return the summary of the rows of both."""
        hashes = np.concatenate([self.hashes, other.hashes])
        limits = [limit for limit in (self.limit, other.limit) if limit is not None]
        rows, limit = _select_lowest(hashes, min(limits, default=None))
        is_repeated = np.concatenate([self.is_repeated, other.is_repeated])[rows]
        return RowSummary(add_digests([self.digest, other.digest]), hashes[rows], is_repeated, limit)

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.from_hashes(self.hashes, self.is_repeated, self.limit)

    @property
    def can_recur(self) -> bool:
        """Whether as many independent draws from these rows could plausibly give exactly these rows."""
        if self.limit is not None:
            return False
        counts, total = np.unique(self.hashes, return_counts=True)[1].tolist(), len(self.hashes)
        log_probability = math.lgamma(total + 1)  # of the multinomial distribution
        log_probability += sum(count * math.log(count / total) - math.lgamma(count + 1) for count in counts)
        return log_probability > math.log(_MIN_RECURRENCE_PROBABILITY)


def _select_lowest(hashes: Hashes, limit: int | None) -> tuple[Indices, int | None]:
    """Return the indices of up to SAMPLE_SIZE lowest hashes under `limit`, and the new limit."""
    rows = None
    if limit is not None:
        rows = np.flatnonzero(hashes < np.uint64(limit))
    elif len(hashes) > 2 * SAMPLE_SIZE:  # hashes are uniform, so a guess spares partitioning all of them
        rows = np.flatnonzero(hashes < np.uint64(2**64 * SAMPLE_SIZE * 5 // (4 * len(hashes))))
        rows = rows if len(rows) > SAMPLE_SIZE else None
    if rows is None:
        rows = np.arange(len(hashes))
    if len(rows) <= SAMPLE_SIZE:
        return rows, limit
    candidates = hashes[rows]
    new_limit = np.partition(candidates, SAMPLE_SIZE)[SAMPLE_SIZE]
    return rows[candidates < new_limit], int(new_limit)

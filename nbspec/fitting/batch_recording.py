"""Checking each batch of a fit, an update or a removal against the ledger, and recording it there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbspec.common.account import Account
from nbspec.common.formatting import format_count
from nbspec.definition.ledger import DIGEST_MODULUS, Ledger, LedgerEntry, Sketch, add_digests
from nbspec.errors import DataError, ErrorCode
from nbspec.fitting import overlap
from nbspec.fitting.row_summary import RowSummary

MIN_LISTED_ROWS = 25
"""An in-memory batch with fewer rows can recur by chance even if they are all distinct."""

_OPTION = "--allow-repeats (in Python, allow_repeats=True)"


@dataclass(frozen=True, eq=False)
class SourceRows:
    """The rows of one file, or of in-memory data.

    Attributes:
        file: The file's name in messages, or None for in-memory data.
        row_count: The number of labelled rows.
        weight: Their total weight.
        summary: None if the rows were not hashed, as for an array.
        hash_statistics: Returns the digest of their statistics.
        summarize_rows: Reads the rows again to compute the summary.
    """

    file: str | None
    row_count: int
    weight: float
    summary: RowSummary | None
    hash_statistics: Callable[[], int]
    summarize_rows: Callable[[], RowSummary | None]

    @cached_property
    def entry(self) -> LedgerEntry:
        if self.summary:
            return LedgerEntry(self.weight, self.summary.digest, self.summary.sketch)
        return LedgerEntry(self.weight, self.hash_statistics())

    @property
    def is_small(self) -> bool:
        return self.file is None and self.row_count < MIN_LISTED_ROWS

    @property
    def can_recur(self) -> bool:
        """Whether in-memory rows may equal an earlier batch by chance."""
        summary = None if self.file else self.summary or self.summarize_rows()
        return summary is not None and summary.can_recur

    def find_digests(self, ledger: Ledger) -> tuple[int, ...]:
        """Return the digests of the ledger's batches that are exactly these rows, if there are any."""
        if (digests := ledger.find_digests(self.entry.digest)) or not self.summary:
            return digests
        has_unhashed_batches = ledger.older_digests or not all(entry.sketch for entry in ledger.batches)
        return (
            (digest,) if has_unhashed_batches and (digest := self.hash_statistics()) in ledger.digests else ()
        )


class AdditionRecorder:
    """Decides which batches to add. Call `record_rows` for each, then `validate_batches`.

    Attributes:
        ledger: The ledger with the accepted batches.
        has_skipped_batches: Whether a batch was left out because the ledger holds it.
    """

    def __init__(self, ledger: Ledger, allow_repeats: bool, account: Account) -> None:
        self._initial_ledger = self.ledger = ledger
        self.has_skipped_batches = False
        self._allow_repeats, self._account = allow_repeats, account
        self._overlap_error: DataError | None = None

    def record_rows(self, rows: SourceRows) -> bool:
        """Return whether to add `rows` to the statistics."""
        ledger, entry = self.ledger, replace(rows.entry, age=self.ledger.age)
        removal = entry.negate_entry()
        if ledger.digests.count(removal.digest) > ledger.digests.count(entry.digest) and not ledger.age:
            if rows.is_small:
                self.ledger = ledger.delete_digests([removal.digest], removal.rows)
            else:  # both entries stay, so that a repeat of this update is recognised
                self.ledger = ledger.append_entry(entry)
            return True
        if entry.digest in ledger.removed_digests:
            ledger = replace(
                ledger, removed_digests=tuple(d for d in ledger.removed_digests if d != entry.digest)
            )
        if rows.is_small:
            self.ledger = ledger.add_unlisted(entry)
            return True
        if not self._allow_repeats:
            if not (is_held := bool(rows.find_digests(ledger))):
                self._check_overlap(rows)
            if is_held and not rows.can_recur:
                self._report_skipped(rows)
                return False
        self.ledger = ledger.append_entry(entry)
        return True

    def validate_batches(self, accepted_rows: SourceRows) -> bool:
        """Return False if the fit holds the accepted files as one batch. Raise DataError for an overlap."""
        added_count = len(self.ledger.digests) - len(self._initial_ledger.digests)
        if added_count > 1 and not self._allow_repeats and accepted_rows.find_digests(self._initial_ledger):
            self._report_skipped(accepted_rows)
            return False
        if self._overlap_error:
            raise self._overlap_error
        return True

    def _check_overlap(self, rows: SourceRows) -> None:
        if not rows.summary or self._overlap_error:
            return
        batches = overlap.list_sketched_rows(self.ledger)
        if shared_rows := overlap.estimate_shared_rows(batches, [(rows.summary.sketch, rows.weight)]):
            holder = "an earlier file" if self._initial_ledger.is_empty else "the fit"
            self._overlap_error = DataError(
                f"about {shared_rows:,} of these {format_count(rows.weight, 'row')} are already in {holder}, "
                "and would count twice",
                code=ErrorCode.OVERLAPPING_ROWS,
                hint=f"give each row once or, if the repeats are new observations, use {_OPTION}",
                file=rows.file,
            )

    def _report_skipped(self, rows: SourceRows) -> None:
        subject = f"these {format_count(rows.weight, 'row')}"
        exception = ""
        if rows.summary and (removed := _count_removed_keys(self.ledger, rows.summary.sketch)):
            if 2 * removed > len(rows.summary.sketch.limit_keys(_get_removal_threshold(self.ledger)).keys):
                raise DataError(
                    f"{subject} were added before, and most were then removed in other batches",
                    code=ErrorCode.OVERLAPPING_ROWS,
                    hint="add the removed rows in the batches in which they were removed",
                    file=rows.file,
                )
            exception = " (except those removed since)"
        prefix = f"{rows.file}: " if rows.file else ""
        self._account.notes.append(
            f"{prefix}skipped, as the fit already holds {subject}{exception}; "
            f"to count them again, use {_OPTION}"
        )
        self.has_skipped_batches = True


class RemovalRecorder:
    """Records removed batches, and rejects those that the ledger shows not to be in the fit.

    Attributes:
        ledger: The ledger without the removed rows.
        age: The age at which those rows were added, or None before the first batch.
    """

    def __init__(self, ledger: Ledger, allow_repeats: bool) -> None:
        self.ledger, self._allow_repeats = ledger, allow_repeats
        self.age: float | None = None

    def record_rows(self, rows: SourceRows) -> bool:
        """Return True, or raise DataError."""
        ledger, entry = self.ledger, rows.entry
        earlier_removals = [batch for batch in ledger.net_batches if batch.rows < 0]
        if digests := rows.find_digests(ledger):
            if rows.summary and _count_removed_keys(ledger, rows.summary.sketch):
                self._reject_repeat(rows, "some of these rows were already removed")
            self._delete_batches(rows, digests)
        elif earlier_removals and (
            digests := ledger.find_digests(
                (entry.digest - add_digests(e.digest for e in earlier_removals)) % DIGEST_MODULUS
            )
        ):  # the last part of a batch
            self._delete_batches(rows, (*digests, *(batch.digest for batch in earlier_removals)))
        else:
            self._remove_subset(rows)
        return True

    def _delete_batches(self, rows: SourceRows, digests: tuple[int, ...]) -> None:
        ages = {entry.age for entry in self.ledger.batches if entry.digest in digests}
        is_recent = set(digests) <= {entry.digest for entry in self.ledger.batches}
        self._set_age(rows, ages if is_recent else set())
        self.ledger = self.ledger.delete_digests(
            digests, rows.weight, [rows.summary.sketch] if rows.summary else []
        )
        if not (rows.summary and overlap.count_absent_keys(self.ledger, rows.summary.sketch)):
            self.ledger = self.ledger.remember_removals([rows.entry.digest])

    def _remove_subset(self, rows: SourceRows) -> None:
        ledger, removal = self.ledger, rows.entry.negate_entry()
        if rows.summary and overlap.count_absent_keys(ledger, rows.summary.sketch):
            self._reject_repeat(rows, "the fit does not hold some of these rows")
        can_recur = rows.is_small and (
            ledger.unlisted or any(s.is_repeated.any() for s in ledger.added_sketches)
        )
        if not can_recur and (
            removal.digest in ledger.digests or rows.entry.digest in ledger.removed_digests
        ):
            self._reject_repeat(rows, "these rows were already removed")
        has_all_ages = not (ledger.older_digests or ledger.unlisted)
        age = self._set_age(rows, {entry.age for entry in ledger.batches} if has_all_ages else set())
        if rows.is_small and ledger.unlisted:
            self.ledger = ledger.add_unlisted(removal)
        else:
            self.ledger = ledger.append_entry(replace(removal, age=age))

    def _set_age(self, rows: SourceRows, candidates: set[float]) -> float:
        candidates = candidates if self.ledger.age else {0.0}
        if len(candidates) != 1:
            message = "the fit has decayed, and its ledger does not show what weight these rows have left"
            hint = "remove a recent batch whole, or fit again without them"
            raise DataError(message, code=ErrorCode.ROWS_NOT_HELD, hint=hint, file=rows.file)
        (age,) = candidates
        if self.age not in (None, age):
            message = "these rows have decayed by another factor than those of an earlier file"
            raise DataError(message, hint="remove one file at a time", file=rows.file)
        self.age = age
        return age

    def _reject_repeat(self, rows: SourceRows, message: str) -> None:
        if not self._allow_repeats:
            hint = f"give each row as it was fitted or, to skip this check, use {_OPTION}"
            raise DataError(message, code=ErrorCode.ROWS_NOT_HELD, hint=hint, file=rows.file)


def _count_removed_keys(ledger: Ledger, sketch: Sketch) -> int:
    """Return how many rows that occur once in `sketch` are in a removal, and in no second batch."""
    if not ledger.removed_sketches:
        return 0
    keys = np.intersect1d(sketch.single_keys, np.concatenate([s.keys for s in ledger.removed_sketches]))
    batch_counts = sum(
        (np.isin(keys, added.keys) for added in ledger.added_sketches), np.zeros(len(keys), int)
    )
    return int(np.count_nonzero(batch_counts <= 1))


def _get_removal_threshold(ledger: Ledger) -> int:
    return max(sketch.threshold for sketch in ledger.removed_sketches)

"""Two-way and three-way merges of ledgers, which decide how the statistics of two fits combine."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from nbspec.common.formatting import format_count
from nbspec.definition.ledger import DIGEST_MODULUS, Ledger, LedgerEntry, Sketch
from nbspec.errors import ErrorCode, SpecError
from nbspec.fitting import overlap
from nbspec.fitting.arithmetic import REFIT_HINT


@dataclass(frozen=True, eq=False)
class LedgerChange:
    """One side of a merge, as a change from the base.

    Attributes:
        name: The side's name in messages.
        ledger: The side's ledger.
        base: The base's ledger; empty in a two-way merge.
        is_legacy: Whether the side or the base was saved without a ledger.
        validate_extension: Raises SpecError if the side's statistics cannot be the base's plus more rows.
    """

    name: str
    ledger: Ledger
    base: Ledger
    is_legacy: bool
    validate_extension: Callable[[], object]

    @cached_property
    def added(self) -> Counter[int]:
        return Counter(self.ledger.digests) - Counter(self.base.digests)

    @cached_property
    def dropped(self) -> Counter[int]:
        return Counter(self.base.digests) - Counter(self.ledger.digests)

    @cached_property
    def unlisted(self) -> LedgerEntry:
        """The change of the unlisted rows. Its digest is 0 if there is none."""
        before, after = (ledger.unlisted or LedgerEntry(0, 0) for ledger in (self.base, self.ledger))
        return LedgerEntry(after.rows - before.rows, (after.digest - before.digest) % DIGEST_MODULUS)

    @property
    def net_digest(self) -> int:
        return (self.ledger.total_digest - self.base.total_digest) % DIGEST_MODULUS

    @property
    def added_entries(self) -> list[LedgerEntry]:
        """The added batches that are still recent."""
        return _select_entries(self.ledger, self.added)

    def is_included_in(self, other: "LedgerChange") -> bool:
        """Return whether `other` made all the changes of this side."""
        if self.ledger.age != self.base.age and not self.base.age <= self.ledger.age <= other.ledger.age:
            return self.ledger.age == other.ledger.age and self.net_digest == other.net_digest
        if self.net_digest in (0, other.net_digest):
            return True
        if self.added <= other.added and self.dropped <= other.dropped:
            return self.unlisted.digest in (0, other.unlisted.digest) and not self._may_be_undone_by(other)
        digests = Counter(other.ledger.find_digests(self.net_digest))  # the same rows, split differently
        return bool(digests) and digests <= other.added

    def _may_be_undone_by(self, other: "LedgerChange") -> bool:
        """Return whether batches that only `other` added may hold rows that both sides dropped."""
        if not self.dropped or not (extra := other.added - self.added):
            return False
        dropped_entries, extra_entries = (
            _select_entries(self.base, self.dropped),
            _select_entries(other.ledger, extra),
        )
        if self.added and not any(entry.sketch for entry in dropped_entries):
            return False  # two refits of a base whose rows were not hashed
        return len(dropped_entries) + len(extra_entries) < self.dropped.total() + extra.total() or not all(
            first.rows > 0
            and first.sketch
            and second.sketch
            and overlap.is_disjoint(first.sketch, second.sketch)
            for first, second in product(dropped_entries, extra_entries)
        )


class SharedBatchesError(SpecError):
    """Both sides made some of the same changes, whose statistics are not stored separately."""


def merge_ledgers(ours: LedgerChange, theirs: LedgerChange) -> Ledger:
    """Return the ledger of both sides' changes, or raise SpecError if their statistics are not determined.

    Neither side is included in the other. The result describes the statistics ours + theirs − base.
    """
    shared_names = f"{ours.name} and {theirs.name}"
    if ours.added & theirs.added or 0 != ours.unlisted.digest == theirs.unlisted.digest:
        raise _build_shared_error(f"{shared_names} both added", ours.added & theirs.added, ours.ledger)
    sides = [express_as_update(side) for side in (ours, theirs)]
    if dropped := sides[0].dropped & sides[1].dropped:
        raise _build_shared_error(f"{shared_names} both removed", dropped, ours.base)
    is_refit = [sides[0] is not ours, sides[1] is not theirs]
    for side, other in (sides, sides[::-1]):
        if side not in (ours, theirs) and (
            other.dropped or any(entry.rows < 0 for entry in other.added_entries)
        ):
            raise _build_conflict(f"{side.name} was fitted from scratch, and {other.name} removed rows")
    _validate_same_ages(ours, theirs)
    _validate_disjoint_additions(sides, is_refit)
    _validate_disjoint_removals(*sides)
    # Keep a refitted side's own entries, by which later updates can recognise its batches.
    return _apply_change(theirs.ledger, sides[0]) if is_refit[1] else _apply_change(ours.ledger, sides[1])


def shift_ages(ledger: Ledger, age: float) -> Ledger:
    """Return `ledger` at `age`, with the same decay of each batch."""
    if age == ledger.age:
        return ledger
    batches = tuple(replace(entry, age=entry.age + age - ledger.age) for entry in ledger.batches)
    return replace(ledger, batches=batches, age=age)


def express_as_update(side: LedgerChange) -> LedgerChange:
    """Return a refit on the base's rows and more, in other batches, as the base plus one batch.

    Any other side is returned unchanged, unless it has none of the base's rows, which is an error.
    """
    ledger, base = side.ledger, side.base
    if not (side.dropped and side.added):
        return side
    sketch = Sketch.from_union(sketches) if (sketches := ledger.added_sketches) else None
    dropped_sketches = [entry.sketch for entry in _select_entries(base, side.dropped) if entry.sketch]
    if base.older_sketch and side.dropped.keys() & set(base.older_digests):
        dropped_sketches.append(base.older_sketch)
    has_dropped_rows = (
        sketch is not None
        and bool(dropped_sketches)
        and overlap.is_contained(
            Sketch.from_union(dropped_sketches).exclude_keys(base.removed_sketches), sketch
        )
    )
    message = f"{side.name} was fitted from scratch on other rows than the base"
    if (has_dropped_rows or side.is_legacy) and ledger.age == base.age == 0:
        try:
            side.validate_extension()
        except SpecError as error:
            message += f" ({error.message})"
        else:
            sketch = sketch and sketch.exclude_keys(base.added_sketches)
            increment = LedgerEntry(ledger.total_rows - base.total_rows, side.net_digest, sketch)
            return replace(side, ledger=base.append_entry(increment))
    if side.dropped.total() == len(base.digests):
        raise _build_conflict(message)
    return side


def _validate_same_ages(ours: LedgerChange, theirs: LedgerChange) -> None:
    base_ages = {entry.digest: entry.age for entry in ours.base.batches}
    for side in ours, theirs:
        for entry in side.ledger.batches:
            if entry.digest not in side.added and base_ages.get(entry.digest, entry.age) != entry.age:
                raise _build_conflict(f"{side.name} holds the base's rows with another decay")


def _validate_disjoint_additions(sides: Sequence[LedgerChange], is_refit: Sequence[bool]) -> None:
    batches = []
    for side in sides:
        ledger = side.ledger
        if not side.added.keys() & set(ledger.older_digests):
            ledger = replace(ledger, older_sketch=None)
        elif ledger.older_sketch and (base_sketches := side.base.added_sketches):
            threshold = min(sketch.threshold for sketch in (*base_sketches, ledger.older_sketch))
            sketch = ledger.older_sketch.exclude_keys(base_sketches).limit_keys(threshold)
            older_rows = ledger.total_rows - side.base.total_rows - sum(e.rows for e in side.added_entries)
            ledger = replace(ledger, older_sketch=sketch, older_rows=older_rows)
        batches.append(overlap.list_sketched_rows(ledger, side.added_entries))
    if shared_rows := overlap.estimate_shared_rows(*batches):
        names = f"{sides[0].name} and {sides[1].name}"
        raise _build_conflict(f"{names} share about {format_count(shared_rows, 'row')} in different batches")
    for side, side_batches, other_batches, has_refit in zip(
        sides, batches, batches[::-1], is_refit, strict=True
    ):
        # The sketch of a refit samples its new rows at the low rate of all its rows.
        for (sketch, _), (other, _) in product(side_batches if has_refit else (), other_batches):
            comparable_count = len(other.limit_keys(sketch.threshold).keys)
            if not sketch.is_complete and comparable_count < overlap.MIN_CONCLUSIVE_KEYS:
                raise _build_conflict(
                    f"{side.name} was fitted from scratch, and may hold the other's new rows"
                )


def _validate_disjoint_removals(first: LedgerChange, second: LedgerChange) -> None:
    """Rows removed from within a batch may be among the rows that the other side removed."""
    for side, other in (first, second), (second, first):
        removed = [entry.sketch for entry in side.added_entries if entry.rows < 0]
        removed += [None] * (len(side.added_entries) < side.added.total())  # an older entry may be a removal
        dropped_entries = _select_entries(other.base, other.dropped)
        other_removed = [entry.sketch for entry in dropped_entries if entry.rows > 0]
        other_removed += [None] * (len(dropped_entries) < other.dropped.total())
        other_removed += [entry.sketch for entry in other.added_entries if entry.rows < 0]
        if not all(a and b and overlap.is_disjoint(a, b) for a, b in product(removed, other_removed)):
            raise _build_conflict(f"{first.name} and {second.name} may have removed some of the same rows")


def _apply_change(ledger: Ledger, change: LedgerChange) -> Ledger:
    total_rows = ledger.total_rows + change.ledger.total_rows - change.base.total_rows
    dropped_sketches = [
        e.sketch for e in _select_entries(change.base, change.dropped) if e.sketch and e.rows > 0
    ]
    ledger = ledger.delete_digests(change.dropped.elements(), 0, dropped_sketches).add_unlisted(
        change.unlisted
    )
    if older_digests := tuple((change.added - Counter(e.digest for e in change.added_entries)).elements()):
        sketches = [sketch for sketch in (ledger.older_sketch, change.ledger.older_sketch) if sketch]
        sketch = Sketch.from_union(sketches, may_share_batches=True).truncate_keys() if sketches else None
        ledger = replace(ledger, older_digests=ledger.older_digests + older_digests, older_sketch=sketch)
    ledger = ledger.remember_removals(change.ledger.removed_digests)
    for entry in change.added_entries:
        ledger = ledger.append_entry(entry)
    older_rows = ledger.older_rows + total_rows - ledger.total_rows if ledger.older_digests else 0.0
    return replace(ledger, older_rows=older_rows, age=max(ledger.age, change.ledger.age, change.base.age))


def _select_entries(ledger: Ledger, digests: Counter[int]) -> list[LedgerEntry]:
    """Return the newest recent entries that have `digests`, oldest first."""
    pending, entries = digests.copy(), []
    for entry in reversed(ledger.batches):
        if pending[entry.digest] > 0:
            pending[entry.digest] -= 1
            entries.append(entry)
    return entries[::-1]


def _build_shared_error(subject: str, digests: Counter[int], ledger: Ledger) -> SharedBatchesError:
    entries = _select_entries(ledger, digests)
    rows = "some of the same rows"
    if entries and len(entries) == digests.total():
        rows = f"the same {format_count(abs(sum(entry.rows for entry in entries)), 'row')}"
    message = f"{subject} {rows}, and each has other changes, so those rows cannot be counted once"
    hint = f"update one of them with the data that it lacks, or {REFIT_HINT}"
    return SharedBatchesError(message, code=ErrorCode.INCOMPATIBLE_FITS, hint=hint)


def _build_conflict(message: str) -> SpecError:
    return SpecError(message, code=ErrorCode.INCOMPATIBLE_FITS, hint=REFIT_HINT)

"""The ledger: the batches of rows that a fit holds, each as a row count, a digest and a sketch.

A batch's digest is the sum of its row hashes, so the digests of disjoint batches add up to the digest of
their union. Rows that were removed from within a batch are an entry with a negated count and digest.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbspec.common.types import Mask
from nbspec.definition.settings import RawSettings
from nbspec.errors import Problem

DIGEST_BYTES = 5
DIGEST_MODULUS = 256**DIGEST_BYTES
SKETCH_SIZE = 64
MAX_RECENT_BATCHES = 16

_DIGESTS_PER_LINE = 192
_KEY_BYTES = 3
_MANTISSA_BITS = 18
_MIN_EXPONENT = -32
_KEY_BIAS = (1023 + _MIN_EXPONENT) << _MANTISSA_BITS
_MAX_KEY = -_MIN_EXPONENT << _MANTISSA_BITS

Keys = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Sketch:
    """A bottom-k min-hash sketch: every distinct row whose key is below `threshold`.

    A key is the row's hash as a fraction of 1, in a 23-bit floating-point format. It keeps 18 significant
    bits however large the batch is.

    Attributes:
        keys: The distinct keys in ascending order, of shape (keys,).
        is_repeated: Whether each key occurs in more than one row, of shape (keys,).
        threshold: An exclusive upper bound on `keys`.
    """

    keys: Keys
    is_repeated: Mask
    threshold: int

    @classmethod
    def from_hashes(cls, hashes: NDArray[np.uint64], is_repeated: Mask, limit: int | None) -> "Sketch":
        """Return the sketch of the rows with these `hashes`, which are all those below `limit`, if any."""
        threshold = _MAX_KEY if limit is None else int(_to_keys(np.array([limit], np.uint64))[0])
        return cls._from_keys(_to_keys(hashes), is_repeated, threshold)

    @classmethod
    def from_union(cls, sketches: Sequence["Sketch"], may_share_batches: bool = False) -> "Sketch":
        """Return the sketch of the rows of all `sketches`.

        A key in several of them is repeated, unless they `may_share_batches`.
        """
        keys = np.concatenate([sketch.keys for sketch in sketches])
        is_repeated = np.concatenate([sketch.is_repeated for sketch in sketches])
        union = cls._from_keys(keys, is_repeated, min(sketch.threshold for sketch in sketches))
        return (
            replace(union, is_repeated=np.isin(union.keys, keys[is_repeated])) if may_share_batches else union
        )

    @classmethod
    def from_text(cls, text: str) -> "Sketch":
        """Invert `to_text`. Raise ValueError if `text` is malformed."""
        threshold, *entries = _decode_integers(text, _KEY_BYTES)
        values = np.array(entries, np.int64)
        if not 0 <= threshold <= _MAX_KEY or (np.diff(np.append(values >> 1, threshold)) <= 0).any():
            raise ValueError("keys must ascend")
        return cls(values >> 1, values & 1 == 1, threshold)

    @classmethod
    def _from_keys(cls, keys: Keys, is_repeated: Mask, threshold: int) -> "Sketch":
        distinct, counts = np.unique(np.concatenate([keys, keys[is_repeated]]), return_counts=True)
        return cls(distinct, counts > 1, threshold).limit_keys(threshold)

    @property
    def sampling_rate(self) -> float:
        """The probability that a distinct row is in the sketch."""
        return float(np.int64((self.threshold + _KEY_BIAS) << (52 - _MANTISSA_BITS)).view(float))

    @property
    def is_complete(self) -> bool:
        return self.threshold == _MAX_KEY

    @property
    def single_keys(self) -> Keys:
        return self.keys[~self.is_repeated]

    def truncate_keys(self) -> "Sketch":
        """Return the sketch of the lowest SKETCH_SIZE keys."""
        return self.limit_keys(int(self.keys[SKETCH_SIZE])) if len(self.keys) > SKETCH_SIZE else self

    def limit_keys(self, threshold: int) -> "Sketch":
        """Return the sketch of the keys below `threshold`."""
        size = np.searchsorted(self.keys, threshold)
        return Sketch(self.keys[:size], self.is_repeated[:size], min(threshold, self.threshold))

    def exclude_keys(self, others: Sequence["Sketch"]) -> "Sketch":
        """Return the sketch without the keys of `others`."""
        if not others:
            return self
        is_kept = ~np.isin(self.keys, np.concatenate([other.keys for other in others]))
        return Sketch(self.keys[is_kept], self.is_repeated[is_kept], self.threshold)

    def to_text(self) -> str:
        """Return Base64 of 3-byte integers: the threshold, then each key with its flag as the low bit."""
        return _encode_integers([self.threshold, *(2 * self.keys + self.is_repeated).tolist()], _KEY_BYTES)


@dataclass(frozen=True, eq=False)
class LedgerEntry:
    """One batch.

    Attributes:
        rows: Its total row weight, before any decay. Negative for rows that were removed.
        digest: The sum of its row hashes or, without a sketch, a hash of its statistics.
        sketch: None if its rows were not hashed.
        age: The ledger's age when the batch was added.
    """

    rows: float
    digest: int
    sketch: Sketch | None = None
    age: float = 0.0

    @classmethod
    def from_mapping(cls, mapping: RawSettings) -> "LedgerEntry":
        if len(digest := bytes.fromhex(mapping["digest"])) != DIGEST_BYTES:
            raise ValueError("wrong digest length")
        sketch = Sketch.from_text(mapping["sketch"]) if "sketch" in mapping else None
        return cls(mapping["rows"], int.from_bytes(digest), sketch, mapping.get("age", 0.0))

    def negate_entry(self) -> "LedgerEntry":
        """Return the entry that records the removal of these rows."""
        return replace(self, rows=-self.rows, digest=-self.digest % DIGEST_MODULUS)

    def to_dict(self) -> dict[str, Any]:
        mapping = {"rows": _round_rows(self.rows), "digest": self.digest.to_bytes(DIGEST_BYTES).hex()}
        return mapping | ({"age": self.age} if self.age else {}) | _serialize_sketch(self.sketch)


@dataclass(frozen=True, eq=False)
class Ledger:
    """A multiset of batches, oldest first. Beyond the most recent ones, only the digests are kept.

    Attributes:
        batches: Up to MAX_RECENT_BATCHES entries.
        older_digests: The digests of all earlier entries.
        older_rows: Their total row weight.
        older_sketch: One sketch of their rows, if any of them had a sketch.
        unlisted: The sum of the batches that are too small to identify by their content.
        age: The total decay in half-lives. A batch has weight 2 ** (its age - this age).
        removed_digests: The latest batches that were removed whole, if no sketch shows their absence.
    """

    batches: tuple[LedgerEntry, ...] = ()
    older_digests: tuple[int, ...] = ()
    older_rows: float = 0.0
    older_sketch: Sketch | None = None
    unlisted: LedgerEntry | None = None
    age: float = 0.0
    removed_digests: tuple[int, ...] = ()

    @classmethod
    def from_mapping(cls, mapping: RawSettings, problems: list[Problem]) -> "Ledger | None":
        """Parse a `ledger` mapping that has passed the schema, or append an error to `problems`."""
        older = mapping.get("older", {})
        try:
            return cls(
                tuple(map(LedgerEntry.from_mapping, mapping.get("batches", ()))),
                tuple(d for line in older.get("digests", ()) for d in _decode_integers(line, DIGEST_BYTES)),
                older.get("rows", 0.0),
                Sketch.from_text(older["sketch"]) if "sketch" in older else None,
                LedgerEntry.from_mapping(mapping["unlisted"]) if "unlisted" in mapping else None,
                mapping.get("age", 0.0),
                tuple(_decode_integers(mapping.get("removed", ""), DIGEST_BYTES)),
            )
        except ValueError:
            message, hint = "a digest or sketch in `ledger` is malformed", "restore it, or delete `ledger`"
            problems.append(Problem(message, ("fitted", "ledger"), at_key=True, hint=hint))
            return None

    @property
    def digests(self) -> tuple[int, ...]:
        """The digests of all listed batches, oldest first."""
        return self.older_digests + tuple(entry.digest for entry in self.batches)

    @property
    def is_empty(self) -> bool:
        return not (self.batches or self.older_digests or self.unlisted)

    @property
    def is_fully_sketched(self) -> bool:
        """Whether every row is in a recent batch that has a sketch."""
        has_sketches = bool(self.batches) and all(entry.sketch for entry in self.batches)
        return has_sketches and not (self.older_digests or self.unlisted)

    @property
    def total_digest(self) -> int:
        """The digest of all rows as one batch."""
        return add_digests([*self.digests, self.unlisted.digest if self.unlisted else 0])

    @property
    def total_rows(self) -> float:
        """The total row weight, before any decay."""
        return self.older_rows + sum(entry.rows for entry in (*self.batches, self.unlisted) if entry)

    @property
    def net_batches(self) -> tuple[LedgerEntry, ...]:
        """The recent batches, without the pairs of entries of rows that were removed and added again."""
        recent = Ledger(self.batches)
        return recent._delete_entries(recent._find_cancelling_digests(), 0, ()).batches

    @property
    def added_sketches(self) -> list[Sketch]:
        recent = [entry.sketch for entry in self.net_batches if entry.sketch and entry.rows > 0]
        return [self.older_sketch, *recent] if self.older_sketch else recent

    @property
    def removed_sketches(self) -> list[Sketch]:
        return [entry.sketch for entry in self.net_batches if entry.sketch and entry.rows < 0]

    def find_digests(self, digest: int) -> tuple[int, ...]:
        """Return the digests that add up to `digest`: one batch, consecutive recent ones, or all of them."""
        digests = self.digests
        if digest in digests:
            return (digest,)
        recent = digests[len(self.older_digests) :]
        for start in range(len(recent)):
            total = 0
            for stop in range(start, len(recent)):
                total += recent[stop]
                if total % DIGEST_MODULUS == digest:
                    return recent[start : stop + 1]
        return digests if self.older_digests and add_digests(digests) == digest else ()

    def append_entry(self, entry: LedgerEntry) -> "Ledger":
        """Return the ledger with `entry` as its newest batch."""
        if entry.sketch:
            entry = replace(entry, sketch=entry.sketch.truncate_keys())
        if len(self.batches) < MAX_RECENT_BATCHES:
            return replace(self, batches=(*self.batches, entry))
        oldest, sketch = self.batches[0], self.older_sketch
        if oldest.sketch and oldest.rows > 0:
            sketch = Sketch.from_union([sketch, oldest.sketch]).truncate_keys() if sketch else oldest.sketch
        elif oldest.sketch and sketch:
            sketch = sketch.exclude_keys([oldest.sketch])
        return replace(
            self,
            batches=(*self.batches[1:], entry),
            older_digests=(*self.older_digests, oldest.digest),
            older_rows=self.older_rows + oldest.rows,
            older_sketch=sketch,
        )

    def add_unlisted(self, entry: LedgerEntry) -> "Ledger":
        """Return the ledger with `entry`, which may be negated, added to the unlisted rows."""
        previous = self.unlisted or LedgerEntry(0, 0)
        total = LedgerEntry(previous.rows + entry.rows, add_digests([previous.digest, entry.digest]))
        return replace(self, unlisted=total if total.digest else None)

    def delete_digests(
        self, digests: Iterable[int], rows: float, sketches: Sequence[Sketch] = ()
    ) -> "Ledger":
        """Return the ledger without the newest occurrences of `digests`.

        `rows` is the total weight of those batches, and `sketches` are theirs, as far as they are known.
        Entries that cancel each other are deleted too, as their rows may have been in one of those batches.
        """
        if not (digests := tuple(digests)):
            return self
        ledger = self._delete_entries(digests, rows, sketches)
        return ledger._delete_entries(ledger._find_cancelling_digests(), 0, ())

    def _find_cancelling_digests(self) -> Iterable[int]:
        digests = self.digests
        return (Counter(digests) & Counter(-digest % DIGEST_MODULUS for digest in digests)).elements()

    def _delete_entries(self, digests: Iterable[int], rows: float, sketches: Sequence[Sketch]) -> "Ledger":
        pending, batches, older_digests = Counter(digests), [], []
        for entry in reversed(self.batches):
            if pending[entry.digest] > 0:
                pending[entry.digest] -= 1
                rows -= entry.rows
            else:
                batches.append(entry)
        ledger = replace(self, batches=tuple(reversed(batches)))
        if not pending.total():
            return ledger
        for digest in reversed(self.older_digests):
            if pending[digest] > 0:
                pending[digest] -= 1
            else:
                older_digests.append(digest)
        if not older_digests:
            return replace(ledger, older_digests=(), older_rows=0.0, older_sketch=None)
        return replace(
            ledger,
            older_digests=tuple(reversed(older_digests)),
            older_rows=self.older_rows - rows,
            older_sketch=self.older_sketch and self.older_sketch.exclude_keys(sketches),
        )

    def remember_removals(self, digests: Iterable[int]) -> "Ledger":
        """Return the ledger with `digests` among the latest `removed_digests`."""
        removed = tuple(dict.fromkeys([*self.removed_digests, *digests]))
        return replace(self, removed_digests=removed[-MAX_RECENT_BATCHES:])

    def drop_sketches(self) -> "Ledger":
        """Return the ledger without its sketches, which are invalid once rows are hashed differently."""
        batches = tuple(replace(entry, sketch=None) for entry in self.batches)
        return replace(self, batches=batches, older_sketch=None)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON value of `fitted.ledger`."""
        mapping: dict[str, Any] = {"age": self.age} if self.age else {}
        if digests := self.older_digests:
            lines = [
                _encode_integers(digests[start : start + _DIGESTS_PER_LINE], DIGEST_BYTES)
                for start in range(0, len(digests), _DIGESTS_PER_LINE)
            ]
            older = {"rows": _round_rows(self.older_rows), **_serialize_sketch(self.older_sketch)}
            mapping["older"] = {**older, "digests": lines}
        if self.batches:
            mapping["batches"] = [entry.to_dict() for entry in self.batches]
        if self.removed_digests:
            mapping["removed"] = _encode_integers(self.removed_digests, DIGEST_BYTES)
        return mapping | ({"unlisted": self.unlisted.to_dict()} if self.unlisted else {})


def add_digests(digests: Iterable[int]) -> int:
    return sum(digests) % DIGEST_MODULUS


def _to_keys(hashes: NDArray[np.uint64]) -> Keys:
    fractions = (hashes >> np.uint64(11)) * 2.0**-53
    return np.maximum((fractions.view(np.int64) >> (52 - _MANTISSA_BITS)) - _KEY_BIAS, 0)


def _round_rows(rows: float) -> float:
    """Drop the digits of a sum of weights that depend on the order of the rows."""
    rounded = float(f"{rows:.12g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 2**53 else rounded


def _serialize_sketch(sketch: Sketch | None) -> dict[str, str]:
    return {"sketch": sketch.to_text()} if sketch else {}


def _encode_integers(values: Sequence[int], byte_count: int) -> str:
    """Return Base64 of the big-endian `values`, each in `byte_count` bytes."""
    return b64encode(
        np.array(values, ">u8").view(np.uint8).reshape(-1, 8)[:, -byte_count:].tobytes()
    ).decode()


def _decode_integers(text: str, byte_count: int) -> list[int]:
    digits = np.frombuffer(b64decode(text, validate=True), np.uint8).reshape(-1, byte_count)
    return (digits @ 256 ** np.arange(byte_count, dtype=np.int64)[::-1]).tolist()

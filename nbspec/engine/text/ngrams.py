"""N-grams of integer symbols, which stand for words or characters.

An n-gram is a node of a trie: its key is the code of its (n − 1)-gram prefix times the radix, plus its last
symbol. All positions of a sequence advance one trie level in each step. Symbol 0 is a boundary that no
n-gram crosses, and code 0 means no n-gram.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nbspec.common.types import Indices

_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_DIRECT_KEYS = 1 << 21


@dataclass(frozen=True)
class SymbolSequence:
    """The symbols of some rows, and the row index of each. Both arrays have shape (positions,)."""

    symbols: Indices
    rows: Indices

    def insert_boundaries(self, row_count: int) -> "SymbolSequence":
        """Return the sequence with a boundary before each row."""
        symbols = np.zeros(len(self.symbols) + row_count, self.symbols.dtype)
        symbols[np.arange(1, len(self.symbols) + 1) + self.rows] = self.symbols
        lengths = np.diff(self.rows.searchsorted(np.arange(row_count + 1, dtype=self.rows.dtype)))
        return SymbolSequence(symbols, repeat_row_indices(lengths + 1))


def repeat_row_indices(lengths: Indices) -> Indices:
    """Return each row index `lengths[row]` times."""
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def factorize_ngrams(symbols: Indices, radix: int, max_length: int) -> Iterator[tuple[Indices, Indices]]:
    """Yield, for each n from 1 to `max_length`, the code of the n-gram at each position, and each code's key.

    Symbols are below `radix`. If `max_length` exceeds 1, the first is a boundary.
    """
    codes, code_count = symbols, radix
    yield codes, np.arange(radix)
    for offset in range(1, max_length):
        prefixes, suffixes = codes[:-1], symbols[offset:]
        keys = _combine_keys(prefixes, suffixes, code_count, radix)
        keys *= (prefixes != 0) & (suffixes != 0)
        encoded = pa.array(keys).dictionary_encode()
        codes, distinct_keys = encoded.indices.to_numpy(), encoded.dictionary.to_numpy()
        code_count = len(distinct_keys)
        yield codes, distinct_keys if code_count else np.zeros(1, np.intp)


def _combine_keys(prefixes: Indices, suffixes: Indices, code_count: int, radix: int) -> Indices:
    keys = np.multiply(prefixes, radix, dtype=np.int32 if code_count * radix < 2**31 else np.int64)
    keys += suffixes
    return keys


class NgramIndex:
    """Finds the n-grams of a vocabulary in sequences.

    Args:
        symbols: The n-grams, each after one boundary.
        lengths: The length of each n-gram.
        values: What `iter_matches` returns for each n-gram.
        radix: Above every symbol.
    """

    def __init__(self, symbols: Indices, lengths: Indices, values: Indices, radix: int) -> None:
        self._radix, starts = radix, np.cumsum(lengths + 1) - lengths
        self._levels: list[tuple[_KeyTable | None, Indices, bool]] = []
        key_limit = 0
        for length, (codes, keys) in enumerate(factorize_ngrams(symbols, radix, lengths.max(initial=1)), 1):
            value_by_code, has_length = np.full(len(keys), -1, np.int32), lengths == length
            value_by_code[codes[starts[has_length]]] = values[has_length]
            table = _KeyTable(keys, key_limit) if key_limit else None
            self._levels.append((table, value_by_code, bool(has_length.any())))
            key_limit = len(keys) * radix

    def iter_matches(self, symbols: Indices) -> Iterator[Indices]:
        """Yield, for each length that the vocabulary has, the value of the n-gram at each position, or -1."""
        codes, code_count = symbols, self._radix
        for offset, (table, value_by_code, has_values) in enumerate(self._levels):
            if table:
                codes = table.find_codes(_combine_keys(codes[:-1], symbols[offset:], code_count, self._radix))
            code_count = len(value_by_code)
            if has_values:
                yield value_by_code.take(codes, mode="clip")


class _KeyTable:
    """Maps each of the distinct `keys`, which are below `key_limit`, to its index. Any other key maps to 0.

    A small key range is addressed directly. A large one uses Fibonacci hashing with linear probing.
    """

    def __init__(self, keys: Indices, key_limit: int) -> None:
        self._keys, self._is_direct = keys, key_limit <= _MAX_DIRECT_KEYS
        codes = np.arange(1, len(keys))
        if self._is_direct:
            self._slots = np.zeros(key_limit, np.min_scalar_type(len(keys)))
            self._slots[keys[1:]] = codes
            return
        self._slot_bits = (6 * len(keys)).bit_length()
        self._slots = np.zeros(1 << self._slot_bits, np.int32)
        slots = self._hash_keys(keys[1:])
        while len(codes):
            is_free = self._slots[slots] == 0
            self._slots[slots[is_free]] = codes[is_free]
            is_pending = self._slots[slots] != codes
            codes, slots = codes[is_pending], (slots[is_pending] + 1) % len(self._slots)

    def find_codes(self, keys: Indices) -> Indices:
        if self._is_direct:
            return self._slots.take(keys, mode="clip")
        slots = self._hash_keys(keys)
        codes = self._slots.take(slots, mode="wrap")
        pending = np.flatnonzero((self._keys.take(codes, mode="clip") != keys) & (codes != 0))
        slots, keys = slots[pending], keys[pending]
        while len(pending):
            slots += 1
            codes[pending] = candidates = self._slots.take(slots, mode="wrap")
            is_collision = (self._keys.take(candidates) != keys) & (candidates != 0)
            pending, slots, keys = pending[is_collision], slots[is_collision], keys[is_collision]
        return codes

    def _hash_keys(self, keys: Indices) -> Indices:
        hashes = keys.astype(np.uint64)
        hashes *= _FIBONACCI_MULTIPLIER
        hashes >>= np.uint64(64 - self._slot_bits)
        return hashes.view(np.int64)

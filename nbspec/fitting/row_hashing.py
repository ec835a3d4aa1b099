"""A 64-bit hash of each row that depends only on its parsed values, and is the same on every machine.

A row's hash is a sum over its cells, to which the number 0 adds nothing. It is therefore independent of
column order, and equal for dense and sparse data. Saved ledgers depend on these exact hashes.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nbspec.common.account import Account
from nbspec.common.types import Indices, Mask
from nbspec.data.batch import Batch
from nbspec.data.cells import WHITESPACE, to_text
from nbspec.data.columns import Column, factorize_column, is_text
from nbspec.engine.inputs import Input
from nbspec.engine.readers import create_reader, group_inputs
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import NumericArray

Hashes = NDArray[np.uint64]

_MISSING_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class HashingCollector(RowErrorCollector):
    """Sums the hashes of the values that readers report, so that hashing needs no second parse.

    Attributes:
        cell_sums: The sum of each row's cell hashes so far, of shape (rows,).
    """

    def __init__(self, batch: Batch, account: Account | None = None) -> None:
        super().__init__(batch, account)
        self.cell_sums = np.zeros(len(batch), np.uint64)

    def observe_numbers(self, columns: tuple[str, ...], x: NumericArray, is_missing: Mask | None) -> None:
        salts = _get_salts(columns)
        if x.ndim == 1:  # the stored values of a sparse matrix
            cells = self.batch.get_matrix(columns).tocoo(copy=True)
            cells.sum_duplicates()
            factors = np.where(np.isnan(cells.data), _MISSING_FACTOR, get_number_bits(cells.data))
            np.add.at(self.cell_sums, cells.row, factors * salts[cells.col])
            return
        self.cell_sums += np.einsum("ij,j->i", get_number_bits(x), salts)
        if is_missing is not None:
            indices = np.flatnonzero(is_missing.any(axis=0))
            self.cell_sums += np.einsum("ij,j->i", is_missing[:, indices], salts[indices] * _MISSING_FACTOR)

    def observe_levels(
        self, columns: tuple[str, ...], codes: Indices, levels: Sequence[tuple[int, str | None]]
    ) -> None:
        salts = _get_salts(columns)[[index for index, _ in levels]]
        level_hashes = mix_splitmix64(hash_strings(level or "" for _, level in levels) * salts)
        for column_codes in codes:
            self.cell_sums += level_hashes.take(column_codes, mode="wrap")

    def observe_texts(self, inputs: Iterable[Input]) -> None:
        """Add the cells of the token inputs among `inputs`. Their readers report nothing."""
        for input in inputs:
            if isinstance(input, TokenInput):
                hashes = _hash_text_column(self.batch.get_column(input.columns[0]))
                # NumPy 2.0's default method overflows on hashes above 2^63.
                hashes[np.isin(hashes, hash_strings(["", *input.missing_values]), kind="sort")] = 0
                self.cell_sums += mix_splitmix64(hashes * _get_salts(input.columns[:1]))


class RowHasher:
    """Hashes the rows of batches that are not otherwise being read."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs = inputs
        inputs = [input for input in inputs if not isinstance(input, TokenInput)]
        self._readers = [create_reader([inputs[i] for i in indices]) for indices in group_inputs(inputs)]

    def hash_rows(self, batch: Batch) -> Hashes:
        """Return the hashes, of shape (rows,). Raises DataError for an invalid row."""
        collector = HashingCollector(batch)
        self.add_cells(collector)
        return finalize_hashes(collector.cell_sums)

    @np.errstate(all="ignore")
    def add_cells(self, collector: HashingCollector) -> None:
        """Read the inputs from the batch of `collector`. Raises DataError for an invalid row."""
        for reader in self._readers:
            getattr(reader, "read_with_vocabulary", reader.read)(collector.batch, collector)
        collector.raise_first_error()
        collector.observe_texts(self._inputs)


def finalize_hashes(cell_sums: Hashes) -> Hashes:
    """Return the row hashes of `HashingCollector.cell_sums`."""
    return mix_splitmix64(cell_sums + np.uint64(1))


def get_number_bits(x: NumericArray) -> Hashes:
    """Return the float64 bits of `x` with their bytes reversed, as a view if possible.

    Round numbers differ only in their highest bits, most of whose product with a salt would overflow.
    """
    return x.astype("<f8", copy=False).view(">u8")


def hash_strings(strings: Iterable[str]) -> Hashes:
    """Return an odd hash of each string."""
    return _hash_bytes([string.encode(errors="replace") for string in strings])


def mix_splitmix64(bits: Hashes) -> Hashes:
    """Apply the SplitMix64 finalizer in place. It is a bijection that maps 0 to 0."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


@lru_cache(maxsize=64)
def _get_salts(columns: tuple[str, ...]) -> Hashes:
    return hash_strings(columns)


def _hash_bytes(strings: list[bytes]) -> Hashes:
    """Mix each string's CRC-32 and length."""
    checksums, lengths = (np.fromiter(map(f, strings), np.uint64, len(strings)) for f in (crc32, len))
    return mix_splitmix64(checksums + ((lengths + np.uint64(1)) << np.uint64(32))) | np.uint64(1)


def _hash_text_column(column: Column) -> Hashes:
    """Return `hash_strings` of each cell's text, without surrounding whitespace."""
    if is_text(column) and not hasattr(column.type, "index_type"):
        import pyarrow as pa
        import pyarrow.compute as pc

        texts = pc.utf8_trim(column.cast(pa.large_string()), WHITESPACE).fill_null("")
        return _hash_bytes(texts.cast(pa.large_binary()).to_numpy(zero_copy_only=False).tolist())
    codes, cells = factorize_column(column)
    return hash_strings(to_text(cell) or "" for cell in cells).take(codes)

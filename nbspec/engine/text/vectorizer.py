"""Token counts of a string array: against a fixed vocabulary for scoring, or against its own for fitting."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbspec.common.types import Indices
from nbspec.data.arrow import ArrowArray
from nbspec.engine.text.identifiers import MASK_CHARACTER, find_identifiers, mask_identifiers
from nbspec.engine.text.ngrams import NgramIndex, SymbolSequence, factorize_ngrams, repeat_row_indices
from nbspec.engine.text.splitting import encode_characters, split_characters, split_words
from nbspec.engine.tokens import CHAR_PREFIX, TokenInput
from nbspec.engine.values import CooMatrix

NgramType = tuple[str, int]
"""The unit of an n-gram, "word" or "char", and its length."""

Matches = tuple[Indices, Indices]
"""The row index and the column index (-1 for none) of each position. The first array may be longer."""


class Vectorizer:
    """Counts the tokens of `input.vocabulary`. It is thread-safe."""

    def __init__(self, input: TokenInput) -> None:
        self._input = input
        if input.words:
            parts = pc.split_pattern(pa.array(list(input.word_indices), pa.string()), " ")
            encoded, lengths = parts.values.dictionary_encode(), np.diff(parts.offsets.to_numpy())
            self._words = encoded.dictionary
            sequence = SymbolSequence(encoded.indices.to_numpy() + 1, repeat_row_indices(lengths))
            self._word_index = NgramIndex(
                sequence.insert_boundaries(len(lengths)).symbols,
                lengths,
                np.fromiter(input.word_indices.values(), np.int32),
                len(self._words) + 1,
            )
        if input.char_ngrams:
            characters = encode_characters(list(input.char_indices)).symbols
            self._symbol_table, alphabet = _build_symbol_table(characters)
            self._char_index = NgramIndex(
                self._symbol_table.take(characters),
                np.fromiter(map(len, input.char_indices), np.intp),
                np.fromiter(input.char_indices.values(), np.int32),
                len(alphabet) + 1,
            )

    def count_tokens(self, texts: ArrowArray) -> CooMatrix:
        """Return a matrix of shape (rows, len(vocabulary)). `texts` has no nulls."""
        shape = len(texts), len(self._input.vocabulary)
        return _build_matrix(self._iter_matches(texts), shape, self._input.binary)

    def _iter_matches(self, texts: ArrowArray) -> Iterator[Matches]:
        input = self._input
        if input.words:
            sequence, words = split_words(input, texts)
            word_symbols = pc.index_in(words, self._words).fill_null(-1).to_numpy() + 1
            sequence = SymbolSequence(word_symbols.take(sequence.symbols), sequence.rows)
            sequence = sequence.insert_boundaries(len(texts)) if input.max_ngram > 1 else sequence
            yield from (
                (sequence.rows, columns) for columns in self._word_index.iter_matches(sequence.symbols)
            )
        if input.char_ngrams:
            sequence = split_characters(input, texts)
            symbols = self._symbol_table.take(sequence.symbols, mode="clip")
            yield from ((sequence.rows, columns) for columns in self._char_index.iter_matches(symbols))


def count_all_tokens(input: TokenInput, texts: ArrowArray) -> tuple[CooMatrix, ArrowArray]:
    """Return the counts of every token in `texts`, of shape (rows, tokens), and those tokens.

    Without `keep_identifiers`, no token overlaps an identifier. Some tokens may be in no row.
    """
    matches, token_arrays, token_count = [], [], 0
    for _, rows, codes, tokens in _iter_ngram_levels(input, texts):
        is_token = tokens.is_valid().to_numpy(zero_copy_only=False)
        columns = np.where(is_token, np.cumsum(is_token, dtype=np.int32) + (token_count - 1), -1)
        matches.append((rows, columns.take(codes)))
        token_arrays.append(tokens.drop_null())
        token_count += len(token_arrays[-1])
    return _build_matrix(matches, (len(texts), token_count), input.binary), pa.concat_arrays(token_arrays)


def iter_counts_by_type(input: TokenInput, texts: ArrowArray) -> Iterator[tuple[NgramType, CooMatrix]]:
    """Yield the counts of `count_all_tokens` separately for each type of n-gram."""
    for ngram_type, rows, codes, tokens in _iter_ngram_levels(input, texts):
        columns = np.where(tokens.is_valid(), np.arange(len(tokens), dtype=np.int32), -1)
        yield (
            ngram_type,
            _build_matrix([(rows, columns.take(codes))], (len(texts), len(tokens)), input.binary),
        )


def _iter_ngram_levels(
    input: TokenInput, texts: ArrowArray
) -> Iterator[tuple[NgramType, Indices, Indices, ArrowArray]]:
    """Yield each type of n-gram, each position's row and code, and each code's token or null."""
    texts = texts if input.keep_identifiers else mask_identifiers(texts)
    if input.words:
        sequence, words = split_words(input, texts)
        encoded = words.dictionary_encode()
        word_symbols = encoded.indices.to_numpy() + 1
        if not input.keep_identifiers:
            word_symbols *= ~find_identifiers(words)
        sequence = SymbolSequence(word_symbols.take(sequence.symbols), sequence.rows)
        sequence = sequence.insert_boundaries(len(texts)) if input.max_ngram > 1 else sequence
        for length, codes, ngrams in _name_ngrams(sequence.symbols, encoded.dictionary, input.max_ngram, " "):
            if length > 1 and not input.keep_identifiers:  # dropped words can bring groups of digits together
                ngrams = pc.if_else(find_identifiers(ngrams.fill_null("")), None, ngrams)
            yield ("word", length), sequence.rows, codes, ngrams
    if input.char_ngrams:
        sequence = split_characters(input, texts)
        symbol_table, alphabet = _build_symbol_table(sequence.symbols)
        if not input.keep_identifiers:
            symbol_table[min(ord(MASK_CHARACTER) + 1, len(symbol_table) - 1)] = 0
        symbols, characters = symbol_table.take(sequence.symbols), pa.array(alphabet, pa.string())
        for length, codes, ngrams in _name_ngrams(symbols, characters, input.char_ngrams[1], ""):
            if length not in input.char_lengths:
                continue
            if length < input.char_ngrams[0]:
                is_segment = pc.and_(pc.starts_with(ngrams, " "), pc.ends_with(ngrams, " "))
                ngrams = pc.if_else(is_segment, ngrams, None)
            yield ("char", length), sequence.rows, codes, pc.binary_join_element_wise(CHAR_PREFIX, ngrams, "")


def _name_ngrams(
    symbols: Indices, alphabet: ArrowArray, max_length: int, separator: str
) -> Iterator[tuple[int, Indices, ArrowArray]]:
    """Yield each length, each position's n-gram code, and each code's text (null for 0)."""
    ngrams = alphabet = pa.concat_arrays([pa.nulls(1, pa.string()), alphabet])
    for length, (codes, keys) in enumerate(factorize_ngrams(symbols, len(alphabet), max_length), 1):
        if length > 1:
            prefixes, suffixes = np.divmod(keys, len(alphabet))
            ngrams = pc.binary_join_element_wise(ngrams.take(prefixes), alphabet.take(suffixes), separator)
        yield length, codes, ngrams


def _build_symbol_table(characters: Indices) -> tuple[Indices, list[str]]:
    """Number the distinct non-zero `characters` (code points plus 1) from 1. The table's last entry is 0."""
    is_present = np.zeros(characters.max(initial=0) + 2, bool)
    is_present[characters] = True
    is_present[0] = False
    alphabet = list(map(chr, (np.flatnonzero(is_present) - 1).tolist()))
    return np.cumsum(is_present, dtype=np.int32) * is_present, alphabet


def _build_matrix(matches: Iterable[Matches], shape: tuple[int, int], binary: bool) -> CooMatrix:
    """Pack each row and column into one key, which is negative where the column is -1."""
    column_bits = shape[1].bit_length()
    dtype = np.int32 if shape[0] << column_bits < 2**31 else np.int64
    key_arrays = [np.empty(0, dtype)]
    for rows, columns in matches:
        keys = np.left_shift(rows[: len(columns)], column_bits, dtype=dtype)
        keys |= columns
        key_arrays.append(keys.compress(keys >= 0))
    keys = np.concatenate(key_arrays)
    if binary:
        keys.sort()
        keys = keys.compress(np.diff(keys, prepend=dtype(-1)) != 0)
    return CooMatrix(keys >> column_bits, keys & ((1 << column_bits) - 1), None, shape)

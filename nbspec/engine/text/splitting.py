"""Splitting of a string array into words or characters, by the rules of a `TokenInput`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbspec.common.types import Indices, Mask
from nbspec.data import arrow
from nbspec.data.arrow import ArrowArray
from nbspec.engine.text.ngrams import SymbolSequence, repeat_row_indices
from nbspec.engine.tokens import (
    ASCII_WORD,
    EMOJI,
    SEGMENT_SEPARATOR,
    TokenInput,
    compile_word_pattern,
    normalize_unicode,
)

_SEPARATORS_TO_SPACE = bytes(byte if byte > 127 or ASCII_WORD.match(chr(byte)) else 32 for byte in range(256))
# Letters that NFC keeps, in any order, and that Arrow lowercases as Python does.
_PLAIN_WORD = "^[0-9A-Z_a-zÀ-ÖØ-öø-įı-žΆΈ-ΊΌΎ-ΡΣ-ώЀ-ҁא-תء-يぁ-ゖァ-ヺ一-龥가-힣]*$"


def split_words(input: TokenInput, texts: ArrowArray) -> tuple[SymbolSequence, ArrowArray]:
    """Return the words of `texts`, without stop words and short words, as indices in the returned array.

    Arrow splits at ASCII separators, so that Python sees only the distinct fragments with other symbols.
    The array may have duplicates, and entries that no position refers to.
    """
    offsets, data = arrow.get_text_buffers(texts)
    spaced_bytes = data[offsets[0] : offsets[-1]].tobytes()
    is_ascii = spaced_bytes.isascii()  # otherwise lowercasing must follow NFC
    table = _SEPARATORS_TO_SPACE.lower() if input.lowercase and is_ascii else _SEPARATORS_TO_SPACE
    spaced_bytes = spaced_bytes.translate(table)
    buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(spaced_bytes)]
    fragment_lists = pc.ascii_split_whitespace(pa.Array.from_buffers(texts.type, len(texts), buffers))
    encoded = fragment_lists.values.dictionary_encode()
    fragments, codes = encoded.dictionary.cast(pa.string()), encoded.indices.to_numpy()
    rows = repeat_row_indices(np.diff(fragment_lists.offsets.to_numpy()))
    words = fragments if is_ascii or not input.lowercase else pc.utf8_lower(fragments)
    is_kept = _select_words(input, words)
    indices = np.empty(0, np.intp) if is_ascii else _find_complex_fragments(fragments)
    if not len(indices):
        positions = np.flatnonzero(is_kept.take(codes))
        return SymbolSequence(codes.take(positions), rows.take(positions)), words
    parts = _split_fragments(input, fragments.take(indices))
    part_words = parts.flatten()
    is_part_kept = _select_words(input, part_words, has_emoji=True)
    bounds = np.r_[0, np.cumsum(is_part_kept)][parts.offsets.to_numpy()]
    sizes, starts = is_kept.astype(np.int32), np.arange(len(words), dtype=np.int32)
    sizes[indices], starts[indices] = np.diff(bounds), len(words) + bounds[:-1]
    words = pa.concat_arrays([words, part_words.filter(is_part_kept)])
    return _expand_ranges(rows, starts.take(codes), sizes.take(codes)), words


def _find_complex_fragments(fragments: ArrowArray) -> Indices:
    """Return the indices of the fragments that are not plain words."""
    indices = np.flatnonzero(pc.invert(pc.string_is_ascii(fragments)))
    is_plain = pc.match_substring_regex(fragments.take(indices), _PLAIN_WORD)
    return indices[~is_plain.to_numpy(zero_copy_only=False)]


def _split_fragments(input: TokenInput, fragments: ArrowArray) -> ArrowArray:
    """Return a list array of each fragment's normalised words, which may include empty strings."""
    text = normalize_unicode(
        "\n".join(fragments.to_numpy(zero_copy_only=False)), input.lowercase, input.word_rules
    )
    words = re.findall(f"{compile_word_pattern(input.word_rules).pattern}|\n", text)
    lines = pc.split_pattern(pa.array([" ".join(words)], pa.large_string()), "\n").flatten()
    return pc.ascii_split_whitespace(lines.cast(pa.string()))


def _select_words(input: TokenInput, words: ArrowArray, has_emoji: bool = False) -> Mask:
    """Return the mask of the words that `input.filter_words` keeps."""
    is_kept = pc.greater_equal(pc.utf8_length(words), input.min_length)
    if has_emoji:
        is_kept = pc.or_(is_kept, pc.match_substring_regex(words, f"^[{EMOJI}]"))
    if input.stop_words:
        is_kept = pc.and_not(is_kept, pc.is_in(words, pa.array(input.stop_words, pa.string())))
    return is_kept.to_numpy(zero_copy_only=False)


def _expand_ranges(rows: Indices, starts: Indices, sizes: Indices) -> SymbolSequence:
    """Replace position i by the `sizes[i]` consecutive symbols from `starts[i]`. Few sizes exceed 1."""
    positions = np.repeat(np.arange(len(rows)), sizes)
    symbols = starts.take(positions)
    repeats = np.flatnonzero(positions[1:] == positions[:-1]) + 1
    symbols[repeats] += repeats - positions.searchsorted(positions[repeats])
    return SymbolSequence(symbols, rows.take(positions))


def split_characters(input: TokenInput, texts: ArrowArray) -> SymbolSequence:
    """Return each code point of the texts' segments plus 1, with a boundary before each segment."""
    sequence = encode_characters(list(map(input.join_segments, texts.to_numpy(zero_copy_only=False))))
    if input.char_scope == "word":
        sequence.symbols[...] *= sequence.symbols != ord(SEGMENT_SEPARATOR) + 1
    return sequence


def encode_characters(texts: list[str]) -> SymbolSequence:
    """Return each code point of `texts` plus 1, with a boundary before each text."""
    lengths = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
    symbols = np.frombuffer(" ".join(["", *texts]).encode("utf-32-le", "surrogatepass"), "<i4") + 1
    symbols[np.cumsum(lengths) - lengths] = 0
    return SymbolSequence(symbols, repeat_row_indices(lengths))

"""The text input: its normalisation, its words and character n-grams, and its vocabulary.

This module tokenises one text. `nbspec.engine.text` applies the same rules to whole columns.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from operator import add

from nbspec.data.cells import to_level, to_text
from nbspec.engine.inputs import Input

# The contents of regular-expression character classes, as literal characters, which every engine accepts.
INVISIBLE = (
    "\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufe00-\ufe0f\ufeff"
    "\U0001f3fb-\U0001f3ff\U000e0001\U000e0020-\U000e007f"
)
"""Format characters, variation selectors and skin-tone modifiers, which `word_rules: 2` deletes."""
EMOJI = (
    "\u203c\u2049\u2194-\u21aa\u2300-\u23ff\u25a0-\u2775\u2794-\u27bf\u2934\u2935\u2b00-\u2bff"
    "\u3030\u303d\u3297\u3299\U0001f000-\U0001f0ff\U0001f170-\U0001faff"
)
REGIONAL_INDICATORS = "\U0001f1e6-\U0001f1ff"
"""Two of these form a flag."""
SPACE = "\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
"""The characters at which `str.split` splits."""

CHAR_PREFIX = "#"
"""Distinguishes a character n-gram from a word, which cannot start with it."""
SEGMENT_SEPARATOR = "\n"
ASCII_WORD = re.compile(r"\w+", re.ASCII)

_INVISIBLE_PATTERN = re.compile(f"[{INVISIBLE}]")
_EMOJI_PATTERN = re.compile(f"[{EMOJI}]")
_SPACE_RUN_PATTERN = re.compile(r"\s\s+")
_PADDED_SEPARATOR = f" {SEGMENT_SEPARATOR} "


@cache
def compile_word_pattern(word_rules: int) -> re.Pattern[str]:
    """Return the pattern for a word character followed by word characters and combining marks."""
    code_points = chain(
        range(0x300, 0x3100), range(0xA600, 0xAC00), range(0xFB00, 0x1F000), range(0xE0100, 0xE01F0)
    )
    marks = "".join(mark for mark in map(chr, code_points) if unicodedata.category(mark)[0] == "M")
    # `re` compiles Basic Multilingual Plane characters to a bitmap, and the others to a linear search.
    basic = "".join(mark for mark in marks if mark <= "\uffff")
    word = rf"\w[\w{basic}]*(?:(?=[\U00010000-\U0010ffff])[{marks[len(basic) :]}][\w{basic}]*)*"
    return re.compile(word if word_rules == 1 else f"{word}|[{REGIONAL_INDICATORS}]{{2}}|[{EMOJI}]")


def normalize_unicode(text: str, lowercase: bool, word_rules: int = 1) -> str:
    """Return `text` in NFC and, with `lowercase`, lowercased per code point.

    `str.lower` alone would expand İ to two code points, and map a final Σ to ς.
    """
    if text.isascii():
        return text.lower() if lowercase else text
    text = unicodedata.normalize("NFC", text if word_rules == 1 else _INVISIBLE_PATTERN.sub("", text))
    return text.replace("İ", "i").replace("Σ", "σ").lower() if lowercase else text


@dataclass(frozen=True, kw_only=True)
class TokenInput(Input):
    """The count of each token of `vocabulary` in a text or, with `binary`, its presence.

    The other attributes are the `tokens` options of the same names.
    """

    lowercase: bool = True
    word_rules: int = 1
    words: bool = True
    min_length: int = 2
    stop_words: frozenset[str] = frozenset()
    max_ngram: int = 1
    char_ngrams: tuple[int, int] | None = None
    char_scope: str = "word"
    binary: bool = False
    normalize_length: bool = False
    min_rows: int = 1
    keep_identifiers: bool = False
    vocabulary: tuple[str, ...] = ()

    @cached_property
    def word_indices(self) -> dict[str, int]:
        """The index in `vocabulary` of each word n-gram."""
        return {
            token: index
            for index, token in enumerate(self.vocabulary if self.words else ())
            if not token.startswith(CHAR_PREFIX) and token.count(" ") < self.max_ngram
        }

    @cached_property
    def char_indices(self) -> dict[str, int]:
        """The index in `vocabulary` of each character n-gram that a text can have, without its prefix."""
        return {
            token[1:]: index
            for index, token in enumerate(self.vocabulary if self.char_ngrams else ())
            if token.startswith(CHAR_PREFIX) and self._is_char_ngram(token[1:])
        }

    @cached_property
    def char_lengths(self) -> range:
        """The lengths of character n-grams. A whole segment of 3 or more counts even below the minimum."""
        if not self.char_ngrams:
            return range(0)
        min_length, max_length = self.char_ngrams
        return range(min(min_length, 3) if self.char_scope == "word" else min_length, max_length + 1)

    def parse_cell(self, cell: object) -> str | None:
        """Return the cell's text, untrimmed, or None if it is missing."""
        text = to_text(cell) if isinstance(cell, str) else to_level(cell)
        if text is None or (self.missing_values and to_level(text) in self.missing_values):
            self._validate_missing_allowed()
            return None
        return cell if isinstance(cell, str) else text

    def is_unseen(self, cell: object) -> bool:
        """Return whether a valid cell is present and has no token of `vocabulary`."""
        if (text := self.parse_cell(cell)) is None:
            return False
        return all(index is None for index in chain.from_iterable(self._iter_lookups(text)))

    def split_words(self, text: str) -> list[str]:
        """Return the normalised words of `text` in order, including short words and stop words."""
        pattern = ASCII_WORD if text.isascii() else compile_word_pattern(self.word_rules)
        return pattern.findall(normalize_unicode(text, self.lowercase, self.word_rules))

    def filter_words(self, words: Iterable[str]) -> list[str]:
        """Return `words` without the stop words, and without the short words that are not emoji."""
        min_length, stop_words, is_emoji = self.min_length, self.stop_words, _EMOJI_PATTERN.match
        return [
            word for word in words if (len(word) >= min_length or is_emoji(word)) and word not in stop_words
        ]

    def join_segments(self, text: str) -> str:
        """Return the normalised text whose substrings are the character n-grams.

        With `char_scope="word"`, it is the space-padded segments with `SEGMENT_SEPARATOR` between them.
        """
        text = normalize_unicode(text, self.lowercase, self.word_rules)
        if self.char_scope == "text":
            return _SPACE_RUN_PATTERN.sub(" ", text)
        return f" {segments} " if (segments := _PADDED_SEPARATOR.join(text.split())) else ""

    def find_token_indices(self, text: str) -> list[int]:
        """Return the index in `vocabulary` of each known token occurrence; with `binary`, without repeats."""
        indices = chain.from_iterable(self._iter_lookups(text))
        return [index for index in (dict.fromkeys(indices) if self.binary else indices) if index is not None]

    def _iter_lookups(self, text: str) -> Iterator[Iterator[int | None]]:
        """Yield, for each type of n-gram, the index in `vocabulary` of each occurrence, or None."""
        if self.words:
            ngrams = words = self.filter_words(self.split_words(text))
            yield map(self.word_indices.get, words)
            for offset in range(1, self.max_ngram):
                ngrams = list(map(" ".join, zip(ngrams, words[offset:], strict=False)))
                yield map(self.word_indices.get, ngrams)
        if self.char_ngrams:
            for char_ngrams in _iter_substrings(self.join_segments(text), self.char_lengths):
                yield map(self.char_indices.get, char_ngrams)

    def _is_char_ngram(self, text: str) -> bool:
        assert self.char_ngrams
        if len(text) not in self.char_lengths or (self.char_scope == "word" and SEGMENT_SEPARATOR in text):
            return False
        return len(text) >= self.char_ngrams[0] or text[0] == text[-1] == " "


def _iter_substrings(text: str, lengths: range) -> Iterator[Sequence[str]]:
    """Yield the substrings of each length. Extending the previous ones is faster than slicing."""
    substrings: Sequence[str] = text
    for length in range(1, lengths.stop):
        if length > 1:
            substrings = list(map(add, substrings, text[length - 1 :]))
        if length in lengths:
            yield substrings

"""The reader for text: sparse counts of words, word n-grams and character n-grams."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import numpy as np

from nbspec.common.types import Mask
from nbspec.data.batch import Batch
from nbspec.data.cells import WHITESPACE
from nbspec.data.columns import Column, factorize_column
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import CooMatrix, InputMatrix

if TYPE_CHECKING:
    from nbspec.data.arrow import ArrowArray
    from nbspec.engine.text.vectorizer import Vectorizer

_MIN_VECTORIZED_TOKENS = 4096  # below this, a loop in Python is faster
_TOKENS_PER_CALL = 16  # the overhead of a row in that loop
_BYTES_PER_WORD = 6
_CHUNK_TOKENS = 1 << 20


class TokenReader:
    """Reads one text input."""

    keeps_sparse = False

    def __init__(self, inputs: Sequence[TokenInput]) -> None:
        (self.input,) = inputs
        self.columns = self.input.columns
        word_ngram_count = self.input.max_ngram if self.input.words else 0
        self._tokens_per_byte = word_ngram_count / _BYTES_PER_WORD + len(self.input.char_lengths)

    def estimate_token_count(self, batch: Batch) -> float:
        """Return the approximate number of token occurrences in `batch`, for sizing blocks."""
        column = batch.get_column(self.columns[0])
        if not isinstance(column, np.ndarray):
            return column.nbytes * self._tokens_per_byte
        step = len(column) // 64 + 1
        return (
            step * sum(len(cell) for cell in column[::step] if isinstance(cell, str)) * self._tokens_per_byte
        )

    def read(self, batch: Batch, collector: RowErrorCollector) -> InputMatrix:
        """Return the token counts, of shape (rows, len(vocabulary))."""
        if self.estimate_token_count(batch) + _TOKENS_PER_CALL * len(batch) < _MIN_VECTORIZED_TOKENS:
            counts, is_missing = self._count_by_row(batch, collector)
        else:
            texts, is_missing = self.read_texts(batch, collector)
            counts = self._vectorizer.count_tokens(texts)
        if not (collector.account or self.input.normalize_length):
            return InputMatrix(counts, is_missing[:, None])
        lengths = np.bincount(counts.rows, minlength=len(batch))
        if collector.account and (unseen_count := np.count_nonzero((lengths == 0) & ~is_missing)):
            collector.account.record_unseen(self.input.feature, int(unseen_count), [])
        row_scales = 1 / np.sqrt(np.maximum(lengths, 1)) if self.input.normalize_length else None
        return InputMatrix(counts, is_missing[:, None], row_scales)

    def read_texts(self, batch: Batch, collector: RowErrorCollector) -> tuple["ArrowArray", Mask]:
        """Return the texts, with an empty string for a missing or invalid cell, and the mask of those."""
        import pyarrow as pa
        import pyarrow.compute as pc

        from nbspec.data import arrow

        column = batch.get_column(self.columns[0])
        if not isinstance(column, np.ndarray):
            column = arrow.combine_chunks(column)
        elif column.dtype == object and set(map(type, column)) == {str}:
            with suppress(ValueError):  # a lone surrogate, which `_parse_column` reports
                column = arrow.from_text(column)
        if isinstance(column, np.ndarray) or not arrow.is_text(column):
            texts, is_missing = self._parse_column(column, collector)
            column = pa.array(texts, pa.large_string())
        else:
            # Only a text of at most this many bytes can be missing. `parse_cell` decides about those texts.
            max_length = max((len(marker.encode()) + 20 for marker in self.input.missing_values), default=0)
            is_short = pc.less_equal(pc.binary_length(pc.utf8_trim(column, WHITESPACE)), max_length)
            is_missing = is_short.fill_null(True).to_numpy(zero_copy_only=False)
            if is_missing.any():
                short_texts = pc.if_else(is_missing, column, "x" * (max_length + 1))
                is_missing = self._parse_column(short_texts, collector)[1]
        collector.record_missing(self.input.feature, is_missing)
        return pc.if_else(is_missing, "", column) if is_missing.any() else column, is_missing

    def iter_chunks(self, texts: "ArrowArray") -> Iterator[tuple[int, "ArrowArray"]]:
        """Yield at least one slice of `texts`, each of about a million tokens, with its first row."""
        from nbspec.data.arrow import get_text_buffers

        offsets = get_text_buffers(texts)[0]
        byte_count = int(_CHUNK_TOKENS / self._tokens_per_byte)
        starts = offsets[:-1].searchsorted(np.arange(int(offsets[0]) + byte_count, offsets[-1], byte_count))
        for start, stop in pairwise([*dict.fromkeys([0, *starts[starts < len(texts)].tolist()]), len(texts)]):
            yield start, texts[start:stop]

    def iter_fitted_counts(self, batch: Batch) -> Iterator[tuple[int, CooMatrix]]:
        """Yield the first row and the counts of each chunk of valid rows, as a fit counts them."""
        from nbspec.engine.text.identifiers import mask_identifiers

        texts, _ = self.read_texts(batch, RowErrorCollector(batch))
        for start, chunk in self.iter_chunks(texts):
            chunk = chunk if self.input.keep_identifiers else mask_identifiers(chunk)
            yield start, self._vectorizer.count_tokens(chunk)

    def _count_by_row(self, batch: Batch, collector: RowErrorCollector) -> tuple[CooMatrix, Mask]:
        texts, is_missing = self._parse_column(batch.get_column(self.columns[0]), collector)
        collector.record_missing(self.input.feature, is_missing)
        index_lists = [self.input.find_token_indices(text or "") for text in texts]
        rows = np.repeat(np.arange(len(texts)), list(map(len, index_lists)))
        columns = np.fromiter(chain.from_iterable(index_lists), np.intp, len(rows))
        return CooMatrix(rows, columns, None, (len(texts), len(self.input.vocabulary))), is_missing

    def _parse_column(self, column: Column, collector: RowErrorCollector) -> tuple[list[str | None], Mask]:
        """Return each row's text, and the mask of the rows where that is None."""
        codes, cells = factorize_column(column)
        texts = collector.parse_distinct_cells(self.input.parse_cell, cells, codes, self.columns[0])
        row_texts = np.array(texts, object).take(codes)
        return row_texts.tolist(), np.array([text is None for text in texts], bool).take(codes)

    @cached_property
    def _vectorizer(self) -> "Vectorizer":
        from nbspec.engine.text.vectorizer import Vectorizer

        return Vectorizer(self.input)

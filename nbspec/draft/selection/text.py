"""Select the tokens of a column of free text by leave-one-out log loss."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nbspec.common.types import Floats, Indices
from nbspec.data.cells import to_level
from nbspec.draft.cross_validation import Candidate, ColumnCrossValidator, FeatureSettings
from nbspec.draft.selection.decision import ColumnSample, FeatureDecision, include_column
from nbspec.engine.text.vectorizer import NgramType, iter_counts_by_type
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import CooMatrix
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.statistics import MAX_CELLS
from nbspec.families.token_holdout import HoldoutSums, LeaveOneOut
from nbspec.fitting.accumulator import MAX_LEVELS

_MAX_SAMPLED_CHARACTERS = 1_000_000  # per column
_MAX_SAMPLED_CELLS = 2_000_000  # rows × classes
_MIN_ROWS = 2  # the default of `min_rows`
_MAX_WORD_NGRAM, _MAX_CHAR_NGRAM = 3, 4
_CHAR_RANGES = (None, (3, 3), (4, 4), (3, 4), (1, 2), (1, 3), (1, 4))
_INITIAL_ALPHA, _ALPHA_STEPS = 0.1, ((0.05, 0.02), (0.3, 1))
_LOSS_TOLERANCE = 0.005
_ERROR_TOLERANCE, _ERROR_COUNT_MARGIN = 0.01, 3
_MAX_CASE_LOSS = 30.0

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, with about two characters per word.
_find_words = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{2}|\S+"
).findall


@dataclass(frozen=True)
class _Tokenization:
    """Word n-grams of up to `max_ngram` words (0 for none), and a range of character n-grams."""

    max_ngram: int
    char_ngrams: tuple[int, int] | None

    def iter_ngram_types(self) -> Iterator[NgramType]:
        yield from (("word", length) for length in range(1, self.max_ngram + 1))
        if self.char_ngrams:
            yield from (("char", length) for length in range(self.char_ngrams[0], self.char_ngrams[1] + 1))

    def build_settings(self, alpha: float) -> FeatureSettings:
        tokens: dict[str, object] = {} if self.max_ngram else {"words": False}
        tokens |= {"max_ngram": self.max_ngram} if self.max_ngram > 1 else {}
        tokens |= {"char_ngrams": list(self.char_ngrams)} if self.char_ngrams else {}
        tokens |= {"binary": True, "normalize_length": True}
        return {"type": "multinomial", "tokens": tokens} | ({} if alpha == 1 else {"alpha": alpha})

    def format_comment(self) -> str:
        parts = [("words", "words, bigrams", "words, bigrams, trigrams")[self.max_ngram - 1]] * (
            self.max_ngram > 0
        )
        return "free text, as " + " and ".join(parts + ["character n-grams"] * bool(self.char_ngrams))


_WORDS = _Tokenization(1, None)


def select_text_feature(
    column: ColumnSample, levels: NDArray[np.object_], level_indices: Indices, class_indices: Indices
) -> FeatureDecision | None:
    """Return the decision for a column of free text, or None if its values are not free text.

    Args:
        column: The sampled column.
        levels: Its distinct strings and numbers, shape (levels,).
        level_indices: The index into `levels` of each row that has a value, shape (rows,).
        class_indices: The class index of each of those rows, shape (rows,).
    """
    examples = [to_level(level) or "" for level in levels[:: -(-len(levels) // 500)]]
    singleton_fraction = np.count_nonzero(np.bincount(level_indices) == 1) / len(level_indices)
    mean_word_count = float(np.mean([len(_find_words(text)) for text in examples]))
    if mean_word_count < 2 or not (singleton_fraction > 0.1 or (mean_word_count >= 6 and len(levels) > 50)):
        return None
    texts = [to_level(level) or "" for level in levels]
    mean_length = np.array(list(map(len, texts)))[level_indices].mean()
    max_rows = min(_MAX_SAMPLED_CHARACTERS / mean_length, _MAX_SAMPLED_CELLS / len(column.class_names))
    rows = np.random.default_rng(0).permutation(len(level_indices))[: max(200, int(max_rows))]
    validator = ColumnCrossValidator(level_indices[rows], class_indices[rows])
    scale = column.scale * len(level_indices) / len(rows)
    search = _TokenizationSearch(
        validator, pa.array(texts, pa.large_string()).take(validator.value_indices), scale
    )
    if (selection := search.select_tokenization()) is None:
        return None
    tokenization, candidate = selection
    if mean_word_count < 6 and not (
        validator.is_significantly_better(candidate, validator.prior_baseline, 2)
        and validator.is_significantly_better(candidate, validator.score_levels(), 0)
    ):
        return None
    return include_column(validator, candidate, tokenization.format_comment())


class _TokenizationSearch:
    """Counts each type of n-gram once. A tokenisation's terms are then sums over its types.

    Args:
        validator: The cases to score.
        texts: The text of each case.
        scale: The number of rows in the data per sampled row.
    """

    def __init__(self, validator: ColumnCrossValidator, texts: pa.Array, scale: float) -> None:
        self._validator = validator
        self._holdouts: dict[NgramType, LeaveOneOut] = {}
        self._stored_counts: dict[NgramType, int] = {}
        self._expected_counts: dict[NgramType, float] = {}
        self._sums: dict[tuple[NgramType, float], HoldoutSums] = {}
        self._error_counts: dict[_Tokenization, float] = {}
        self._max_token_count = min(MAX_LEVELS, MAX_CELLS / validator.class_count) / 2
        input = TokenInput(
            feature="",
            columns=(),
            word_rules=2,
            max_ngram=_MAX_WORD_NGRAM,
            char_ngrams=(1, _MAX_CHAR_NGRAM),
            binary=True,
        )
        weights = validator.case_weights
        aggregator = ClassAggregator(validator.class_indices, validator.class_count, weights)
        for ngram_type, x in iter_counts_by_type(input, texts):
            row_counts = np.bincount(x.columns, weights[x.rows], x.shape[1])
            # By Heaps' law the vocabulary grows as a power of the rows; the singleton fraction estimates it.
            token_count = max(1, np.count_nonzero(row_counts))
            self._expected_counts[ngram_type] = token_count * scale ** (np.sum(row_counts == 1) / token_count)
            is_stored = row_counts >= _MIN_ROWS
            self._stored_counts[ngram_type] = stored_count = int(np.count_nonzero(is_stored))
            if stored_count <= self._max_token_count:
                is_kept, columns = is_stored[x.columns], np.cumsum(is_stored) - 1
                x = CooMatrix(x.rows[is_kept], columns[x.columns[is_kept]], None, (x.shape[0], stored_count))
                counts = aggregator.sum_values(x)
                self._holdouts[ngram_type] = LeaveOneOut(
                    x, counts, validator.class_indices, weights, weights, _MIN_ROWS
                )

    def select_tokenization(self) -> tuple[_Tokenization, Candidate] | None:
        """Return plain words, or else the smallest vocabulary, among those close to the best.

        The log loss must be close to the lowest, and the error count to the lowest among those.

        The search is by coordinate: first the character n-grams, then the word n-grams, then `alpha`.
        The result is None if no token would be stored.
        """
        candidates: dict[_Tokenization, Candidate] = {}

        def find_best(tokenizations: list[_Tokenization]) -> _Tokenization | None:
            for tokenization in tokenizations:
                if tokenization not in candidates and self._is_feasible(tokenization):
                    candidates[tokenization] = self._score_tokenization(tokenization, _INITIAL_ALPHA)
            return min(candidates, key=lambda tokenization: candidates[tokenization].total_loss, default=None)

        find_best([_Tokenization(2, None), *(_Tokenization(1, char_range) for char_range in _CHAR_RANGES)])
        char_ranges = sorted(
            (item for item in candidates if item.char_ngrams), key=lambda item: candidates[item].total_loss
        )
        best = find_best(
            [
                _Tokenization(max_ngram, item.char_ngrams)
                for item in char_ranges[:2]
                for max_ngram in range(_MAX_WORD_NGRAM + 1)
            ]
            or [_Tokenization(0, (1, 2))]
        )
        if best is None:
            return None
        error_counts = {
            item: self._error_counts[item]
            for item in candidates
            if not self._is_clearly_better(candidates[best], candidates[item])
        }
        max_error_count = (1 + _ERROR_TOLERANCE) * min(error_counts.values()) + _ERROR_COUNT_MARGIN
        close = [item for item, error_count in error_counts.items() if error_count <= max_error_count]
        selected = _WORDS if _WORDS in close else min(close, key=self._count_stored_tokens)
        return selected, self._tune_alpha(selected, candidates[selected])

    def _is_feasible(self, tokenization: _Tokenization) -> bool:
        """Return whether it stores a token, and stays within the size limit on all rows. Words always may."""
        ngram_types = list(tokenization.iter_ngram_types())
        if not all(map(self._holdouts.__contains__, ngram_types)) or not self._count_stored_tokens(
            tokenization
        ):
            return False
        return tokenization == _WORDS or (
            sum(map(self._expected_counts.__getitem__, ngram_types)) <= self._max_token_count
        )

    def _count_stored_tokens(self, tokenization: _Tokenization) -> int:
        return sum(map(self._stored_counts.__getitem__, tokenization.iter_ngram_types()))

    def _is_clearly_better(self, first: Candidate, second: Candidate) -> bool:
        is_large = first.total_loss < (1 - _LOSS_TOLERANCE) * second.total_loss
        return is_large and self._validator.is_significantly_better(first, second, 1)

    def _tune_alpha(self, tokenization: _Tokenization, best: Candidate) -> Candidate:
        initial = best
        for alphas in _ALPHA_STEPS:
            for alpha in alphas if best is initial else ():
                if (candidate := self._score_tokenization(tokenization, alpha)).total_loss >= best.total_loss:
                    break
                best = candidate
        return best

    def _score_tokenization(self, tokenization: _Tokenization, alpha: float) -> Candidate:
        for ngram_type in tokenization.iter_ngram_types():
            if (ngram_type, alpha) not in self._sums:
                self._sums[ngram_type, alpha] = self._holdouts[ngram_type].compute_sums(alpha)
        sums = reduce(add, (self._sums[ngram_type, alpha] for ngram_type in tokenization.iter_ngram_types()))
        validator = self._validator
        losses, errors = _compute_losses(sums.compute_terms(validator.class_indices, True), validator)
        self._error_counts[tokenization] = float(validator.case_weights @ errors)
        return Candidate(tokenization.build_settings(alpha), losses, float(validator.case_weights @ losses))


def _compute_losses(terms: Floats, validator: ColumnCrossValidator) -> tuple[Floats, Floats]:
    """Return each case's log loss and 0-1 loss under the best weight for `terms`, by damped Newton steps."""
    class_indices, case_weights = validator.class_indices, validator.case_weights
    prior = np.bincount(class_indices, case_weights) / case_weights.sum()
    terms -= terms.max(axis=0)
    true_terms, weight = terms[class_indices, np.arange(len(class_indices))], 0.5
    for _ in range(12):
        moments = np.exp(np.maximum(weight * terms, -200))
        normalizers = prior @ moments
        losses = np.log(normalizers / prior[class_indices]) - weight * true_terms
        means = prior @ np.multiply(moments, terms, out=moments) / normalizers
        variances = prior @ np.multiply(moments, terms, out=moments) / normalizers - means**2
        step = case_weights @ (true_terms - means) / max(case_weights @ variances, 1e-12)
        if abs(step) < 0.02 * weight or (step > 0 and weight >= 4):
            break
        weight = min(max(weight + step, weight / 2), 2 * weight)
    is_error = (weight * terms + np.log(prior)[:, None]).argmax(axis=0) != class_indices
    return np.minimum(losses, _MAX_CASE_LOSS), is_error.astype(float)

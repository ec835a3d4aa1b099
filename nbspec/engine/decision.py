"""Converts scores of shape (classes, rows) to probabilities, predictions and rankings."""

import math

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.engine.row_errors import RowErrorCollector

TIE_TOLERANCE = 1e-12
"""Scores within this distance are tied, and a probability within this distance of a threshold reaches it.

The order of summation, which differs between runtimes, then does not decide a prediction.
"""

LOWEST_FLOAT = np.finfo(float).min

_MIN_EXPONENT = -700
_MIN_ODDS_CELLS = 1024
_MAX_SELECTION_PASSES = 16  # above this, sorting is faster
_NO_POSSIBLE_CLASS_MESSAGE = (
    "no class is possible for this row: each has a probability of 0, or its values overflow float64"
)


def compute_max_scores(scores: Floats, collector: RowErrorCollector) -> Floats:
    """Return each row's maximum score, and record an error for each row where it is not finite."""
    max_scores = np.maximum.reduce(scores)
    if not math.isfinite(max_scores.dot(max_scores)):
        collector.record_errors(
            np.flatnonzero(~np.isfinite(max_scores)),
            _NO_POSSIBLE_CLASS_MESSAGE,
            hint="if `alpha` is 0, raise it",
        )
    return max_scores


def validate_scores(scores: Floats, collector: RowErrorCollector) -> Floats:
    """Return `scores` unchanged, and record an error for each row that has no possible class."""
    compute_max_scores(scores, collector)
    return scores


def compute_probabilities(scores: Floats, collector: RowErrorCollector) -> Floats:
    """Return the softmax over classes, computed in place."""
    if not (len(scores) > 1 and scores.size >= _MIN_ODDS_CELLS and _convert_to_odds(scores)):
        scores -= compute_max_scores(scores, collector)
        _exponentiate_in_place(scores)
    scores /= np.add.reduce(scores)
    return scores


def _convert_to_odds(scores: Floats) -> bool:
    """Replace `scores` by the odds against the first class, and return True, unless they could overflow.

    `exp` dominates a softmax. This saves one class of it, and the mispredicted branch of each exp(0).
    """
    log_odds = scores[1:] - scores[0]
    if not (log_odds.min() > _MIN_EXPONENT and log_odds.max() < -_MIN_EXPONENT - 20):
        return False
    np.exp(log_odds, out=scores[1:])
    scores[0] = 1
    return True


def compute_log_probabilities(scores: Floats, collector: RowErrorCollector) -> Floats:
    """Return the log-softmax over classes, computed in place."""
    scores -= compute_max_scores(scores, collector)
    scores -= np.log(np.add.reduce(_exponentiate_in_place(scores.copy())))
    return scores


def _exponentiate_in_place(scores: Floats) -> Floats:
    """`exp` is ten times slower when it underflows, so large arrays flush results below 1e-304 to 0."""
    if scores.size < 512 or scores.min() > _MIN_EXPONENT:
        return np.exp(scores, out=scores)
    is_representable = scores > _MIN_EXPONENT
    np.exp(scores.clip(_MIN_EXPONENT, 0, out=scores), out=scores)
    return np.multiply(scores, is_representable, out=scores)


def predict_class_indices(
    scores: Floats, collector: RowErrorCollector, thresholds: Floats | None = None
) -> Indices:
    """Return each row's predicted class index, or -1 for no prediction.

    `thresholds` has shape (classes,), with NaN for a class that has no threshold.
    """
    if thresholds is None:
        return argmax_with_tolerance(scores, compute_max_scores(scores, collector))
    is_possible = scores > -np.inf
    probabilities = compute_probabilities(scores.copy(), collector)
    reaches_threshold = is_possible & (probabilities >= thresholds[:, None] - TIE_TOLERANCE)
    is_candidate = np.where(
        reaches_threshold.any(axis=0), reaches_threshold, is_possible & np.isnan(thresholds)[:, None]
    )
    scores = np.where(is_candidate, scores, -np.inf)
    return np.where(is_candidate.any(axis=0), argmax_with_tolerance(scores, scores.max(axis=0)), -1)


def argmax_with_tolerance(scores: Floats, max_scores: Floats) -> Indices:
    """Return, for each row, the first index whose score is within `TIE_TOLERANCE` of `max_scores`."""
    is_tied = scores >= max_scores - TIE_TOLERANCE
    if len(max_scores) < 256:
        return is_tied.argmax(axis=0)
    # argmax would transpose the array. With descending ranks, the largest rank is the first tied index.
    ranks = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))
    return np.subtract(len(scores), np.maximum.reduce(is_tied * ranks[:, None]), dtype=np.intp)


def select_top_k(scores: Floats, count: int) -> Indices:
    """Return the indices of each row's `count` highest scores, of shape (count, rows).

    `scores` has shape (candidates, rows) and no NaN. The lower index wins a tie.
    """
    remaining, row_indices = np.maximum(scores, LOWEST_FLOAT), np.arange(scores.shape[1])
    order = np.empty((count, len(row_indices)), np.intp)
    uses_sort = count > _MAX_SELECTION_PASSES
    for indices in order[:1] if uses_sort else order:
        indices[:] = argmax_with_tolerance(remaining, remaining.max(axis=0))
        remaining[indices, row_indices] = -np.inf
    if uses_sort:
        order[1:] = np.argsort(-remaining.T, axis=1, kind="stable")[:, : count - 1].T
    return order

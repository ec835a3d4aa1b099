"""Monotonic constraints on the table of a binned feature, by isotonic regression."""

import numpy as np

from nbspec.common.types import Floats

_EMPTY_BIN_WEIGHT = 1e-9  # relative to the heaviest bin, so that an empty bin follows its neighbours


def fit_isotonic(values: Floats, weights: Floats) -> Floats:
    """Return the non-decreasing sequence nearest to `values` in weighted least squares.

    This is the pool-adjacent-violators algorithm. Both arrays have shape (bins,), and a weight may be 0.
    """
    weights = np.maximum(weights / (weights.max() or 1), _EMPTY_BIN_WEIGHT)
    blocks: list[tuple[float, float, int]] = []
    for mean, weight in zip(values.tolist(), weights.tolist(), strict=True):
        size = 1
        while blocks and blocks[-1][0] > mean:
            previous_mean, previous_weight, previous_size = blocks.pop()
            weight, size = weight + previous_weight, size + previous_size
            mean += (previous_mean - mean) * (previous_weight / weight)
        blocks.append((mean, weight, size))
    return np.repeat([mean for mean, _, _ in blocks], [size for _, _, size in blocks])


def project_monotonic(scores: Floats, bin_weights: Floats, class_index: int) -> Floats:
    """Return a copy of `scores`, of shape (cells, 2), whose log-odds of `class_index` never decrease.

    The constraint covers the first `len(bin_weights)` cells. They become ± half the log-odds, so that pooled
    bins are exactly equal.
    """
    bins = scores[: len(bin_weights)]
    log_odds = fit_isotonic(bins[:, class_index] - bins[:, 1 - class_index], bin_weights)
    return np.vstack([np.outer(log_odds, [-0.5, 0.5] if class_index else [0.5, -0.5]), scores[len(bins) :]])

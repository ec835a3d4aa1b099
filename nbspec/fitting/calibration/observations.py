"""The number of independent observations behind weighted or duplicated rows.

A weight can be a count of independent rows, as in aggregated data, or can only rescale one observation, as a
survey weight or oversampling does. Treating the second as the first leaks labels between folds.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nbspec.common.types import Floats, Indices, Mask
from nbspec.fitting.calibration.sampler import Sample

_MIN_COLLISION_RATE = 0.1
_MIN_REPEATED_FRACTION = 0.1
_MIN_ROWS_FOR_UNIT = 30
_KISH_QUANTILE = 0.98


def count_observations(
    sample: Sample, class_indices: Indices, compute_log_probabilities: Callable[[], Floats]
) -> Floats:
    """Return the number of independent observations, at least 1, behind each distinct sampled row.

    A row counts more than once only if chance can explain its recurrence: it occurs in another class too,
    or its probability times the number of distinct rows in its class is not negligible.

    Args:
        class_indices: Each row's class, of shape (rows,).
        compute_log_probabilities: Returns each row's log probability in its class.
    """
    weights, multiplicities = sample.weights, sample.multiplicities
    observations = np.ones(len(weights))
    if (weights == weights[0]).all() and len(weights) >= _MIN_ROWS_FOR_UNIT:
        return observations
    _, inverse, occurrences = np.unique(sample.row_hashes, return_inverse=True, return_counts=True)
    collision_rates = np.bincount(class_indices)[class_indices] * np.exp(compute_log_probabilities())
    can_recur = (occurrences[inverse] > 1) | (collision_rates >= _MIN_COLLISION_RATE)
    if not can_recur.any():
        return observations
    is_aggregated = (weights % 1 == 0).all() and (
        multiplicities[can_recur] > 1
    ).mean() < _MIN_REPEATED_FRACTION
    amounts = weights if is_aggregated else multiplicities
    for rows in _split_by_class(class_indices):
        observations[rows] = amounts[rows] / _estimate_unit(amounts[rows], can_recur[rows])
    return np.where(can_recur, np.maximum(observations, 1), 1)


def _estimate_unit(amounts: Floats, can_recur: Mask) -> float:
    """Return the amount that represents one observation, given the integer amounts of one class."""
    if len(amounts) < _MIN_ROWS_FOR_UNIT or amounts.max() >= 2**63:
        return 1
    if can_recur.mean() < 0.75:
        return float(np.quantile(amounts, 0.25, method="lower"))
    return float(np.gcd.reduce(amounts.astype(np.int64)))


def compute_kish_scale(weights: Floats, observations: Floats) -> float:
    """Return Kish's effective sample size divided by the total weight.

    The weight of an observation is winsorised, so that a few heavily duplicated rows do not decide it.
    """
    unit_weights = weights / observations
    limit = np.quantile(unit_weights, _KISH_QUANTILE, method="lower")
    relative = np.minimum(unit_weights / limit, 1)
    return float(observations @ relative / (observations @ relative**2) / limit)


def compute_class_scales(
    class_indices: Indices, weights: Floats, observations: Floats, class_count: int
) -> Floats:
    """Return `compute_kish_scale` for each class, or 0 for a class without rows."""
    scales = np.zeros(class_count)
    for rows in _split_by_class(class_indices):
        scales[class_indices[rows[0]]] = compute_kish_scale(weights[rows], observations[rows])
    return scales


def _split_by_class(class_indices: Indices) -> Sequence[Indices]:
    order = np.argsort(class_indices, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(class_indices[order])) + 1)

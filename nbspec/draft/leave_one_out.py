"""Closed-form leave-one-out log loss of one column, as a gain in nats over predicting the class prior."""

import numpy as np

from nbspec.common.types import Floats, Indices, Mask

SIGNIFICANT_GAIN = 8.0
"""The variance of a log-likelihood ratio is about twice its mean, so this gain is 2 standard errors."""

_MIN_FLAG_GAIN = 1.5
_PRIOR_ROW_COUNTS = np.array([0.1, 2, 8, 32, 128])[:, None]  # strengths of the shrinkage to the prior
_TERM_WEIGHTS = np.array([1, 0.7, 0.4, 0.15])[:, None, None]  # weights that calibration may learn


def count_classes(
    cell_indices: Indices, cell_count: int, class_indices: Indices, class_count: int
) -> Indices:
    """Return the row counts, of shape (cell_count, class_count). A cell index of -1 is not counted."""
    flat_indices = (cell_indices + np.intp(1)) * class_count + class_indices
    return np.bincount(flat_indices, minlength=(cell_count + 1) * class_count).reshape(-1, class_count)[1:]


def compute_prior_loss(class_counts: Indices) -> float:
    """Return the total log loss of predicting the class fractions."""
    class_counts = class_counts[class_counts > 0]
    return float(class_counts @ np.log(class_counts.sum() / class_counts))


def compute_table_gain(counts: Indices) -> float:
    """Return the gain of a table with these `counts`, of shape (cells, classes), at its best shrinkage."""
    cells, classes = np.nonzero(counts)
    if not len(cells):
        return 0
    weights, class_counts = counts[cells, classes], counts.sum(axis=0)
    gains = compute_case_gains(weights, counts.sum(axis=1)[cells], class_counts[classes] / class_counts.sum())
    return max(0.0, float(gains @ weights))


def compute_case_gains(
    case_counts: Floats | Indices, cell_counts: Floats | Indices, priors: Floats
) -> Floats:
    """Return the gain of one row of each case, which is a cell and a class, at the table's best shrinkage.

    Each argument has shape (cases,): the rows of the case, the rows of its cell, and the prior of its class.
    """
    gains = np.log(((case_counts - 1) / priors + _PRIOR_ROW_COUNTS) / (cell_counts - 1 + _PRIOR_ROW_COUNTS))
    return gains[(gains @ case_counts).argmax()]


def compute_gaussian_gain(values: Floats, counts: Indices) -> float:
    """Return the gain of a gaussian feature, at its best weight, or -inf if a class has under 3 values.

    Args:
        values: The distinct values, shape (values,).
        counts: Their row counts, shape (values, classes).
    """
    counts = counts[:, counts.any(axis=0)]
    if np.count_nonzero(counts, axis=0).min() < 3:
        return -np.inf
    row_counts = counts.sum(axis=0)
    means = values @ counts / row_counts
    value_indices, classes = np.nonzero(counts)
    weights, cases = counts[value_indices, classes], np.arange(len(classes))
    squares = (values[value_indices] - means[:, None]) ** 2
    sums_of_squares = np.bincount(classes, weights * squares[classes, cases])
    variances = (sums_of_squares / row_counts)[:, None]
    terms = -0.5 * (squares / variances + np.log(variances))
    # Downdate the moments of each case's class, as in Welford's algorithm.
    remaining, ratios = row_counts[classes] - 1, row_counts[classes] / (row_counts[classes] - 1)
    held_out_variances = (sums_of_squares[classes] - ratios * squares[classes, cases]) / remaining
    terms[classes, cases] = -0.5 * (
        ratios**2 * squares[classes, cases] / held_out_variances + np.log(held_out_variances)
    )
    terms = np.maximum(terms - terms.max(axis=0), -30)
    normalizers = row_counts / row_counts.sum() @ np.exp(_TERM_WEIGHTS * terms)
    gain = float(((_TERM_WEIGHTS[:, 0] * terms[classes, cases] - np.log(normalizers)) @ weights).max())
    return max(0.0, gain) if np.isfinite(gain) else -np.inf


def is_flag_predictive(flags: Mask, class_indices: Indices, class_count: int) -> bool:
    """Return whether a boolean of each row, such as being missing, predicts the held-out classes."""
    if not flags.any() or flags.all():
        return False
    return (
        compute_table_gain(count_classes(flags.astype(np.intp), 2, class_indices, class_count))
        > _MIN_FLAG_GAIN
    )

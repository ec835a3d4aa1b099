"""The population stability index, Σ (a − e) ln(a / e), and its shrinkage for sampling noise."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nbspec.common.types import Floats

CRITICAL_Z = 4.0
"""The standard errors up to which a difference counts as noise: a one-sided tail of about 3 in 100,000."""

_MIN_DATA_ROWS, _MIN_FIT_ROWS = 5, 10  # expected in a pooled cell
_MIN_FRACTION = 1e-6
_MIN_DECILE_FRACTION = 1e-4
_DECILE_EDGES = [NormalDist().inv_cdf(index / 10) for index in range(1, 10)]
_DISCOUNT_RANGE = (0.3, 0.7)


class SampleSizes(NamedTuple):
    """The effective row counts of the fit (infinite for given parameters) and of the data."""

    fit: float
    data: float

    @property
    def variance_factor(self) -> float:
        """The variance of a difference of means, per unit of variance."""
        return 1 / self.fit + 1 / self.data

    def scale_by(self, fit_fraction: float, data_fraction: float) -> "SampleSizes":
        return SampleSizes(
            max(1, self.fit * max(fit_fraction, _MIN_FRACTION)), max(1, self.data * data_fraction)
        )


class Index(NamedTuple):
    """An index, after and before shrinkage."""

    psi: float
    raw_psi: float


def shrink_index(raw_psi: float, statistic: float, critical_value: float) -> Index:
    """Apply the non-negative garrote: 0 up to `critical_value`, and close to `raw_psi` well above it."""
    return Index(
        raw_psi * (1 - (critical_value / statistic) ** 2) if statistic > critical_value else 0.0, raw_psi
    )


def compute_terms(expected: Floats, observed: Floats, sizes: SampleSizes) -> Floats:
    """Return each cell's term. An empty cell counts as half a row, or as the other side if that is less."""
    e = np.where(expected > 0, expected, np.minimum(observed, max(0.5 / sizes.fit, _MIN_FRACTION)))
    a = np.where(observed > 0, observed, np.minimum(expected, 0.5 / sizes.data))
    return np.where(e == a, 0, (a - e) * np.log(a / e))


def compare_cells(expected: Floats, observed: Floats, sizes: SampleSizes, fixed_count: int = 0) -> Index:
    """Compare two arrays of fractions. Rare cells are pooled in order, except for the last `fixed_count`.

    Without drift, the index divided by `sizes.variance_factor` has a chi-squared distribution.
    """
    min_fraction = max(_MIN_DATA_ROWS / sizes.data, _MIN_FIT_ROWS / sizes.fit)
    is_rare = expected < min_fraction
    is_rare[len(expected) - fixed_count :] = False
    pool_indices = (expected[is_rare].cumsum() / min_fraction).astype(np.intp)
    e, a = (np.r_[side[~is_rare], np.bincount(pool_indices, side[is_rare])] for side in (expected, observed))
    raw_psi, degrees = float(compute_terms(e, a, sizes).sum()), max(1, int(np.count_nonzero(e + a)) - 1)
    variance = 2 / (9 * degrees)
    critical_value = degrees * (1 - variance + CRITICAL_Z * math.sqrt(variance)) ** 3  # Wilson-Hilferty
    return shrink_index(raw_psi, raw_psi / sizes.variance_factor, float(critical_value))


def compare_normals(mean_shift: float, fit_std: float, data_std: float) -> float:
    """Return the index between two normal distributions, over the deciles of the first."""
    if not (scale := max(fit_std, data_std, abs(mean_shift))):
        return 0.0
    fit_std, data_std = (max(std / scale, 1e-9) for std in (fit_std, data_std))
    cdf = NormalDist(mean_shift / scale, data_std).cdf
    observed = np.maximum(
        np.diff([0, *(cdf(edge * fit_std) for edge in _DECILE_EDGES), 1]), _MIN_DECILE_FRACTION
    )
    return float((observed - 0.1) @ np.log(observed / 0.1))


def estimate_unseen_rows(counts: Floats, min_count: int = 1) -> tuple[float, float]:
    """Return the Good-Turing count of new occurrences that are unknown, and the count that the fit dropped.

    The frequencies of counts below `min_count` are extrapolated by the power law of a Pitman-Yor process.
    """
    frequency, next_frequency = (
        float(np.count_nonzero(counts.round().clip(1) == k)) for k in (min_count, min_count + 1)
    )
    boundary_count, dropped_count = min_count * frequency, 0.0
    discount = float(
        np.clip(min_count - (min_count + 1) * next_frequency / max(frequency, 1), *_DISCOUNT_RANGE)
    )
    for count in range(min(min_count, 10_000) - 1, 0, -1):
        frequency *= (count + 1) / (count - discount)
        dropped_count += count * frequency
    return boundary_count + dropped_count, dropped_count


def discount_fractions(fractions: Floats, total: float) -> Floats:
    """Return `fractions` with the sum `total`, by absolute discounting: each loses the same amount."""
    discounted = np.maximum(fractions - (fractions.sum() - total) / max(1, len(fractions)), 0)
    return discounted * (total / (discounted.sum() or 1))

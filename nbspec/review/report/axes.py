"""The bins and tick marks of a numeric feature's chart."""

import numpy as np

from nbspec.common.types import Floats, Mask
from nbspec.families.distributions import NormalDistribution, PoissonDistribution
from nbspec.review.report.number_format import format_number

_BIN_COUNT = 32

Ticks = list[tuple[float, str]]
"""Tick marks, each as its position on the axis from 0 to 1 and its label."""


def compute_bin_edges(distribution: NormalDistribution | PoissonDistribution, class_mask: Mask) -> Floats:
    """Return equal-width bins that cover nearly all the mass of each class in `class_mask`.

    For a Poisson distribution, every bin holds the same number of integers.
    """
    if isinstance(distribution, PoissonDistribution):
        rate = np.minimum(distribution.rate[class_mask], 1e300)
        low, high = np.floor(max(0, (rate - 4 * rate**0.5).min())), np.ceil((rate + 4 * rate**0.5).max() + 2)
        step = np.ceil((high - low + 1e-9 * high) / _BIN_COUNT)
        return low - 0.5 + step * np.arange(np.ceil((high - low) / step) + 2)
    mean, std = distribution.mean[class_mask].clip(-1e300, 1e300), distribution.std[class_mask]
    half_width = np.maximum(3.5 * std, 1e-12 * abs(mean))
    return np.linspace((mean - half_width).min(), (mean + half_width).max(), _BIN_COUNT + 1)


def compute_ticks(edges: Floats, is_log: bool = False, min_step: float = 0.0) -> Ticks:
    """Return two to five ticks at round values. With `is_log`, `edges` are natural logarithms."""
    low, high = float(edges[0]), float(edges[-1])
    if not is_log:
        values, step = find_round_values(low, high, min_step)
        coordinates = values
    elif high - low < 3 or max(-low, high) > 700:
        minimum, maximum = np.exp(np.clip([low, high], -700, 700))
        values, step = find_round_values(minimum, maximum, 0)
        coordinates = np.log(np.maximum(values, 1e-320))
    else:
        exponents, _ = find_round_values(low / np.log(10), high / np.log(10), 1)
        values, step = 10.0**exponents, 0.0
        values = np.sort(np.r_[values / 10 * 3, values, values[-1] * 3]) if len(values) < 3 else values
        coordinates = np.log(values)
    candidates = zip(((coordinates - low) / (high - low)).tolist(), values.tolist(), strict=True)
    ticks = [(position, format_number(value, step)) for position, value in candidates if 0 <= position <= 1]
    return ticks[::2] if sum(len(label) for _, label in ticks) > 26 else ticks


def find_round_values(low: float, high: float, min_step: float) -> tuple[Floats, float]:
    """Return the multiples in [low, high] of a step of 1, 2 or 5 times a power of 10, and that step."""
    target_step = max((high - low) / 5, min_step, 1e-300)
    steps = 10.0 ** np.floor(np.log10(target_step)) * np.array([1, 2, 5, 10])
    step = float(steps[steps >= target_step][0])
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step, step

"""Number formatting for reports."""

import numpy as np


def format_number(value: float, resolution: float = 0.0) -> str:
    """Format `value` with 3 significant digits, or enough to resolve a difference of `resolution`."""
    digits = 3
    if 0 < resolution < abs(value) < np.inf and abs(value) < 1e9 * resolution:
        digits = max(3, int(np.floor(np.log10(abs(value))) - np.floor(np.log10(resolution))) + 1)
    if 1e-4 <= abs(value) < 1e12:
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:,.{digits}g}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, which is 0% or 100% only for exactly 0 or 1."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.0%}" if fraction in (0, 1) else f"{fraction:.1%}"


def format_ratio(ratio: float) -> str:
    """Format a likelihood ratio of one class to the other classes."""
    return "only here" if ratio > 1e9 else f"{ratio:.1f}×" if ratio < 9.95 else f"{ratio:,.0f}×"


def format_rate(rate: float | None) -> str:
    """Format an event rate with at least 2 significant digits, or an undefined one as a dash."""
    if rate is None or np.isnan(rate):
        return "–"
    return f"{100 * rate:.2g}%" if 1e-6 <= rate < 0.01 else format_percent(rate)


def format_odds_ratio(log_ratio: float) -> str:
    """Format a multiplicative effect from its natural logarithm."""
    if np.isnan(log_ratio):
        return "–"
    if abs(log_ratio) > np.log(1000):
        return ">1,000×" if log_ratio > 0 else "<0.001×"
    ratio = np.exp(log_ratio)
    return f"{ratio:.2g}×" if ratio < 0.1 else f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.0f}×"

"""Drift of numbers, counts and flags, from the moments of their columns."""

import math
from dataclasses import replace

import numpy as np

from nbspec.common.types import Floats
from nbspec.families.distributions import (
    BernoulliDistribution,
    LognormalDistribution,
    MultinomialDistribution,
    NormalDistribution,
    PoissonDistribution,
    normalize_columns,
)
from nbspec.families.statistics import safe_divide
from nbspec.review.drift import psi
from nbspec.review.drift.context import FeatureContext, add_missing_drift, add_shares
from nbspec.review.drift.psi import CRITICAL_Z, Index, SampleSizes
from nbspec.review.drift.result import Change, FeatureDrift
from nbspec.review.drift.summaries import Moments

_MIN_KURTOSIS = 9.0
_COLLAPSE_RATIO = 50.0**-2
_MIN_SCALE_RATIO, _MIN_RESCALED_ROWS = 12, 30
_MAX_FIT_LOG_VARIANCE = 0.25
_DISPERSION_ROWS = 30  # below this, a count is assumed to be more dispersed than a geometric one


def compare_normal(
    distribution: NormalDistribution, moments: Moments, context: FeatureContext
) -> FeatureDrift:
    """Compare the mean and the variance, which are all that the fit records and hold for any shape."""
    drift = _measure_missing(moments, context)
    weights, means, variances = context.class_shares, distribution.mean, distribution.std**2
    if statistics := context.statistics:
        weights = normalize_columns(statistics["rows"] * context.row_shares)
        means, variances = statistics["mean"], statistics["variance"]
        drift = replace(drift, fit_missing_rate=context.compute_fit_missing(statistics["rows"]))
    if drift.missing_rate < 1 and weights.any():
        mean = float(weights @ means)
        fit_moments = mean, float(weights @ (variances + (means - mean) ** 2))
        sizes = context.get_present_sizes(drift)
        is_rescaled = _is_rescaled(moments, fit_moments, means[weights > 0], variances[weights > 0], sizes)
        index, changes = _compare_mean_and_variance(moments, fit_moments, is_rescaled, sizes)
        by_name = tuple(sorted(changes, key=lambda change: change.statistic))
        drift = replace(drift, **index._asdict(), moved=tuple(changes), statistics=by_name)
    return add_missing_drift(drift, context)


def compare_lognormal(
    distribution: LognormalDistribution, moments: Moments, context: FeatureContext
) -> FeatureDrift:
    def convert_from_logarithm(change: Change) -> Change:
        fit, data = np.exp(np.minimum([change.fit, change.data], 700)).tolist()
        return change if change.level else Change(f"geometric {change.statistic}", None, fit, data)

    drift = compare_normal(distribution, moments, context)
    return replace(
        drift,
        moved=tuple(map(convert_from_logarithm, drift.moved)),
        statistics=tuple(map(convert_from_logarithm, drift.statistics)),
    )


def compare_poisson(
    distribution: PoissonDistribution, moments: Moments, context: FeatureContext
) -> FeatureDrift:
    drift, fit_mean = _measure_missing(moments, context), float(distribution.rate @ context.class_shares)
    if statistics := context.statistics:
        total, rows = context.convert_to_rates(np.array([statistics["total"], statistics["rows"]])).tolist()
        fit_mean = total / (rows or 1)
        drift = replace(drift, fit_missing_rate=context.compute_fit_missing(statistics["rows"]))
    return _compare_count_mean(drift, moments, fit_mean, context)


def compare_flags(
    distribution: BernoulliDistribution, moments: Moments, context: FeatureContext
) -> FeatureDrift:
    """Return the highest index of any column, with a Bonferroni correction for their number."""
    drift, expected = _measure_missing(moments, context), distribution.probabilities @ context.class_shares
    names = distribution.names if context.feature.is_vector_valued else ("true",)
    if statistics := context.statistics:
        present = statistics["rows"] if "rows" in statistics else statistics["counts"].vectors.sum(axis=0)
        if "missing" in statistics:
            present = present - statistics["missing"].select_rows(names)
        true_rates = context.convert_to_rates(statistics["counts"].select_rows(names))
        expected = safe_divide(true_rates, context.convert_to_rates(present))
        drift = replace(drift, fit_missing_rate=context.compute_fit_missing(present))
    observed, sizes = np.where(moments.weight > 0, moments.mean, expected), context.get_present_sizes(drift)
    false_terms = psi.compute_terms((1 - expected).clip(0), (1 - observed).clip(0), sizes)
    raw_psi = float((psi.compute_terms(expected, observed, sizes) + false_terms).max())
    critical_value = CRITICAL_Z**2 + 4 * math.log(len(names))
    index = psi.shrink_index(raw_psi, raw_psi / sizes.variance_factor, critical_value)
    drift = add_shares(replace(drift, **index._asdict()), names, expected, observed, sizes)
    return add_missing_drift(drift, context)


def compare_counts(
    distribution: MultinomialDistribution, moments: Moments, context: FeatureContext
) -> FeatureDrift:
    """Compare the columns' shares or, for one column of a shared multinomial, its mean per row."""
    drift, expected = _measure_missing(moments, context), distribution.probabilities @ context.class_shares
    if statistics := context.statistics:
        expected = context.convert_to_rates(statistics["counts"].select_rows(distribution.names))
    if context.feature.is_vector_valued:
        expected, observed = normalize_columns(expected), normalize_columns(moments.mean * moments.weight)
        sizes = context.get_present_sizes(drift)
        drift = replace(drift, **psi.compare_cells(expected, observed, sizes)._asdict())
        return add_missing_drift(add_shares(drift, distribution.names, expected, observed, sizes), context)
    if not statistics:  # given probabilities do not determine a mean
        return replace(drift, psi=None, raw_psi=None)
    return _compare_count_mean(drift, moments, float(expected[0]) / ((1 - drift.missing_rate) or 1), context)


def _measure_missing(moments: Moments, context: FeatureContext) -> FeatureDrift:
    present_rate = float(moments.weight.mean()) / context.total_weight
    return FeatureDrift(missing_rate=max(0, round(1 - present_rate, 12)))


def _compare_count_mean(
    drift: FeatureDrift, moments: Moments, fit_mean: float, context: FeatureContext
) -> FeatureDrift:
    """Compare the mean of a count. The fit records no variance, so the overdispersion is the data's."""
    if drift.missing_rate == 1:
        return add_missing_drift(drift, context)
    mean, variance, sizes = moments.mean[0], moments.variance[0], context.get_present_sizes(drift)
    dispersion = np.fmax(2 * (variance - mean) / mean**2, _DISPERSION_ROWS / sizes.data)
    statistic = (mean - fit_mean) ** 2 / np.fmax(variance, fit_mean + dispersion * np.square(fit_mean))
    std = math.sqrt(np.nan_to_num(np.fmax(variance, fit_mean)))
    raw_psi = psi.compare_normals(float(mean - fit_mean), std, std)
    index = psi.shrink_index(raw_psi, float(statistic) / sizes.variance_factor, CRITICAL_Z**2)
    changes = (Change("mean", None, fit_mean, float(mean)),)
    return add_missing_drift(replace(drift, **index._asdict(), moved=changes, statistics=changes), context)


def _is_rescaled(
    moments: Moments,
    fit_moments: tuple[float, float],
    class_means: Floats,
    class_variances: Floats,
    sizes: SampleSizes,
) -> bool:
    """Detect a change of unit, which a heavy tail hides from tests of differences, by ratios of moments.

    The ratio is to the nearest class, so that one outlier in the fit does not explain it.
    """
    mean, variance = moments.mean[0], moments.variance[0]
    if moments.minimum[0] < 0 or class_means.min() <= 0:
        is_collapsed = 0 < variance < _COLLAPSE_RATIO * class_variances.min()
        return bool(is_collapsed and moments.fourth[0] / variance**2 < sizes.data / 4)
    log_ratio = np.log(mean / np.clip(mean, class_means.min(), class_means.max()))
    squared_cv, fit_squared_cv = variance / mean**2, fit_moments[1] / np.square(fit_moments[0])
    log_ratio_variance = squared_cv / sizes.data + min(fit_squared_cv / sizes.fit, _MAX_FIT_LOG_VARIANCE)
    # A sample without the fit's outliers has a low mean too, but it also has a lighter tail.
    lacks_outliers = log_ratio < 0 and squared_cv**2 < min(sizes.data, fit_squared_cv) / 2
    return bool(
        sizes.data >= _MIN_RESCALED_ROWS
        and squared_cv < sizes.data / 2.5  # otherwise the mean is that of one or two rows
        and not lacks_outliers
        and abs(log_ratio) > max(math.log(_MIN_SCALE_RATIO), CRITICAL_Z * np.sqrt(log_ratio_variance))
    )


def _compare_mean_and_variance(
    moments: Moments, fit_moments: tuple[float, float], is_rescaled: bool, sizes: SampleSizes
) -> tuple[Index, list[Change]]:
    """Return the index of one column, and its mean and standard deviation, the more significant first."""
    (fit_mean, fit_variance), mean = fit_moments, float(moments.mean[0])
    variance = float(np.nan_to_num(moments.variance[0], nan=1e300, posinf=1e300))
    changes = [
        Change("mean", None, fit_mean, mean),
        Change("sd", None, math.sqrt(fit_variance), math.sqrt(variance)),
    ]
    sample_kurtosis = float(np.nan_to_num(moments.fourth[0] / moments.variance[0] ** 2))
    rounding_variance = (1e-5 * min(abs(fit_mean), 1e150)) ** 2 * (fit_variance == 0)  # a constant as float32
    fit_variance, variance = max(fit_variance, rounding_variance), max(variance, rounding_variance)
    max_variance = max(fit_variance, variance, 1e-300)
    mean_statistic = min(abs(mean - fit_mean) / math.sqrt(max_variance), 1e50) ** 2
    kurtosis = _estimate_kurtosis(sample_kurtosis, fit_moments if moments.minimum[0] >= 0 else None)
    variance_statistic = (
        math.inf if is_rescaled else ((variance - fit_variance) / max_variance) ** 2 / (kurtosis - 1)
    )
    raw_psi = psi.compare_normals(mean - fit_mean, math.sqrt(fit_variance), math.sqrt(variance))
    index = psi.shrink_index(
        raw_psi, max(mean_statistic, variance_statistic) / sizes.variance_factor, CRITICAL_Z**2
    )
    return index, changes[::-1] if variance_statistic > mean_statistic else changes


def _estimate_kurtosis(sample_kurtosis: float, non_negative_moments: tuple[float, float] | None) -> float:
    """Return a high estimate, as a sample understates heavy tails.

    It is the greatest of a floor, four times the sample's excess and, for non-negative values, the kurtosis
    of the lognormal distribution with the fit's mean and variance.
    """
    estimates = [_MIN_KURTOSIS, 3 + 4 * (sample_kurtosis - 3)]
    if non_negative_moments and (mean := non_negative_moments[0]) > 0:
        w = 1 + min(math.sqrt(non_negative_moments[1]) / mean, 1e6) ** 2
        estimates.append(w**4 + 2 * w**3 + 3 * w**2 - 3)
    return max(estimates)

"""Gaussian: a number with a mean and a variance in each class."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Floats
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import FlooredQuadratic, Form, Quadratic
from nbspec.engine.inputs import Input, NumericInput
from nbspec.engine.readers.numbers import NumericReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import Problem, SpecError, quote_value
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import NormalDistribution
from nbspec.families.family import (
    MAX_FEATURE_PROBLEMS,
    EstimationContext,
    Family,
    FitContext,
    LearnedFeatures,
    get_floor_arguments,
    is_within_rows,
    require_values,
)
from nbspec.families.feature import Feature
from nbspec.families.statistics import Parameters, Statistics, safe_divide, subtract_with_tolerance

_STATISTIC_KEYS = ("rows", "mean", "variance")
_MIN_VARIANCE = 2.3e-308


class Gaussian(Family[NumericReader]):
    name = "gaussian"
    parameter_keys = ("mean", "variance")
    distribution_type = NormalDistribution

    def build_input(self, feature: Feature) -> Input:
        return NumericInput(**feature.numeric_arguments)

    def compute_statistics(
        self, reader: NumericReader, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        moments = aggregator.compute_moments(reader.read(errors.batch, errors))
        return dict(zip(_STATISTIC_KEYS, moments, strict=True))

    def merge_statistics(self, first: Statistics, second: Statistics) -> Statistics:
        """Use the pairwise update of Chan, Golub and LeVeque."""
        rows = first["rows"] + second["rows"]
        w1, w2 = safe_divide(first["rows"], rows), safe_divide(second["rows"], rows)
        delta = np.where(w1 * w2 > 0, second["mean"] - first["mean"], 0)
        mean = np.where(w1 >= w2, first["mean"] + delta * w2, second["mean"] - delta * w1)
        variance = w1 * first["variance"] + w2 * second["variance"] + (w1 * delta) * (w2 * delta)
        return {"rows": rows, "mean": mean, "variance": variance}

    def subtract_statistics(self, total: Statistics, subset: Statistics) -> Statistics | None:
        """Invert the pairwise update of `merge_statistics`."""
        rows = subtract_with_tolerance(total["rows"], subset["rows"])
        scale, fraction = safe_divide(total["rows"], rows), safe_divide(subset["rows"], total["rows"])
        delta = np.where(fraction > 0, total["mean"] - subset["mean"], 0)
        residual = total["variance"] - fraction * subset["variance"] - fraction * scale * delta**2
        mean_tolerance = 8 * self.compute_tolerance(total, "mean")
        tolerance = 8 * self.compute_tolerance(total, "variance") + scale * np.abs(delta) * mean_tolerance
        differs_without_rows = (rows == 0) & ((np.abs(delta) > mean_tolerance) | (residual > tolerance))
        if (rows < 0).any() or (residual < -tolerance).any() or differs_without_rows.any():
            return None
        mean = np.where(rows > 0, total["mean"] + fraction * scale * delta, 0)
        return {"rows": rows, "mean": mean, "variance": scale * np.maximum(residual, 0)}

    def scale_statistics(self, statistics: Statistics, factor: float) -> Statistics:
        return {**statistics, "rows": statistics["rows"] * factor}

    def compute_tolerance(self, statistics: Statistics, key: str) -> Floats:
        if key == "rows":
            return super().compute_tolerance(statistics, key)
        std = np.sqrt(statistics["variance"])
        mean_tolerance = 1e-13 * (np.abs(statistics["mean"]) + std)
        return mean_tolerance if key == "mean" else 2 * std * mean_tolerance

    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        for rows, mean, variance in zip(*(statistics[key] for key in _STATISTIC_KEYS), strict=True):
            yield {"rows": rows, "mean": mean, "variance": variance}

    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Apply `ddof` and variance smoothing. A class without values gets the pooled moments."""
        features = [feature for feature, _ in learned]
        rows, mean, variance = (np.array([entry[key] for _, entry in learned]) for key in _STATISTIC_KEYS)
        has_rows = rows > 0
        for index in np.flatnonzero(~has_rows.all(axis=1)):
            require_values(features[index], has_rows[index])
            fallback = "it takes the mean and variance of all classes"
            context.warn_if_empty(features[index], ~has_rows[index], fallback)
        pooled_mean, pooled_variance = _compute_pooled_moments(rows, mean, variance)
        is_constant = np.sqrt(pooled_variance) <= 1e-14 * np.abs(pooled_mean)
        pooled_variance[is_constant] = 0
        is_per_class = has_rows & ~is_constant
        is_degenerate, has_variance = is_per_class & (variance == 0), is_per_class & (variance > 0)
        for index in np.flatnonzero(is_degenerate.any(axis=1) & has_variance.any(axis=1)):
            classes = format_values(compress(context.classes, is_degenerate[index]))
            context.account.warnings.append(
                f"{quote_value(features[index].name)} has one value only in class {classes}, so any other "
                "value gives that class a probability near 0; consider `edges` or a categorical feature"
            )
        min_variance = np.where(has_variance, variance, np.inf).min(axis=1, keepdims=True)
        min_variance = np.where(np.isinf(min_variance), pooled_variance, min_variance)
        epsilon = _compute_smoothing(features, pooled_variance, min_variance, context)
        correction = np.where(rows >= context.ddof + 1, safe_divide(rows, rows - context.ddof), 1)
        variance = np.where(is_per_class, variance * correction, pooled_variance) + epsilon
        invalid_indices = np.flatnonzero(~((variance >= _MIN_VARIANCE) & (variance < np.inf)).all(axis=1))
        if invalid_indices.size:
            reported = invalid_indices[:MAX_FEATURE_PROBLEMS]
            raise SpecError([_build_variance_problem(features[index], variance[index]) for index in reported])
        mean = np.where(is_per_class, mean, pooled_mean)
        return ({"mean": m, "variance": v} for m, v in zip(mean, variance, strict=True))

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        variance = parameters["variance"]
        constant = -0.5 * (np.log(2 * np.pi) + np.log(variance))
        arrays = {"constant": constant, "scale": -0.5 / variance, "centre": parameters["mean"]}
        form: Form = Quadratic(**arrays)
        if feature.min_density:
            form = FlooredQuadratic(**arrays, **get_floor_arguments(feature.min_density, len(variance)))
        return TermComponent(self.build_input(feature), form)

    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> NormalDistribution:
        return self.distribution_type(parameters["mean"], np.sqrt(parameters["variance"]))

    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        return is_within_rows(increment["rows"], added_rows, total_rows)

    def has_observations(self, statistics: Statistics) -> bool:
        return bool(statistics["rows"].any())


def _compute_pooled_moments(rows: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance over all classes, each of shape (features, 1)."""
    fractions = rows / rows.sum(axis=1, keepdims=True)
    center = np.take_along_axis(mean, rows.argmax(axis=1)[:, None], axis=1)
    delta = np.where(rows > 0, mean - center, 0)
    shift = (fractions * delta).sum(axis=1, keepdims=True)
    return center + shift, (fractions * (variance + (delta - shift) ** 2)).sum(axis=1, keepdims=True)


def _compute_smoothing(
    features: list[Feature], pooled_variance: Floats, min_variance: Floats, context: EstimationContext
) -> Floats | float:
    """Return the amount to add to each variance. Both arrays have shape (features, 1)."""
    max_variance = pooled_variance[[feature.weight > 0 for feature in features]].max(initial=0) or 1.0
    if not isinstance(context.var_smoothing, str):
        return context.var_smoothing * max_variance
    default = 1e-9 * max_variance
    is_capped = (default > min_variance / 100) & (pooled_variance > 0)
    epsilon = np.where(is_capped, np.maximum(min_variance / 100, 1e-9 * pooled_variance), default)
    if names := [features[index].name for index in np.flatnonzero(epsilon < default)]:
        context.account.notes.append(
            f"variance smoothing is reduced for {format_values(names)}, "
            "whose variance is small relative to another column's"
        )
    return epsilon


def _build_variance_problem(feature: Feature, variance: Floats) -> Problem:
    reason, hint = "overflows float64", "rescale the column"
    if np.isfinite(variance).all():
        reason, hint = "is 0 or underflows in some class", "rescale the column, or raise `var_smoothing`"
    message = f"the variance of {quote_value(feature.name)} {reason}"
    return Problem(message, ("features", feature.name), at_key=True, hint=hint)

"""Arithmetic on stored statistics: adding, scaling and subtracting fits without their rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress

import numpy as np

from nbspec.common.formatting import format_count, format_values
from nbspec.common.types import Class
from nbspec.data.cells import to_level
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import FeatureStatistics, Fitted
from nbspec.errors import ErrorCode, KeyPath, Problem, SpecError, quote_value
from nbspec.families import FAMILIES
from nbspec.families.statistics import Statistics, subtract_with_tolerance
from nbspec.families.token_pruning import is_pruned, subtract_pruned
from nbspec.fitting.labels import Label, infer_classes

REFIT_HINT = "fit again on all the rows"

_MAX_CANCELLATION = 1e9  # leaves about 7 of float64's 16 digits


@np.errstate(all="ignore")
def add_fits(declaration: Declaration, fits: Sequence[Fitted]) -> Fitted:
    """Return the statistics of the rows of all `fits`, without a calibration or a ledger."""
    aligned = align_classes(declaration, fits)
    features = {}
    for feature in declaration.learned_features:
        statistics = [fit.features[feature.name].statistics for fit in aligned]
        merged = reduce(FAMILIES[feature.type].merge_statistics, statistics)
        features[feature.name] = FeatureStatistics(feature, merged)
    rows = np.sum([fit.rows for fit in aligned], axis=0)
    if not np.isfinite(rows.sum()):
        hint = f"rescale them, and {REFIT_HINT}"
        raise SpecError(
            "the weights are too large to sum in float64", code=ErrorCode.LIMIT_EXCEEDED, hint=hint
        )
    return Fitted(declaration.statistics_settings, aligned[0].classes, rows, features)


def scale_fit(fitted: Fitted, factor: float) -> Fitted:
    """Return the statistics of the same rows with every weight multiplied by `factor`."""
    if factor == 1:
        return fitted
    features = {}
    for name, entry in fitted.features.items():
        family = FAMILIES[entry.feature.type]
        statistics = family.drop_unobserved(entry.feature, family.scale_statistics(entry.statistics, factor))
        features[name] = FeatureStatistics(entry.feature, statistics)
    return Fitted(fitted.settings, fitted.classes, fitted.rows * factor, features)


@np.errstate(all="ignore")
def subtract_fit(declaration: Declaration, total: Fitted, subset: Fitted) -> Fitted:
    """Return the statistics of the rows of `total` that are not in `subset`, over the classes of both.

    Raises SpecError if no set of rows could give the difference.
    """
    total, subset = align_classes(declaration, [total, subset])
    rows = subtract_with_tolerance(total.rows, subset.rows)
    if (rows < 0).any():
        index = int(rows.argmin())
        message = (
            f"{format_count(subset.rows[index], 'row')} of class {quote_value(total.classes[index])} "
            f"cannot be taken from {total.rows[index]:,.15g}"
        )
        raise SpecError(build_fit_problem(message, ("fitted", "rows")))
    features = {}
    for feature in declaration.learned_features:
        family = FAMILIES[feature.type]
        pair = total.features[feature.name].statistics, subset.features[feature.name].statistics
        difference = (
            subtract_pruned(feature, *pair) if is_pruned(feature) else family.subtract_statistics(*pair)
        )
        if difference is None or not (
            is_pruned(feature) or family.validate_increment(feature, difference, rows, total.rows)
        ):
            message = (
                f"the statistics of {quote_value(feature.name)} over {format_count(total.rows.sum(), 'row')} "
                f"cannot include those of the {subset.rows.sum():,.15g} to subtract"
            )
            raise SpecError(build_fit_problem(message, ("features", feature.name)))
        features[feature.name] = FeatureStatistics(feature, difference)
    return Fitted(declaration.statistics_settings, total.classes, rows, features)


def remove_fit(declaration: Declaration, total: Fitted, subset: Fitted) -> Fitted:
    """Like `subtract_fit`, but without the classes, levels and tokens that no remaining row has.

    Also raises SpecError if no row remains, or if cancellation leaves a statistic too few digits.
    """
    total, subset = align_classes(declaration, [total, subset])
    remainder = subtract_fit(declaration, total, subset)
    if not remainder.rows.any():
        raise SpecError(
            build_fit_problem("no row would remain", ("fitted", "rows"), "delete `fitted` instead")
        )
    features = {}
    for name, entry in remainder.features.items():
        family = FAMILIES[entry.feature.type]
        statistics = _clear_rounding_residue(entry, total.features[name].statistics)
        features[name] = FeatureStatistics(entry.feature, family.drop_unobserved(entry.feature, statistics))
    classes = declaration.classes or list(compress(remainder.classes, remainder.rows))
    return replace(remainder, features=features).reorder_classes(classes)


def _clear_rounding_residue(remainder: FeatureStatistics, total: Statistics) -> Statistics:
    """Set to 0 the values that are within the rounding error of `total`, such as the variance of one row."""
    family, statistics = FAMILIES[remainder.feature.type], dict(remainder.statistics)
    for key, values in remainder.statistics.items():
        if isinstance(values, np.ndarray):
            tolerance = family.compute_tolerance(total, key)
            statistics[key] = np.where(np.abs(values) <= tolerance, 0.0, values)
            if (
                0
                < _MAX_CANCELLATION * family.compute_tolerance(remainder.statistics, key).max()
                < tolerance.max()
            ):
                name = quote_value(remainder.feature.name)
                message = f"their values of {name} are so extreme that the `{key}` of the other rows is lost"
                raise SpecError(message, code=ErrorCode.LIMIT_EXCEEDED, hint="fit again without them")
    return statistics


def align_classes(declaration: Declaration, fits: Sequence[Fitted]) -> list[Fitted]:
    """Return the fits, each with the classes that a single fit of all their rows would have."""
    spellings: dict[str | None, dict[Class, None]] = defaultdict(dict)
    ambiguous_levels = set()
    for fit in fits:
        level_counts: Counter[str | None] = Counter()
        for name in fit.classes if isinstance(fit.classes[0], str) else ():
            spellings[to_level(name)][name] = None
            level_counts[to_level(name)] += 1
        ambiguous_levels |= {level for level, count in level_counts.items() if count > 1}

    def find_text_spelling(name: Class) -> Class:
        """True, "true" and "True" are one class with its first text spelling, unless one fit has two."""
        level = to_level(name)
        if level not in ambiguous_levels:
            return name if declaration.classes else next(iter(spellings[level]), name)
        if not isinstance(name, str):
            candidates = format_values(spellings[level])
            message = f"the class {quote_value(name)} of one fit could be any of {candidates} in another"
            raise SpecError(build_fit_problem(message, ("target",), f"list the `classes`, and {REFIT_HINT}"))
        return name

    renamed = [tuple(map(find_text_spelling, fit.classes)) for fit in fits]
    fits = [
        fit if repr(names) == repr(fit.classes) else replace(fit, classes=names)
        for fit, names in zip(fits, renamed, strict=True)
    ]
    labels = (Label.from_class(name) for fit in fits for name in fit.classes)
    classes = declaration.classes or sorted(set(infer_classes(labels)))
    return [fit.reorder_classes(classes) for fit in fits]


def build_fit_problem(message: str, path: KeyPath, hint: str = REFIT_HINT) -> Problem:
    return Problem(message, path, at_key=True, code=ErrorCode.INCOMPATIBLE_FITS, hint=hint)

"""The change in a feature's distribution, as a Hellinger distance: one scale for every family."""

from collections.abc import Container, Sequence

import numpy as np

from nbspec.common.types import Class, Floats
from nbspec.families.distributions import ParameterComparison
from nbspec.families.feature import Feature
from nbspec.review.diff.levels import compute_token_evidence
from nbspec.review.diff.result import CHANGE_TOLERANCE, DistributionShift, ParameterChange

_MAX_PARAMETER_CHANGES = 10


def is_comparable(old: Feature, new: Feature) -> bool:
    """Return whether both features have distributions of the same type over the same sample space."""
    return _get_sample_space(old) == _get_sample_space(new)


def _get_sample_space(feature: Feature) -> tuple[object, ...]:
    date = feature.settings["date"] or {}
    axes = [(_get_sample_space(axis), axis.levels) for axis in feature.axes]
    return feature.type, feature.edges, feature.is_vector_valued, date.get("part"), "since" in date, axes


@np.errstate(all="ignore")
def compute_shift(
    feature: Feature,
    comparison: ParameterComparison,
    classes: Sequence[Class],
    prior: Floats,
    rare_names: Container[str],
) -> DistributionShift | None:
    """Summarise `comparison`, which is over `classes`. Return None if it shows rounding error only."""
    distance = float(np.sqrt(comparison.squared_distances.max().clip(0, 1)))
    if not distance > CHANGE_TOLERANCE:
        return None
    is_listed = comparison.contributions > CHANGE_TOLERANCE**2
    is_listed &= np.array([level not in rare_names for _, level in comparison.labels], bool)[:, None]
    keys = [comparison.contributions]
    if feature.tokens:
        keys.append(_compute_token_importance(comparison, prior))
        is_listed &= np.arange(len(classes)) == keys[1].argmax(axis=1)[:, None]
    cells = np.flatnonzero(is_listed)
    cells = cells[np.lexsort([-key.ravel()[cells] for key in keys])[:_MAX_PARAMETER_CHANGES]]
    changes = []
    for cell in cells.tolist():
        row, class_index = divmod(cell, len(classes))
        values = (float(side[row, class_index]) for side in (comparison.before, comparison.after))
        before, after = (None if np.isnan(value) else value for value in values)
        changes.append(ParameterChange(classes[class_index], *comparison.labels[row], before, after))
    return DistributionShift(feature.name, distance, tuple(changes))


def _compute_token_importance(comparison: ParameterComparison, prior: Floats) -> Floats:
    """Return how often each token occurs with each class, times the change in its evidence for that class."""
    before, after = np.nan_to_num(comparison.before), np.nan_to_num(comparison.after)
    change = np.abs(compute_token_evidence(after, prior) - compute_token_evidence(before, prior))
    return prior * (before + after) * change

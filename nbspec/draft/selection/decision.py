"""The decision for one feature, and the helpers that all selectors share."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbspec.common.types import Floats, Indices
from nbspec.draft.column_profile import ColumnProfile, ParsedColumn
from nbspec.draft.cross_validation import CATEGORICAL, Candidate, ColumnCrossValidator, FeatureSettings
from nbspec.draft.leave_one_out import compute_prior_loss, count_classes, is_flag_predictive
from nbspec.families.statistics import MAX_CELLS
from nbspec.fitting.accumulator import MAX_LEVELS

_LEAKAGE_THRESHOLD = 0.97  # the fraction of the prior's log loss that one column removes


class ExclusionReason(Enum):
    """Why a column is commented out of a draft."""

    REQUESTED = auto()
    UNREADABLE = auto()
    EMPTY = auto()
    CONSTANT = auto()
    IDENTIFIER = auto()
    PERSONAL_DATA = auto()
    DATE = auto()
    FORMATTED_NUMBER = auto()
    HIGH_CARDINALITY = auto()
    NOT_MONOTONIC = auto()
    OPTIONAL_TEXT = auto()


@dataclass(frozen=True)
class FactorizedValues:
    """A feature's sampled values.

    Attributes:
        values: The distinct values: sorted finite floats, or levels in an object array.
        indices: Each row's index into `values`, or -1 if it is missing; shape (rows,).
        fixed_cuts: The indices of the values that must start a bin, if any.
    """

    values: NDArray[Any]
    indices: Indices
    fixed_cuts: Indices | None = None

    @classmethod
    def from_numbers(cls, numbers: Floats) -> "FactorizedValues":
        """Factorize `numbers`, in which NaN is missing. An infinity becomes a value beyond the others."""
        is_present = ~np.isnan(numbers)
        indices = np.full(len(numbers), -1)
        values, indices[is_present] = np.unique(numbers[is_present], return_inverse=True)
        if len(values) and np.isinf(values[[0, -1]]).any():
            limit = min(2 * np.abs(values[np.isfinite(values)]).max(initial=0) + 1, np.finfo(float).max)
            return cls.from_numbers(numbers.clip(-limit, limit))
        return cls(values, indices)

    @property
    def is_ordered(self) -> bool:
        return self.values.dtype.kind == "f"


@dataclass(frozen=True)
class FeatureDecision:
    """How one feature is drafted.

    Attributes:
        settings: The feature's keys in the spec.
        comment: The explanation that is written beside the feature. No logic reads it.
        exclusion_reason: None if the feature is included.
        missing_markers: The column's values that represent a missing value.
        warning: A predicate about the column, for the run summary and a `# CHECK` comment.
        factorized: The values from which pairs are selected, or None if the feature cannot be in one.
        gain: The reduction of held-out log loss from this feature alone, in nats per row.
    """

    settings: FeatureSettings
    comment: str
    exclusion_reason: ExclusionReason | None = None
    missing_markers: Sequence[str | int] = ()
    warning: str | None = None
    factorized: FactorizedValues | None = None
    gain: float = 0

    @property
    def is_included(self) -> bool:
        return self.exclusion_reason is None


@dataclass(frozen=True)
class ColumnSample:
    """The sampled cells of a column, with their classes.

    Attributes:
        class_indices: Each sampled row's index into `class_names`, shape (rows,).
        scale: The number of labelled rows per sampled row.
        column_count: The number of columns that are drafted with this one.
        monotonic_class: The index of the class that `monotonic` names, or None to draft no constraint.
    """

    name: str
    cells: ParsedColumn
    profile: ColumnProfile
    class_indices: Indices
    class_names: list[str]
    scale: float
    column_count: int
    monotonic_class: int | None

    def count_classes(self, factorized: FactorizedValues) -> Indices:
        """Return the row counts of shape (values, classes), without the missing rows."""
        return count_classes(
            factorized.indices, len(factorized.values), self.class_indices, len(self.class_names)
        )

    def is_flag_predictive(self, flags: NDArray[np.bool_]) -> bool:
        return is_flag_predictive(flags, self.class_indices, len(self.class_names))


def include_feature(
    column: ColumnSample, settings: FeatureSettings, comment: str, factorized: FactorizedValues, gain: float
) -> FeatureDecision:
    """Return the decision to use a feature, with a warning if its `gain` suggests target leakage.

    `gain` covers the rows that have a value or, with `on_missing: level`, all rows.
    """
    has_missing_level = settings.get("on_missing") == "level"
    class_indices = (
        column.class_indices if has_missing_level else column.class_indices[factorized.indices >= 0]
    )
    loss_reduction = gain / (compute_prior_loss(np.bincount(class_indices)) or np.inf)
    warning = None
    if loss_reduction > _LEAKAGE_THRESHOLD:
        warning = "determines the target (target leakage); remove it unless it is known at prediction time"
    comment += ", and missing values as a level" * has_missing_level + f"; {loss_reduction:.0%}"
    return FeatureDecision(
        settings, comment, warning=warning, factorized=factorized, gain=gain / len(column.class_indices)
    )


def include_column(validator: ColumnCrossValidator, candidate: Candidate, comment: str) -> FeatureDecision:
    """Return the decision to use a cross-validated `candidate`."""
    comment = f"{comment}; {validator.compute_loss_reduction(candidate):.0%}"
    gain = max(0, validator.prior_baseline.total_loss - candidate.total_loss) / validator.case_weights.sum()
    return FeatureDecision(candidate.settings, comment, gain=gain)


def exclude_column(reason: ExclusionReason, comment: str, warning: str | None = None) -> FeatureDecision:
    return FeatureDecision(CATEGORICAL, comment, reason, warning=warning)


def exclude_personal_column() -> FeatureDecision:
    return exclude_column(
        ExclusionReason.PERSONAL_DATA, "personal data or account numbers, which the spec would store"
    )


def exclude_constant_column(column: ColumnSample) -> FeatureDecision:
    return exclude_column(ExclusionReason.CONSTANT, "constant" + " in the sample" * (column.scale > 1))


def is_within_level_limit(column: ColumnSample, level_counts: Indices) -> bool:
    """Return whether the level count, extrapolated from singletons, is at most 20% of the fit's limit."""
    expected_count = len(level_counts) + np.count_nonzero(level_counts == 1) * (column.scale - 1)
    return bool(expected_count <= min(MAX_LEVELS, MAX_CELLS / len(column.class_names)) / 5)

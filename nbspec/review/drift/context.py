"""What the comparisons of all feature types share: the fit's statistics, sample sizes and missing rates."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Floats
from nbspec.definition.fitted import Fitted
from nbspec.engine.cell_labels import MISSING_LABEL
from nbspec.engine.components import TermComponent
from nbspec.families.feature import Feature
from nbspec.families.statistics import Statistics, safe_divide
from nbspec.review.diff.rare_names import DEFAULT_MIN_ROWS, RareNames
from nbspec.review.drift import psi
from nbspec.review.drift.psi import SampleSizes
from nbspec.review.drift.result import Change, FeatureDrift
from nbspec.spec import Spec

_MAX_MOVED = 3
_MAX_STATISTICS = 40


@dataclass(frozen=True, eq=False)
class FeatureContext:
    """A feature, its reference population, and the data as a whole.

    Attributes:
        fitted: The fit in the model's class order, or None if the feature's parameters are given.
        class_shares: Each class's fraction of the reference population, of shape (classes,).
        account: The data's missing and unseen counts.
        total_weight: The data's Σw.
        weight_unit: The data's Σw² / Σw, which is 1 without weights.
    """

    spec: Spec
    feature: Feature
    component: TermComponent
    fitted: Fitted | None
    class_shares: Floats
    account: Account
    total_weight: float
    weight_unit: float

    @property
    def statistics(self) -> Statistics | None:
        return self.fitted.features[self.feature.name].statistics if self.fitted else None

    @property
    def row_shares(self) -> Floats:
        """By class, the fraction of the reference population that one training row represents."""
        assert self.fitted
        return safe_divide(self.class_shares, self.fitted.rows)

    @property
    def fit_weight_unit(self) -> float:
        """The weight of one independent training row: the calibration's estimate, or else the data's."""
        calibration = self.fitted and self.fitted.calibration
        if self.fitted and calibration and calibration.rows is not None and calibration.rows.all():
            return float(self.fitted.rows.sum() / calibration.rows.sum())
        return self.weight_unit

    @property
    def sizes(self) -> SampleSizes:
        """Kish's effective sample sizes."""
        fit_weight = 1 / float(self.class_shares @ self.row_shares) if self.fitted else math.inf
        return SampleSizes(max(1, fit_weight / self.fit_weight_unit), self.total_weight / self.weight_unit)

    def convert_to_rates(self, sums: Floats) -> Floats:
        """Convert the fit's sums, whose last axis is the class, to means per row of the reference."""
        return sums @ self.row_shares

    def compute_fit_missing(self, present_rows: Floats) -> float:
        """Return the reference's missing rate, from the fit's rows with a value, of shape (..., classes)."""
        return max(0, round(1 - float(np.mean(self.convert_to_rates(present_rows))), 12))

    def find_rare_names(self, names: Sequence[str], data_row_counts: Floats) -> set[str]:
        """Return the levels or tokens that neither the fit nor the data shows in `DEFAULT_MIN_ROWS` rows."""
        frequent = {
            names[i] for i in np.flatnonzero(data_row_counts[: len(names)] >= DEFAULT_MIN_ROWS).tolist()
        }
        return RareNames([(self.spec, self.feature)], DEFAULT_MIN_ROWS).to_set() - frequent

    def get_present_sizes(self, drift: FeatureDrift) -> SampleSizes:
        return self.sizes.scale_by(1 - (drift.fit_missing_rate or 0), 1 - drift.missing_rate)


def get_expected_missing(drift: FeatureDrift) -> float:
    """Return the fit's rate. Where it is not recorded, only a column without any value counts as drift."""
    if drift.fit_missing_rate is not None:
        return drift.fit_missing_rate
    return drift.missing_rate if drift.missing_rate < 1 else 0.5


def add_missing_drift(drift: FeatureDrift, context: FeatureContext) -> FeatureDrift:
    """Add the index between the rates of missing values to that of the present values."""
    if drift.psi is None or drift.raw_psi is None:
        return drift
    expected, observed = get_expected_missing(drift), drift.missing_rate
    cells = np.array([[expected, 1 - expected], [observed, 1 - observed]])
    index = psi.compare_cells(cells[0], cells[1], context.sizes, fixed_count=2)
    change = (Change("share", MISSING_LABEL, expected, observed),) * bool(index.psi)
    moved = change + drift.moved if index.psi > drift.psi else drift.moved + change
    return replace(
        drift, psi=drift.psi + index.psi, raw_psi=drift.raw_psi + index.raw_psi, moved=moved[:_MAX_MOVED]
    )


def add_shares(
    drift: FeatureDrift,
    labels: Sequence[str],
    expected: Floats,
    observed: Floats,
    sizes: SampleSizes,
    rare_names: Collection[str] = (),
) -> FeatureDrift:
    """Add the cells that moved most, and the most frequent cells. Cells of very few rows are not named."""
    row_counts = np.maximum(expected * min(sizes.fit, 1e9), observed * sizes.data)
    is_rare = np.array([label in rare_names for label in labels])
    cells = np.flatnonzero((row_counts >= DEFAULT_MIN_ROWS) & ~is_rare)
    terms = psi.compute_terms(expected[cells], observed[cells], sizes)
    moved = cells[np.argsort(-terms, kind="stable")[: min(_MAX_MOVED, np.count_nonzero(terms > 1e-12))]]
    frequent = cells[np.argsort(-np.maximum(expected, observed)[cells], kind="stable")[:_MAX_STATISTICS]]

    def build_change(cell: int) -> Change:
        return Change("share", labels[cell], float(expected[cell]), float(observed[cell]))

    return replace(
        drift, moved=tuple(map(build_change, moved)), statistics=tuple(map(build_change, sorted(frequent)))
    )

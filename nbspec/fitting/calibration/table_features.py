"""Conversion between the corrections that a spec stores and those that backfitting works on.

A calibrated table is weight × smoothed log ratio + θ. A spec stores its difference from weight × log term, so
that a reader needs no smoothing. Arrays of corrections θ have shape (outputs, cells).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Floats, Mask, format_key
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import Table
from nbspec.engine.inputs import BinnedInput, CategoricalInput, Input, PairInput
from nbspec.families import FAMILIES
from nbspec.families.family import EstimationContext
from nbspec.families.feature import Feature
from nbspec.families.monotonic import fit_isotonic
from nbspec.families.statistics import ArrayOrTable, NamedTable, get_vectors, safe_divide
from nbspec.fitting.calibration.backfitting import to_class_scores, to_outputs
from nbspec.fitting.calibration.cell_tables import AxisLayout, CellTable

_DECIMALS = 4
_MIN_LARGE_LEVELS = 50


class TableFeature:
    """A learned table feature under one fit.

    Args:
        effective_rows: The effective number of rows of each class of `fitted`.
        is_calibrated: Whether each class has an output.
    """

    def __init__(self, feature: Feature, fitted: Fitted, effective_rows: Floats, is_calibrated: Mask) -> None:
        self.feature, self._classes, self._is_calibrated = feature, fitted.classes, is_calibrated
        self._effective_rows = effective_rows
        statistics = fitted.features[feature.name].statistics
        self.component = build_table_component(feature, fitted)
        assert isinstance(self.component.form, Table)
        self._log_terms = np.nan_to_num(self.component.form.rows, neginf=0)
        self._levels = getattr(statistics["counts"], "names", None)
        counts = get_vectors(statistics["counts"]) * safe_divide(effective_rows, fitted.rows)
        self.table = CellTable(list(map(_get_layout, self._axes)), counts)

    @property
    def _axes(self) -> tuple[Input, ...]:
        input = self.component.input
        return input.axes if isinstance(input, PairInput) else (input,)

    @property
    def is_large(self) -> bool:
        """Whether the feature has so many levels that it needs significant evidence to be kept."""
        return len(self._levels or ()) >= _MIN_LARGE_LEVELS

    @cached_property
    def unit_mean(self) -> Floats:
        """The prior mean of the calibrated table for a weight of 1, of shape (outputs, cells)."""
        return to_outputs(self.table.log_ratios.T[self._is_calibrated])

    def encode_corrections(self, weight: float, corrections: Floats) -> ArrayOrTable:
        """Return the stored form of `corrections`, for the calibration weight `weight`."""
        stored = weight * (self.table.log_ratios - self._log_terms)
        stored[:, self._is_calibrated] += to_class_scores(corrections).T
        stored -= stored.mean(axis=1, keepdims=True)
        stored = (stored * self.feature.weight).round(_DECIMALS) + 0.0
        return stored if self._levels is None else NamedTable(self._levels, stored)

    def decode_corrections(self, weight: float, stored: ArrayOrTable | None) -> Floats:
        """Invert `encode_corrections`. A class without rows, and a feature without corrections, get 0."""
        if stored is None:
            return np.zeros_like(self.unit_mean)
        vectors = stored.select_rows(self._levels or ()) if isinstance(stored, NamedTable) else stored
        scores = vectors / self.feature.weight - weight * (self.table.log_ratios - self._log_terms)
        scores, has_rows = scores.T[self._is_calibrated], self._effective_rows[self._is_calibrated] > 0
        return to_outputs((scores - scores[has_rows].mean(axis=0)) * has_rows[:, None])

    def distribute_information(self, total: float) -> Floats:
        """Return each cell's part of the information `total`, in proportion to its n p(1 − p)."""
        counts = self.table.counts[:, self._is_calibrated]
        probabilities = counts.sum(axis=0) * np.exp(self.table.log_ratios[:, self._is_calibrated])
        probabilities = safe_divide(probabilities, probabilities.sum(axis=1, keepdims=True))
        shares = (counts.sum(axis=1, keepdims=True) * probabilities * (1 - probabilities)).T
        presence = self.table.counts.sum() / self._effective_rows.sum()
        shares *= 2 * total * presence / max(shares.sum(), 1e-300)
        return shares[1:] if len(shares) == 2 else shares

    def align_cells(self, values: Floats, source: "TableFeature") -> Floats:
        """Return `values`, whose last axis has the cells of `source`, for this fit's cells."""
        if self._levels is None or source._levels is None:
            return values
        return NamedTable(source._levels, values.T).select_rows(self._levels).T

    def build_projection(self, weight: float) -> Callable[[Floats], Floats] | None:
        """Return the isotonic projection of the corrections of a monotonic feature, or None."""
        if not self.feature.monotonic or len(self._classes) != 2:
            return None
        [(class_key, direction)] = self.feature.monotonic.items()
        sign = 1 if (class_key == format_key(self._classes[1])) == (direction == "increasing") else -1
        bin_count = len(self.table.axes[0].edges or ()) + 1
        mean, bin_weights = weight * self.unit_mean[0, :bin_count], self.table.counts[:bin_count].sum(axis=1)

        def project_corrections(corrections: Floats) -> Floats:
            projected = corrections.copy()
            values = sign * (mean + corrections[0, :bin_count])
            projected[0, :bin_count] = sign * fit_isotonic(values, bin_weights + 1e-3) - mean
            return projected

        return project_corrections


def build_table_features(
    declaration: Declaration, fitted: Fitted, effective_rows: Floats, is_calibrated: Mask
) -> dict[str, TableFeature]:
    """Return the features that get corrections, sorted by name. Format version 1 has none."""
    features = select_table_features(declaration, fitted) if declaration.version >= 2 else []
    return {
        feature.name: TableFeature(feature, fitted, effective_rows, is_calibrated) for feature in features
    }


def select_table_features(declaration: Declaration, fitted: Fitted) -> list[Feature]:
    """Return the learned table features that have a weight and observations, sorted by name."""
    return [
        feature
        for feature in sorted(declaration.learned_features, key=lambda feature: feature.name)
        if feature.is_table
        and feature.weight
        and FAMILIES[feature.type].has_observations(fitted.features[feature.name].statistics)
    ]


def build_table_component(feature: Feature, fitted: Fitted) -> TermComponent:
    """Return the term of a table feature's counts, without weights, corrections or constraints."""
    family, statistics = FAMILIES[feature.type], fitted.features[feature.name].statistics
    context = EstimationContext(fitted.classes, fitted.rows, "auto", 0, Account())
    [parameters] = family.estimate_parameters([(feature, statistics)], context)
    return family.build_component(feature, parameters)


def _get_layout(axis: Input) -> AxisLayout:
    assert isinstance(axis, BinnedInput | CategoricalInput)
    return AxisLayout(axis.cell_count, axis.edges if isinstance(axis, BinnedInput) else None)

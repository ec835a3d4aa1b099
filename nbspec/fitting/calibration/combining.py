"""Combining the calibrations of several fits without their rows, by Laplace's approximation.

Each fit's rows are summarised by a Gaussian likelihood for each table cell. These add, so a merge is a sum,
and the earlier rows enter an update as one more term.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nbspec.common.types import Floats, Mask
from nbspec.definition.calibration import Calibration, get_calibration_settings
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.fitting.calibration.backfitting import CorrectedTable, compute_prior_gradient
from nbspec.fitting.calibration.table_features import TableFeature, build_table_features

MIN_CLASS_ROWS = 4.5
"""A held-out row of a smaller class meets a variance near 0, which would lower every feature's weight."""

_UNRECORDED_PRECISION = 0.1  # for each row of a calibration that an earlier release saved
_MAX_RESIDUAL_DEVIATIONS = 4.0

Operands = Sequence[tuple[float, Fitted]]
"""Calibrated fits, each with the coefficient by which its rows count."""


@dataclass(frozen=True)
class CellLikelihood:
    """The log-likelihood `response` E − `information` E² / 2 of a table E, of shape (outputs, cells).

    `variance` is the prior variance of the corrections, or 0 if no operand has corrections.
    """

    information: Floats | float = 0.0
    response: Floats | float = 0.0
    variance: float = 0.0


@dataclass(frozen=True)
class CalibrationState:
    """A calibration before rounding, with corrections in the form of `TableFeature.decode_corrections`."""

    calibration: Calibration
    features: Mapping[str, TableFeature] = field(default_factory=dict)
    corrections: Mapping[str, Floats] = field(default_factory=dict)

    def build_calibration(self, declaration: Declaration) -> Calibration:
        """Return the rounded calibration, with the stored form of the corrections."""
        unrounded = self.calibration
        assert unrounded.rows is not None
        weights = dict(unrounded.weights)
        if not unrounded.precisions and np.count_nonzero(unrounded.rows >= MIN_CLASS_ROWS) >= 2:
            # No batch had two classes. This is the geometric mean of independent and identical features.
            weights = dict.fromkeys(weights, max(1, len(weights)) ** -0.5)
        weights = _round_values(weights, 6)
        names = [name for name in weights if name in self.corrections]
        return Calibration(
            offset=unrounded.offset.round(6) + 0.0,
            weights=weights,
            offsets={
                name: rounded
                for name, offset in unrounded.offsets.items()
                if (rounded := (offset - offset.mean()).round(6) + 0.0).any()
            },
            corrections={
                name: self.features[name].encode_corrections(weights[name], self.corrections[name])
                for name in names
            },
            rows=np.array([_round_value(count, 9) for count in unrounded.rows]),
            information=_round_value(unrounded.information, 7),
            precisions=_round_values(unrounded.precisions, 6),
            variances=_round_values({name: unrounded.variances[name] for name in names}, 3),
            settings=get_calibration_settings(declaration),
        )


def combine_calibrations(declaration: Declaration, combined: Fitted, operands: Operands) -> Calibration:
    """Return the calibration of `combined`, whose counts are the linear combination `operands`."""
    operands = align_operands(combined, operands)
    calibration = average_calibrations(declaration, combined, operands)
    assert calibration.rows is not None
    is_calibrated = calibration.rows >= MIN_CLASS_ROWS
    if np.count_nonzero(is_calibrated) < 2 or not calibration.information:
        return CalibrationState(calibration).build_calibration(declaration)
    with np.errstate(all="ignore"):
        features = build_table_features(declaration, combined, calibration.rows, is_calibrated)
        likelihoods = sum_likelihoods(declaration, features, operands, is_calibrated)
        tables = {
            name: start_table(feature, likelihoods[name], calibration.weights[name])
            for name, feature in features.items()
            if likelihoods[name].variance or calibration.weights[name]
        }
    calibration = replace(calibration, variances={name: table.variance for name, table in tables.items()})
    corrections = {name: table.corrections for name, table in tables.items()}
    return CalibrationState(calibration, features, corrections).build_calibration(declaration)


def align_operands(combined: Fitted, operands: Operands) -> Operands:
    """Return the operands that have a calibration, with the classes of `combined` and every attribute set."""
    aligned = []
    for coefficient, fitted in operands:
        fitted = fitted.reorder_classes(combined.classes)
        if (calibration := fitted.calibration) and calibration.rows is None:
            precisions = dict.fromkeys(calibration.weights, _UNRECORDED_PRECISION * fitted.rows.sum())
            fitted = replace(
                fitted, calibration=replace(calibration, rows=fitted.rows, precisions=precisions)
            )
        if calibration:
            aligned.append((coefficient, fitted))
    return aligned


def average_calibrations(declaration: Declaration, combined: Fitted, operands: Operands) -> Calibration:
    """Return the weights and offsets of aligned `operands`, averaged by their effective rows."""
    class_count = len(combined.classes)
    calibrations = [
        (coefficient, fitted.calibration) for coefficient, fitted in operands if fitted.calibration
    ]
    row_counts = [c * part.rows for c, part in calibrations if part.rows is not None]
    rows = np.maximum(sum(row_counts, np.zeros(class_count)), 0) * (combined.rows > 0)
    # A fit that was too small to calibrate says nothing about the weights.
    shares = np.array(
        [
            counts.sum() * any(part.precisions.values())
            for counts, (_, part) in zip(row_counts, calibrations, strict=True)
        ]
    )
    shares = shares / shares.sum() if shares.sum() > 0 else np.zeros(len(shares))
    weighted = [(share, part) for share, (_, part) in zip(shares.tolist(), calibrations, strict=True)]
    names = [feature.name for feature in declaration.learned_features]
    offset_names = [name for name in names if any(name in part.offsets for _, part in weighted)]
    return Calibration(
        offset=sum((share * part.offset for share, part in weighted), np.zeros(class_count)),
        weights={
            name: max(0, sum(share * part.weights.get(name, 1) for share, part in weighted))
            if shares.any()
            else 1
            for name in names
        },
        offsets={
            name: sum(
                (share * part.offsets[name] for share, part in weighted if name in part.offsets),
                np.zeros(class_count),
            )
            for name in offset_names
        },
        rows=rows,
        information=max(0, sum(c * part.information for c, part in calibrations)),
        precisions={
            name: precision
            for name in names
            if (precision := _sum_precisions([c * part.precisions.get(name, 0) for c, part in calibrations]))
        },
    )


def _sum_precisions(precisions: list[float]) -> float:
    """Updates discount earlier precisions, so a sum with negative coefficients needs a floor."""
    return max(sum(precisions), max(precisions, default=0) / 2, 0)


def sum_likelihoods(
    declaration: Declaration, features: Mapping[str, TableFeature], operands: Operands, is_calibrated: Mask
) -> dict[str, CellLikelihood]:
    """Return what the rows of the aligned `operands` say about each table of `features`."""
    parts: dict[str, list[tuple[float, float, Floats, Floats, Floats]]] = {name: [] for name in features}
    for coefficient, fitted in operands:
        calibration = fitted.calibration
        if not calibration or calibration.rows is None or not calibration.information:
            continue
        for name, source in build_table_features(
            declaration, fitted, calibration.rows, is_calibrated
        ).items():
            if name not in features:
                continue
            weight, variance = calibration.weights[name], calibration.variances.get(name, 0)
            corrections = source.decode_corrections(weight, calibration.corrections.get(name))
            information = source.distribute_information(calibration.information)
            residuals = compute_prior_gradient(source.table.basis, variance or 1, corrections)
            limit = _MAX_RESIDUAL_DEVIATIONS * np.sqrt(information + 1)  # for a projected or edited table
            residuals = np.clip(residuals, -limit, limit)
            # A logistic likelihood has about this curvature or more. Without it, the variances could diverge.
            information = np.maximum(information, 2 * np.abs(residuals))
            arrays = information, weight * source.unit_mean + corrections, residuals
            information, table, residuals = (features[name].align_cells(array, source) for array in arrays)
            share = max(0, coefficient) * calibration.information * bool(variance)
            parts[name].append((share, variance, coefficient * information, table, coefficient * residuals))
    return {name: _sum_parts(feature_parts) for name, feature_parts in parts.items()}


def _sum_parts(parts: Sequence[tuple[float, float, Floats, Floats, Floats]]) -> CellLikelihood:
    if not parts:
        return CellLikelihood()
    shares, variances, information, tables, residuals = map(np.array, zip(*parts, strict=True))
    # With negative coefficients, the approximate information of a cell can cancel to 0 or below.
    total = np.maximum(information.sum(axis=0), 0.05 * information.max(axis=0).clip(0))
    reference = tables[shares.argmax()]
    response = total * reference + (information * (tables - reference) + residuals).sum(axis=0)
    return CellLikelihood(total, response, shares @ variances / shares.sum() if shares.any() else 0)


def start_table(feature: TableFeature, likelihood: CellLikelihood, weight: float) -> CorrectedTable:
    """Return the table for the weight `weight`, with the corrections that `likelihood` supports."""
    zeros = np.zeros_like(feature.unit_mean)
    table = CorrectedTable(
        feature.table,
        np.zeros(0, np.intp),
        zeros,
        likelihood.variance,
        likelihood.information,
        likelihood.response - likelihood.information * weight * feature.unit_mean,
        feature.build_projection(weight),
        is_optional=not (weight or likelihood.variance),
    )
    if np.any(likelihood.information):
        table.corrections = table.solve_corrections(zeros, zeros)
    return table


def _round_value(value: float, digit_count: int) -> float:
    rounded = float(f"{value:.{digit_count}g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 2**53 else rounded


def _round_values(values: Mapping[str, float], digit_count: int) -> dict[str, float]:
    return {name: _round_value(value, digit_count) for name, value in values.items()}

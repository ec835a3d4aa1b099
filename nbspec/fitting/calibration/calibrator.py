"""Learning a calibration from a sample: first feature weights and offsets, then cell corrections."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np

from nbspec.common.account import Account
from nbspec.common.formatting import format_values
from nbspec.common.parallel import limit_blas_threads
from nbspec.common.types import Floats, Mask
from nbspec.definition.calibration import Calibration
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.families.statistics import safe_divide
from nbspec.fitting.calibration.backfitting import (
    CorrectedTable,
    compute_probabilities,
    encode_targets,
    run_backfitting,
    to_class_scores,
    to_outputs,
)
from nbspec.fitting.calibration.cell_tables import gather_cells
from nbspec.fitting.calibration.combining import (
    MIN_CLASS_ROWS,
    CalibrationState,
    Operands,
    align_operands,
    average_calibrations,
    start_table,
    sum_likelihoods,
)
from nbspec.fitting.calibration.holdout import Cases, SampledRows
from nbspec.fitting.calibration.optimizer import (
    LogLoss,
    center_and_clip_scores,
    get_shrinkage_strength,
    minimize_with_tuning,
)
from nbspec.fitting.calibration.sampler import Sample
from nbspec.fitting.calibration.table_features import build_table_features

_MAX_PRECISION_RATIO = 2500.0  # to the information; a fit of few rows can have terms of any size
_MIN_SHARE_WITHOUT_NOTE = 0.9
_ABSENT_CLASS_SCORE = -1e4
_REMOVAL_STEP = 0.5  # extrapolating away from rows amplifies their noise, the more so the fewer rows remain
_MIN_WALD_STATISTIC = 4.0  # below it, a table of many levels is not worth its size, and gets a weight of 0


def fit_calibration(
    declaration: Declaration, fitted: Fitted, sample: Sample, account: Account
) -> Calibration:
    """Return the calibration that minimises the penalised held-out log loss of `sample`.

    `sample` is compacted, and was drawn from the rows of `fitted`. Notes go to `account`.
    """
    return _add_rows(declaration, fitted, sample, None, account)


def update_calibration(
    declaration: Declaration,
    old: Fitted,
    combined: Fitted,
    sample: Sample,
    sign: int,
    account: Account,
) -> Calibration:
    """Return the calibration of `combined`: the rows of `old` plus `sign` times further rows.

    `sample` is compacted, and was drawn from those further rows.
    """
    if sign > 0:
        return _add_rows(declaration, combined, sample, old.reorder_classes(combined.classes), account)
    return _remove_rows(declaration, combined, sample, old)


@np.errstate(all="ignore")
def _add_rows(
    declaration: Declaration, fitted: Fitted, sample: Sample, old: Fitted | None, account: Account
) -> Calibration:
    operands = align_operands(fitted, [(1, old)] if old else [])
    start = average_calibrations(declaration, fitted, operands)
    assert start.rows is not None
    rows = SampledRows(declaration, fitted, sample, np.maximum(fitted.rows - (old.rows if old else 0), 0))
    effective_rows = start.rows + rows.effective_rows
    # The terms change as rows are added, so earlier estimates count in proportion to their share of rows.
    share = start.rows.sum() / effective_rows.sum()
    limit = _MAX_PRECISION_RATIO * start.information or np.inf
    precisions = {name: share * min(precision, limit) for name, precision in start.precisions.items()}
    start = replace(start, rows=effective_rows, precisions=precisions, offset=share * start.offset)
    is_calibrated = effective_rows >= MIN_CLASS_ROWS
    if np.count_nonzero(is_calibrated) < 2:
        account.notes.append("calibration changes nothing, as it needs two classes of 5 rows or more")
        return CalibrationState(start).build_calibration(declaration)
    if small_classes := list(compress(fitted.classes, (fitted.rows > 0) & ~is_calibrated)):
        account.notes.append(
            f"calibration leaves out class {format_values(small_classes)}, with under 5 rows"
        )
    if old and np.count_nonzero(rows.effective_rows) < 2 and share < _MIN_SHARE_WITHOUT_NOTE:
        account.notes.append(
            "the calibration learns nothing from rows of one class; mix the classes, or refit"
        )
    learner = _Learner(declaration, fitted, start, operands, is_calibrated)
    cases = rows.build_cases(learner.features, is_calibrated, old, is_in_fit=True)
    return learner.learn_from_cases(cases).build_calibration(declaration)


@np.errstate(all="ignore")
def _remove_rows(declaration: Declaration, fitted: Fitted, sample: Sample, old: Fitted) -> Calibration:
    """Compute the step that adding the rows once more would take, and take it in the opposite direction."""
    [(_, aligned)] = align_operands(old, [(1, old)])
    assert aligned.calibration and aligned.calibration.rows is not None
    remaining = fitted.reorder_classes(old.classes)
    effective_rows = aligned.calibration.rows * safe_divide(remaining.rows, old.rows)
    share = effective_rows.sum() / aligned.calibration.rows.sum()
    operands = [(share, aligned)]
    start = replace(average_calibrations(declaration, remaining, operands), rows=effective_rows)
    state, is_calibrated = CalibrationState(start), effective_rows >= MIN_CLASS_ROWS
    if np.count_nonzero(is_calibrated) >= 2 and start.information:
        learner = _Learner(declaration, remaining, start, operands, is_calibrated)
        rows = SampledRows(declaration, remaining, sample, np.maximum(old.rows - remaining.rows, 0))
        cases = rows.build_cases(learner.features, is_calibrated, None, is_in_fit=False)
        step_size = _REMOVAL_STEP * min(1, share / max(1 - share, 1e-9))
        state = _reflect_step(learner.start_state, learner.learn_from_cases(cases), step_size)
    calibrated = replace(remaining, calibration=state.build_calibration(declaration))
    calibration = calibrated.reorder_classes(fitted.classes).calibration
    assert calibration
    return calibration


def _reflect_step(start: CalibrationState, end: CalibrationState, step_size: float) -> CalibrationState:
    before, after = start.calibration, end.calibration
    weights = {
        name: max(0, weight - step_size * (after.weights[name] - weight))
        for name, weight in before.weights.items()
    }
    offsets = {
        name: offset - step_size * (after.offsets.get(name, offset) - offset)
        for name, offset in before.offsets.items()
    }
    corrections = {}
    for name, initial in start.corrections.items():
        mean = start.features[name].unit_mean
        weight_step = after.weights[name] - before.weights[name]
        step = end.corrections.get(name, initial) - initial + weight_step * mean
        corrections[name] = initial - step_size * step + (before.weights[name] - weights[name]) * mean
    return CalibrationState(replace(before, weights=weights, offsets=offsets), start.features, corrections)


class _Learner:
    """Moves the calibration `start`, which summarises the rows of `operands`, to fit further cases."""

    def __init__(
        self,
        declaration: Declaration,
        fitted: Fitted,
        start: Calibration,
        operands: Operands,
        is_calibrated: Mask,
    ) -> None:
        assert start.rows is not None
        self._declaration, self._start, self._is_calibrated = declaration, start, is_calibrated
        self._row_count = float(start.rows.sum())
        self._shares = fitted.rows[is_calibrated] / fitted.rows[is_calibrated].sum()
        self.features = build_table_features(declaration, fitted, start.rows, is_calibrated)
        self._likelihoods = sum_likelihoods(declaration, self.features, operands, is_calibrated)

    @cached_property
    def start_state(self) -> CalibrationState:
        """The calibration that the earlier rows alone give under the new counts."""
        tables = {
            name: start_table(feature, self._likelihoods[name], self._start.weights[name])
            for name, feature in self.features.items()
            if self._likelihoods[name].variance
        }
        return self._build_state(self._start, tables)

    def learn_from_cases(self, cases: Cases) -> CalibrationState:
        """Return the calibration of the earlier rows and `cases`, whose terms are modified."""
        if len(np.unique(cases.class_indices)) < 2:
            return self.start_state
        with limit_blas_threads():
            calibration, scores, constants = self._learn_weights(cases)
            tables = {}
            for name, feature in self.features.items():
                table = tables[name] = start_table(
                    feature, self._likelihoods[name], calibration.weights[name]
                )
                table.cells = cases.cells[name]
                if name in constants and not np.any(table.information):
                    table.corrections = table.corrections + to_outputs(constants[name][:, None])
            targets = encode_targets(cases.class_indices, len(scores))
            outputs = run_backfitting(list(tables.values()), to_outputs(scores), targets, cases.weights)
        probabilities = compute_probabilities(outputs)
        information = (probabilities * (1 - probabilities)).sum(axis=0) @ cases.weights / min(2, len(outputs))
        return self._build_state(
            replace(calibration, information=calibration.information + information),
            {name: table for name, table in tables.items() if not table.is_dropped},
        )

    def _build_state(
        self, calibration: Calibration, tables: Mapping[str, CorrectedTable]
    ) -> CalibrationState:
        variances = {name: table.variance for name, table in tables.items()}
        corrections = {name: table.corrections for name, table in tables.items()}
        return CalibrationState(replace(calibration, variances=variances), self.features, corrections)

    def _learn_weights(self, cases: Cases) -> tuple[Calibration, Floats, Mapping[str, Floats]]:
        """Return the new weights and offsets, the scores without corrections, and each table's offset."""
        start, features, is_calibrated = self._start, self._declaration.features, self._is_calibrated
        is_free = np.array([feature.fixed_parameters is None and feature.weight > 0 for feature in features])
        names = [feature.name for feature in compress(features, is_free)]
        scales = np.array([center_and_clip_scores(term) for term in cases.terms])[is_free]
        fixed_scores = (np.log(self._shares) + start.offset[is_calibrated])[:, None] + cases.terms[
            ~is_free
        ].sum(0)
        declared_weights = {feature.name: feature.weight for feature in features}
        for name, offset in start.offsets.items():
            fixed_scores += np.outer(
                offset[is_calibrated] / declared_weights[name], cases.unit_counts.get(name, 0)
            )
        earlier_corrections = sum(
            (
                gather_cells(values, cases.cells[name])
                for name, values in self.start_state.corrections.items()
            ),
            np.zeros_like(to_outputs(fixed_scores)),
        )
        variances = self._shares * (1 - self._shares)
        loss = LogLoss(
            cases.terms if is_free.all() else cases.terms[is_free],
            fixed_scores + to_class_scores(earlier_corrections),
            cases.class_indices,
            cases.weights,
            center=np.r_[[start.weights[name] for name in names], np.zeros(len(variances))],
            precisions=np.r_[
                [start.precisions.get(name, 0) for name in names],
                2 * start.information * variances / variances.sum(),
            ],
            shrinkage_strength=get_shrinkage_strength(len(names), self._row_count),
        )
        point = loss.center.copy()
        if not start.precisions:
            point[: len(names)] = np.minimum(1, 3 / scales) / np.sqrt(max(1, len(names)))
        shift = _estimate_label_shift(
            loss, point, cases.class_totals / cases.class_totals.sum() / self._shares
        )
        fixed_scores += shift
        loss = replace(loss, fixed_scores=loss.fixed_scores + shift)
        # A feature with a weight of 0 gets no offset, so that its column is not required.
        offset_shares, evidence = _distribute_offset(cases, names)
        loss, point = minimize_with_tuning(replace(loss, evidence=evidence), point, cases.row_hashes)
        if not start.precisions:
            is_large = np.array(
                [name in self.features and self.features[name].is_large for name in names], bool
            )
            wald_statistics = (point**2 * loss.compute_information(point))[: len(names)]
            point[: len(names)][is_large & (wald_statistics < _MIN_WALD_STATISTIC)] = 0
        if offset_shares and not point[: len(names)].all():
            offset_shares, evidence = _distribute_offset(cases, list(compress(names, point)))
            loss = replace(loss, evidence=evidence)
            point = loss.minimize_loss(
                point, is_fixed=np.r_[point[: len(names)] == 0, np.zeros(len(variances), bool)]
            )
        weights, offset = np.split(point, [len(names)])
        scores = fixed_scores + np.tensordot(weights, loss.terms, 1)
        offsets, constants = dict(start.offsets), {}
        for name, share in offset_shares.items():
            if name in self.features:
                constants[name] = share * offset
                continue
            scores += np.outer(share * offset, cases.unit_counts[name])
            offsets[name] = offsets.get(name, np.zeros(len(is_calibrated))).copy()
            offsets[name][is_calibrated] += share * (offset - offset.mean()) * declared_weights[name]
        precisions = loss.precisions + loss.compute_information(point) * loss.compute_collinearity(point)
        calibration = replace(
            start,
            weights={**start.weights, **dict(zip(names, weights.tolist(), strict=True))},
            offsets=offsets,
            precisions=dict(zip(names, precisions.tolist(), strict=False)),
        )
        return calibration, scores, constants


def _estimate_label_shift(loss: LogLoss, point: Floats, share_ratios: Floats) -> Floats:
    """Return the part of the log `share_ratios`, of a batch to the fit, that its features do not explain.

    A batch selected by class needs its own prior, or its shares would be learned a second time as evidence.
    One selected by region or month does not. The result has shape (classes, 1).
    """
    if np.allclose(share_ratios, 1):
        return np.zeros((len(share_ratios), 1))
    shifts = [
        np.where(share_ratios > 0, fraction * np.log(share_ratios), _ABSENT_CLASS_SCORE)[:, None]
        for fraction in np.linspace(0, 1, 6)
    ]
    return min(
        shifts,
        key=lambda shift: replace(loss, fixed_scores=loss.fixed_scores + shift).evaluate_loss(point)[0],
    )


def _distribute_offset(cases: Cases, names: list[str]) -> tuple[dict[str, float], Floats]:
    """Spread one class offset over the features in `names`, so that a row without evidence gets none of it.

    Returns the fraction that each unit of a feature carries, and each case's total fraction, whose mean is 1.
    """
    shares, presence = {}, 0.0
    for name in names:
        if (counts := cases.unit_counts.get(name)) is not None and counts.any():
            present_weight = cases.weights @ (counts != 0)
            shares[name] = present_weight / (cases.weights @ counts)
            presence += present_weight / cases.weights.sum()
    shares = {name: share / presence for name, share in shares.items()}
    evidence = sum(
        (share * cases.unit_counts[name] for name, share in shares.items()), np.zeros(len(cases.weights))
    )
    return shares, evidence

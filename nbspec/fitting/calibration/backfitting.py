"""Cell corrections by backfitting: penalised logistic regression, one Newton step for each table in turn.

The corrections of a table have a Gaussian prior whose variance is estimated by empirical Bayes, with MacKay's
fixed-point update. Scores have one output for each class, or a single log-odds output for two classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.fitting.calibration.cell_tables import LEVEL_SCALE, CellTable, gather_cells, sum_by_cell

_SWEEP_COUNT = 6
_PRUNING_SWEEP = 2
_MIN_LOG_BAYES_FACTOR = 1.0
_MAX_STEP = 2.0
_MULTICLASS_DAMPING = 0.7  # the Hessian's off-diagonal class blocks are ignored
_DEFAULT_VARIANCES = {1: 0.2, 2: 0.05}  # by the number of axes
_MIN_VARIANCE, _MAX_VARIANCE = 1e-4, 25.0
_POOLING_STRENGTH = 1.5  # the degrees of freedom with which a variance is shrunk to the pooled variance


class Posterior(NamedTuple):
    """The Gaussian posterior of one table's corrections.

    Attributes:
        mean: The corrections, of shape (outputs, cells).
        squared_norm: The sum of the squared basis coefficients.
        degrees_of_freedom: The effective number of coefficients that the data determines.
        log_bayes_factor: The evidence for the corrections, against a constant. It is computed on request.
    """

    mean: Floats
    squared_norm: float
    degrees_of_freedom: float
    log_bayes_factor: Callable[[], float]


def solve_posterior(
    basis: Floats | None, variance: float, information: Floats, response: Floats
) -> Posterior:
    """Return the posterior of θ = `basis` β + c, for β ~ N(0, `variance`) and c ~ N(0, 1).

    The log-likelihood is `response` θ − `information` θ² / 2, summed over arrays of shape (outputs, cells).
    """
    if basis is None:
        return _solve_independent_cells(variance, information, response)
    # Eliminate the constant c, by the Schur complement.
    weighted = basis.T * information[:, None, :]
    coupling, constant_precision = weighted.sum(axis=2), information.sum(axis=1, keepdims=True) + 1
    constant = response.sum(axis=1, keepdims=True) / constant_precision
    precision = weighted @ basis - coupling[:, :, None] * (coupling / constant_precision)[:, None, :]
    size = basis.shape[1]
    precision.reshape(len(precision), -1)[:, :: size + 1] += 1 / variance
    covariance = np.linalg.inv(precision)
    right_side = response @ basis - coupling * constant
    coefficients = (covariance @ right_side[:, :, None])[:, :, 0]
    constant -= (coupling * coefficients).sum(axis=1, keepdims=True) / constant_precision
    return Posterior(
        coefficients @ basis.T + constant,
        np.vdot(coefficients, coefficients),
        coefficients.size - covariance.trace(axis1=1, axis2=2).sum() / variance,
        lambda: (np.vdot(coefficients, right_side) - np.linalg.slogdet(precision * variance)[1].sum()) / 2,
    )


def _solve_independent_cells(variance: float, information: Floats, response: Floats) -> Posterior:
    cell_variance = variance * LEVEL_SCALE**2
    shrinkage = 1 / (1 + cell_variance * information)
    constant_precision = (information * shrinkage).sum(axis=1, keepdims=True) + 1
    constant = (response * shrinkage).sum(axis=1, keepdims=True) / constant_precision
    residuals = response - information * constant
    cells = cell_variance * shrinkage * residuals
    absorbed = (cell_variance * (information * shrinkage) ** 2 / constant_precision).sum()
    return Posterior(
        cells + constant,
        np.vdot(cells, cells) / LEVEL_SCALE**2,
        (1 - shrinkage).sum() - absorbed,
        lambda: (np.vdot(cells, residuals) + np.log(shrinkage).sum()) / 2,
    )


def compute_prior_gradient(basis: Floats | None, variance: float, corrections: Floats) -> Floats:
    """Return K⁺θ for the prior covariance K of `solve_posterior`: at its mean, the data's residual sums."""
    if basis is None:
        cell_variance, cell_count = variance * LEVEL_SCALE**2, corrections.shape[1]
        constant = corrections.sum(axis=1, keepdims=True) / (cell_variance + cell_count)
        return (corrections - constant) / cell_variance
    root = np.c_[basis * variance**0.5, np.ones(len(basis))]
    vectors, singular_values, _ = np.linalg.svd(root, full_matrices=False)
    is_kept = singular_values > 1e-5 * singular_values[0]
    return (corrections @ vectors[:, is_kept] / singular_values[is_kept] ** 2) @ vectors[:, is_kept].T


@dataclass(eq=False)
class CorrectedTable:
    """The state of one table in backfitting. Its arrays have shape (outputs, cells).

    Attributes:
        cells: Each row's cell, or the number of cells if the row has no evidence.
        information, response: The log-likelihood of earlier rows, as in `solve_posterior`.
        project: Maps corrections to the nearest that satisfy the feature's constraint.
        is_optional: Whether to drop the corrections unless the data supports them.
    """

    table: CellTable
    cells: Indices
    corrections: Floats
    variance: float = 0.0
    information: Floats | float = 0.0
    response: Floats | float = 0.0
    project: Callable[[Floats], Floats] | None = None
    is_optional: bool = False
    is_dropped: bool = False
    posterior: Posterior = field(init=False)

    def __post_init__(self) -> None:
        self.variance = self.variance or _DEFAULT_VARIANCES[len(self.table.axes)]

    def solve_corrections(self, information: Floats, response: Floats) -> Floats:
        """Return the best corrections for the earlier rows and this further log-likelihood."""
        self.posterior = solve_posterior(
            self.table.basis, self.variance, information + self.information, response + self.response
        )
        return self.project(self.posterior.mean) if self.project else self.posterior.mean


def run_backfitting(
    tables: Sequence[CorrectedTable],
    scores: Floats,
    targets: Floats,
    row_weights: Floats,
    sweep_count: int = _SWEEP_COUNT,
) -> Floats:
    """Fit the corrections and variances of `tables` in place, and return the corrected scores.

    Args:
        scores: The scores without corrections, of shape (outputs, rows).
        targets: The class indicators, of shape (outputs, rows).
        row_weights: Each row's weight in the loss.
    """
    scores = sum((gather_cells(table.corrections, table.cells) for table in tables), scores.copy())
    damping = get_damping(scores)
    weighted_targets = targets * row_weights
    observed = {
        table: sum_by_cell(weighted_targets, table.cells, len(table.table.counts)) for table in tables
    }
    for sweep in range(sweep_count):
        for table in tables:
            cell_count = len(table.table.counts)
            probabilities = compute_probabilities(scores)
            weighted = probabilities * row_weights
            expected = sum_by_cell(weighted, table.cells, cell_count)
            weighted *= np.subtract(1, probabilities, out=probabilities)
            information = sum_by_cell(weighted, table.cells, cell_count)
            response = observed[table] - expected + information * table.corrections
            step = table.solve_corrections(information, response) - table.corrections
            step *= min(damping, _MAX_STEP / max(np.abs(step).max(), 1e-9))
            if sweep == _PRUNING_SWEEP and table.is_optional:
                table.is_dropped = table.posterior.log_bayes_factor() < _MIN_LOG_BAYES_FACTOR
                step = -table.corrections if table.is_dropped else step
            table.corrections = table.corrections + step
            scores += gather_cells(step, table.cells)
        tables = [table for table in tables if not table.is_dropped]
        if sweep < sweep_count - 1:
            update_variances(tables)
    return scores


def update_variances(tables: Sequence[CorrectedTable]) -> None:
    """Apply one MacKay update to each variance, pooled over the tables with the same number of axes."""
    for axis_count, default in _DEFAULT_VARIANCES.items():
        group = [table for table in tables if len(table.table.axes) == axis_count]
        squared_norm = default + sum(table.posterior.squared_norm for table in group)
        pooled = squared_norm / (1 + sum(table.posterior.degrees_of_freedom for table in group))
        for table in group:
            squared_norm = table.posterior.squared_norm + _POOLING_STRENGTH * pooled
            degrees_of_freedom = table.posterior.degrees_of_freedom + _POOLING_STRENGTH
            table.variance = min(max(float(squared_norm / degrees_of_freedom), _MIN_VARIANCE), _MAX_VARIANCE)


def get_damping(scores: Floats) -> float:
    """Return the fraction of a Newton step that is safe for this number of outputs."""
    return 1.0 if len(scores) == 1 else _MULTICLASS_DAMPING


def compute_probabilities(scores: Floats) -> Floats:
    """Return the probability of each output, for scores of shape (outputs, rows)."""
    if len(scores) == 1:
        odds_against = np.exp(np.clip(-scores, -200, 200))
        odds_against += 1
        return np.reciprocal(odds_against, out=odds_against)
    exponentials = scores - scores.max(axis=0)
    np.exp(np.maximum(exponentials, -200, out=exponentials), out=exponentials)  # subnormals are slow
    exponentials /= exponentials.sum(axis=0)
    return exponentials


def to_outputs(scores: Floats) -> Floats:
    """Convert class scores, whose first axis is the class, to outputs."""
    return scores[1:] - scores[:1] if len(scores) == 2 else scores


def to_class_scores(outputs: Floats) -> Floats:
    """Convert outputs to class scores that sum to 0."""
    return np.concatenate([-outputs, outputs]) / 2 if len(outputs) == 1 else outputs - outputs.mean(axis=0)


def encode_targets(class_indices: Indices, class_count: int) -> Floats:
    """Return the indicator of each output's class, of shape (outputs, rows)."""
    return (np.arange(class_count == 2, class_count)[:, None] == class_indices).astype(float)

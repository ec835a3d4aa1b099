"""Minimizing the penalized log loss over feature weights and class offsets.

The method is projected Newton with preconditioned conjugate gradient steps and an Armijo line search.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nbspec.common.types import Floats, Indices, Mask

# Each penalty is half its strength × a squared distance, in the units of one row's log loss.
_DEFAULT_SHRINKAGE = 2.0  # each weight from the mean weight: few rows determine the mean, not the differences
_SMALL_SAMPLE_SHRINKAGE = 5.0
_MEAN_WEIGHT_PENALTY = 0.25  # the mean weight from 1, which keeps it finite for separable classes
_OFFSET_PENALTY = 1.0  # each offset from 0

_MIN_FEATURES_FOR_TUNING = 32
_MIN_ROWS_FOR_TUNING = 30
_MIN_ROWS_PER_FEATURE = 100  # with fewer rows, that many weights overfit unless the shrinkage is tuned
_SATURATED_LOG_ODDS = 50.0

_TOLERANCE = 1e-3  # in nats of total loss, before a last Newton step
_MAX_NEWTON_STEPS = 100
_MAX_STEP_HALVINGS = 50
_MAX_CONJUGATE_GRADIENT_STEPS = 100


@dataclass(frozen=True)
class LogLoss:
    """The penalized log loss of the scores `fixed_scores` + evidence × offsets + Σ weight × term.

    A point is the weights followed by the offsets, of shape (features + classes,).

    Attributes:
        terms: Log-likelihood terms, of shape (features, classes, rows).
        fixed_scores: The part of the scores that has no weight, of shape (classes, rows).
        class_indices: Each row's true class, of shape (rows,).
        row_weights: Each row's weight in the loss, of shape (rows,).
        center: The point at which the penalty is 0.
        precisions: A further ridge penalty for each coordinate, which represents earlier rows.
        evidence: The multiple of the offsets that each row gets, of shape (rows,), or 1.
        shrinkage_strength: The strength of the penalty on unequal weights.
    """

    terms: Floats
    fixed_scores: Floats
    class_indices: Indices
    row_weights: Floats
    center: Floats
    precisions: Floats
    evidence: Floats | float = 1.0
    shrinkage_strength: float = _DEFAULT_SHRINKAGE

    @classmethod
    def from_default_prior(cls, terms: Floats, fixed_scores: Floats, class_indices: Indices) -> "LogLoss":
        """Return the loss of unweighted rows, with a penalty centered on naive Bayes."""
        center = np.r_[np.ones(len(terms)), np.zeros(len(fixed_scores))]
        return cls(terms, fixed_scores, class_indices, np.ones(len(class_indices)), center, 0 * center)

    def compute_scores(self, point: Floats) -> Floats:
        """Return the scores at `point`, of shape (classes, rows)."""
        scores = self._apply_design_matrix(point)
        scores += self.fixed_scores
        return scores

    def compute_information(self, point: Floats) -> Floats:
        """Return the diagonal of the Fisher information of the rows at `point`."""
        return self._compute_information_diagonal(self.evaluate_loss(point)[1])

    def compute_collinearity(self, point: Floats) -> float:
        """Return the factor, at least 1, by which the diagonal understates the information along `point`."""
        probabilities, weights = self.evaluate_loss(point)[1], point[: len(self.terms)]
        scores = np.tensordot(weights, self.terms, 1)
        scores -= (probabilities * scores).sum(axis=0)
        joint = (probabilities * scores**2).sum(axis=0) @ self.row_weights
        diagonal = self._compute_information_diagonal(probabilities)[: len(weights)] @ weights**2
        return max(1.0, float(joint / (diagonal + 1e-9)))

    def tune_shrinkage(self, point: Floats, is_validation: Mask) -> tuple["LogLoss", Floats]:
        """Select `shrinkage_strength` by hold-out validation on the rows in `is_validation`.

        Returns the loss with that strength, and a warm start for `minimize_loss`.
        """
        training, validation = self._filter_rows(~is_validation), self._filter_rows(is_validation)
        point = np.where(np.arange(len(point)) < len(self.terms), np.median(point[: len(self.terms)]), point)
        best, min_loss = self, np.inf
        for strength in _DEFAULT_SHRINKAGE * 10.0 ** np.arange(7, -1, -1):
            solution = replace(training, shrinkage_strength=strength).minimize_loss(point, tolerance=1e-3)
            loss = validation.evaluate_loss(solution)[0] - validation._compute_penalty(solution)
            if loss < min_loss:
                best, min_loss, point = replace(self, shrinkage_strength=strength), loss, solution
            elif loss > min_loss + 1:
                break
        return best, point

    def minimize_loss(
        self, point: Floats, tolerance: float = _TOLERANCE, is_fixed: Mask | bool = False
    ) -> Floats:
        """Return the minimizer with weights >= 0, and 0 at `is_fixed`, to within `tolerance` in loss."""
        lower_bounds = np.where(np.arange(len(point)) < len(self.terms), 0, -np.inf)
        penalty_diagonal = self.precisions + np.where(lower_bounds, _OFFSET_PENALTY, self.shrinkage_strength)
        loss, probabilities = self.evaluate_loss(point)
        for _ in range(_MAX_NEWTON_STEPS):
            residuals = probabilities * self.row_weights
            residuals.ravel()[self._true_class_cells] -= self.row_weights
            gradient = self._apply_transpose(residuals)
            gradient += self._compute_penalty_gradient(point - self.center)
            diagonal = self._compute_information_diagonal(probabilities) + penalty_diagonal
            is_active = (gradient > 0) & (point - 1e-3 * gradient / diagonal <= lower_bounds) | is_fixed
            apply_hessian = self._build_hessian_operator(probabilities)
            step = _solve_conjugate_gradient(apply_hessian, -gradient, ~is_active / diagonal)
            step[is_active] = -point[is_active]
            rounding_error = 1e-13 * loss
            for halving_count in range(_MAX_STEP_HALVINGS):
                candidate = np.maximum(point + step / 2**halving_count, lower_bounds)
                candidate_loss, probabilities = self.evaluate_loss(candidate)
                if candidate_loss <= loss + 1e-4 * min(0, gradient @ (candidate - point)) + rounding_error:
                    break
            else:
                break
            point, loss = candidate, candidate_loss
            if -gradient @ step < tolerance * (1 + 1e-3 * loss):
                break
        return point

    @cached_property
    def _true_class_cells(self) -> Indices:
        """Flat indices into a (classes, rows) array."""
        row_count = len(self.class_indices)
        return self.class_indices * row_count + np.arange(row_count)

    @cached_property
    def _flat_terms(self) -> Floats:
        return self.terms.reshape(len(self.terms), self.fixed_scores.size)

    def _filter_rows(self, mask: Mask) -> "LogLoss":
        return LogLoss(
            self.terms.compress(mask, 2),
            self.fixed_scores.compress(mask, 1),
            self.class_indices[mask],
            self.row_weights[mask],
            self.center,
            self.precisions,
            np.broadcast_to(self.evidence, len(mask))[mask],
        )

    def _apply_design_matrix(self, point: Floats) -> Floats:
        """Return offsets + Σ weight × term, of shape (classes, rows)."""
        scores = (point[: len(self.terms)] @ self._flat_terms).reshape(self.fixed_scores.shape)
        scores += point[len(self.terms) :, None] * self.evidence
        return scores

    def _apply_transpose(self, values: Floats) -> Floats:
        """Multiply `values`, of shape (classes, rows), by the transposed design matrix."""
        return np.concatenate([self._flat_terms @ values.ravel(), (values * self.evidence).sum(axis=1)])

    def evaluate_loss(self, point: Floats) -> tuple[float, Floats]:
        """Return the penalized loss, and the probabilities, of shape (classes, rows)."""
        scores = self.compute_scores(point)
        scores -= scores.max(axis=0)
        true_class_scores = scores.take(self._true_class_cells)
        probabilities = np.exp(np.maximum(scores, -200, out=scores), out=scores)  # subnormals are slow
        totals = probabilities.sum(axis=0)
        probabilities /= totals
        loss = self.row_weights @ (np.log(totals) - true_class_scores)
        return loss + self._compute_penalty(point), probabilities

    def _compute_penalty(self, point: Floats) -> float:
        displacement = point - self.center
        return float(displacement @ self._compute_penalty_gradient(displacement)) / 2

    def _compute_penalty_gradient(self, displacement: Floats) -> Floats:
        """Return the penalty's gradient at `displacement` from its center."""
        weights, offsets = np.split(displacement, [len(self.terms)])
        weight_count = max(1, len(weights))
        mean = weights.sum() / weight_count
        gradient = self.shrinkage_strength * (weights - mean) + _MEAN_WEIGHT_PENALTY * mean / weight_count
        return np.concatenate([gradient, _OFFSET_PENALTY * offsets]) + self.precisions * displacement

    def _build_hessian_operator(self, probabilities: Floats) -> Callable[[Floats], Floats]:
        """Return the Hessian-vector product. The matrix is not formed: features may number thousands."""
        weighted = probabilities * self.row_weights

        def apply_hessian(direction: Floats) -> Floats:
            change = self._apply_design_matrix(direction)
            change -= np.einsum("cr,cr->r", probabilities, change)
            change *= weighted
            return self._apply_transpose(change) + self._compute_penalty_gradient(direction)

        return apply_hessian

    def _compute_information_diagonal(self, probabilities: Floats) -> Floats:
        weighted = probabilities * self.row_weights
        squares = np.einsum("fn,fn,n->f", self._flat_terms, self._flat_terms, weighted.ravel())
        means = np.einsum("fcr,cr->fr", self.terms, probabilities)
        variances = np.maximum(squares - np.square(means, out=means) @ self.row_weights, 1e-12 * squares)
        offset_diagonal = (weighted * (1 - probabilities) * np.square(self.evidence)).sum(axis=1)
        return np.concatenate([variances, offset_diagonal])


def get_shrinkage_strength(feature_count: int, row_count: float) -> float:
    """Return the penalty on unequal weights, which is higher for many features and few rows."""
    return _DEFAULT_SHRINKAGE + _SMALL_SAMPLE_SHRINKAGE * feature_count**2 / max(
        row_count, _MIN_ROWS_FOR_TUNING
    )


def minimize_with_tuning(
    loss: LogLoss, start: Floats, row_keys: NDArray[np.integer], tolerance: float = _TOLERANCE
) -> tuple[LogLoss, Floats]:
    """Return the loss and its minimizer. With many features, tune the shrinkage on a third of `row_keys`."""
    feature_count = len(loss.terms)
    if (
        feature_count >= _MIN_FEATURES_FOR_TUNING
        and _MIN_ROWS_FOR_TUNING <= len(row_keys) < _MIN_ROWS_PER_FEATURE * feature_count
    ):
        loss, start = loss.tune_shrinkage(start, row_keys % 3 == 0)
    return loss, loss.minimize_loss(start, tolerance)


def center_and_clip_scores(term: Floats) -> float:
    """Shift each row's maximum to 0 and winsorize the other scores, so that no outlier decides a weight.

    Modifies `term`, of shape (classes, rows). Returns its scale: the 90th percentile, over rows, of the
    distance from the maximum to the median class.
    """
    maxima = term.max(axis=0)
    if np.isfinite(term.min() + maxima.max()):
        term -= maxima
    else:
        term -= np.nan_to_num(maxima, nan=0, posinf=0, neginf=0)
        np.nan_to_num(term, copy=False, nan=0, posinf=0, neginf=-_SATURATED_LOG_ODDS)
    middle = (len(term) - 1) // 2
    medians = np.partition(term, middle, axis=0)[middle] if middle else term.min(axis=0)
    rank = len(medians) // 10
    scale = min(-float(np.partition(medians, rank)[rank]), 1e12)
    np.maximum(term, -max(_SATURATED_LOG_ODDS, 10 * scale), out=term)
    return max(scale, 1e-3)


def _solve_conjugate_gradient(
    apply_hessian: Callable[[Floats], Floats], target: Floats, preconditioner: Floats
) -> Floats:
    """Solve `apply_hessian(x) = target` approximately. x stays 0 where the Jacobi `preconditioner` is 0."""
    x, residual = np.zeros(len(target)), target.copy()
    direction = preconditioner * residual
    squared_norm = float(residual @ direction)
    tolerance = squared_norm * min(1e-3, max(squared_norm, 1e-8))
    for _ in range(min(_MAX_CONJUGATE_GRADIENT_STEPS, 2 * len(x))):
        if squared_norm <= tolerance:
            break
        hessian_product = apply_hessian(direction)
        if not (curvature := direction @ hessian_product) > 0:
            break
        step_size = squared_norm / curvature
        x += step_size * direction
        residual -= step_size * hessian_product
        squared_norm, previous_norm = float(residual @ (preconditioner * residual)), squared_norm
        direction = preconditioner * residual + squared_norm / previous_norm * direction
    return x

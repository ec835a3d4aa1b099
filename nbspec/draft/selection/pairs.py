"""Greedy selection of the pairs of columns that improve an additive model of the single columns."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbspec.common.parallel import limit_blas_threads
from nbspec.common.types import Floats, Indices, Mask
from nbspec.fitting.calibration.backfitting import (
    CorrectedTable,
    compute_probabilities,
    encode_targets,
    get_damping,
    run_backfitting,
    solve_posterior,
    to_outputs,
)
from nbspec.fitting.calibration.cell_tables import AxisLayout, CellTable, gather_cells, sum_by_cell
from nbspec.fitting.calibration.optimizer import LogLoss, minimize_with_tuning

MAX_PAIRS = 16
_MAX_ROWS = 20_000
_MIN_ROWS = 200
_MAX_SCORES = 1 << 22  # of rows × classes × columns, which limits the rows and then the columns
_MAX_COLUMNS = 96
_CORRELATED_PAIRS_PER_COLUMN = 3
_MIN_CORRELATION = 0.2
_SCREENING_COSINE_COUNT = 3
_MAX_SCREENING_PRODUCTS = 4e9
_VARIANCES = (0.005, 0.05, 0.5)
_REFIT_GAIN_PER_ROW = 0.02  # a pair that gains more changes the best single-column tables
_DUPLICATE_CORRELATION = 0.95
# The held-out gain that a term needs is relative to the remaining uncertainty, within these bounds.
_INFORMATION_PER_GAIN = 200
_MIN_TERM_GAINS = (0.15, 1.0)
_MIN_LOG_BAYES_FACTOR = 3.0

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Axis:
    """One column as cells. An index of `cell_count` in `cell_indices`, of shape (rows,), is no evidence."""

    cell_indices: Indices
    cell_count: int
    edges: Sequence[float] | None

    @cached_property
    def layout(self) -> AxisLayout:
        return AxisLayout(self.cell_count, None if self.edges is None else tuple(self.edges))


@dataclass(frozen=True)
class PairChoice:
    """Two indices of axes, and the estimated reduction of the held-out log loss of all rows, in nats."""

    first: int
    second: int
    gain: float


class _Candidate:
    """The table of one or two axes, with its leave-one-out term of shape (classes, rows).

    `is_screened` says whether the screening found signs of an interaction that corrections can fit.
    """

    def __init__(
        self, axes: Sequence[Axis], class_indices: Indices, class_count: int, is_screened: bool = False
    ) -> None:
        self.is_screened = is_screened
        cells, cell_count = axes[0].cell_indices[: len(class_indices)].astype(np.intp), axes[0].cell_count
        for axis in axes[1:]:
            other = axis.cell_indices[: len(class_indices)]
            has_evidence = (cells < cell_count) & (other < axis.cell_count)
            cell_count *= axis.cell_count
            cells = np.where(has_evidence, cells * axis.cell_count + other, cell_count)
        counts = np.bincount(cells * class_count + class_indices, minlength=(cell_count + 1) * class_count)
        self.cells, self.cell_count = cells, cell_count
        self.table = CellTable(
            [axis.layout for axis in axes], counts.reshape(-1, class_count)[:-1].astype(float)
        )
        self.term = self.table.compute_holdout_terms(cells, class_indices, 1)

    def start_corrections(self, output_count: int) -> CorrectedTable:
        return CorrectedTable(self.table, self.cells, np.zeros((output_count, self.cell_count)))


@np.errstate(all="ignore")
def find_pairs(
    axes: Sequence[Axis], main_axes: Sequence[Axis], class_indices: Indices, class_count: int
) -> list[PairChoice]:
    """Return at most MAX_PAIRS pairs of `axes`, best first. Each improves on those before it.

    Args:
        axes: The columns that a pair can use, with few cells each.
        main_axes: The cells of the single-column features.
        class_indices: Each row's class. Only the leading rows are used, so their order must be random.
    """
    row_count = min(len(class_indices), _MAX_ROWS, _MAX_SCORES // (class_count * max(1, len(main_axes))))
    if len(axes) < 2 or not main_axes or row_count < _MIN_ROWS:
        return []
    present_classes, class_indices = np.unique(class_indices[:row_count], return_inverse=True)
    if (class_count := len(present_classes)) < 2:
        return []
    targets = encode_targets(class_indices, class_count)
    with limit_blas_threads():
        scores, main_tables = _fit_main_effects(main_axes, class_indices, targets)
        indices, correlations, is_similar = _compare_columns(axes, class_indices)
        axes = [axes[index] for index in indices]
        bayes_factors = _screen_interactions(axes, targets, compute_probabilities(scores))
        screened = _list_top_pairs(bayes_factors, 2 * MAX_PAIRS, 0)
        correlated = _list_top_pairs(correlations, _CORRELATED_PAIRS_PER_COLUMN * len(axes), _MIN_CORRELATION)
        candidates = {
            pair: _Candidate([axes[index] for index in pair], class_indices, class_count, pair in screened)
            for pair in dict.fromkeys(screened + correlated)
        }
        selected = _select_greedily(candidates, is_similar, _Residuals(scores, targets), main_tables)
        return [
            PairChoice(indices[first], indices[second], gain) for (first, second), gain in selected.items()
        ]


def _select_greedily(
    candidates: Mapping[Pair, _Candidate],
    is_similar: Mask,
    residuals: "_Residuals",
    main_tables: list[CorrectedTable],
) -> dict[Pair, float]:
    """Return the gain of each selected pair. A gain rarely grows, so only the best is evaluated again."""
    targets, row_weights = residuals.targets, np.ones(residuals.targets.shape[1])
    queue = [(-residuals.evaluate_candidate(candidate)[0], pair) for pair, candidate in candidates.items()]
    heapq.heapify(queue)
    gains: dict[Pair, float] = {}
    while queue and len(gains) < MAX_PAIRS and -queue[0][0] > 1:
        pair = heapq.heappop(queue)[1]
        if any(is_similar[pair, other].all() or is_similar[pair[::-1], other].all() for other in gains):
            continue
        priority, gain, step = residuals.evaluate_candidate(candidate := candidates[pair])
        if queue and priority < -queue[0][0]:
            heapq.heappush(queue, (-priority, pair))
        elif priority > 1:
            gains[pair] = gain
            table = candidate.start_corrections(len(targets))
            scores = run_backfitting([table], residuals.scores + step, targets, row_weights, sweep_count=2)
            if gain > _REFIT_GAIN_PER_ROW * len(row_weights):
                scores -= sum(gather_cells(main.corrections, main.cells) for main in main_tables)
                scores = run_backfitting(main_tables, scores, targets, row_weights, sweep_count=1)
            residuals = _Residuals(scores, targets)
    return gains


def _fit_main_effects(
    axes: Sequence[Axis], class_indices: Indices, targets: Floats
) -> tuple[Floats, list[CorrectedTable]]:
    """Return the single-column features' held-out scores, of shape (outputs, rows), and their tables."""
    class_rows, row_weights = np.bincount(class_indices), np.ones(len(class_indices))
    features = [_Candidate([axis], class_indices, len(class_rows)) for axis in axes]
    prior_scores = np.outer(np.log(class_rows), row_weights)
    loss = LogLoss.from_default_prior(np.array([item.term for item in features]), prior_scores, class_indices)
    start = np.r_[np.full(len(axes), len(axes) ** -0.5), np.zeros(len(class_rows))]
    loss, point = minimize_with_tuning(loss, start, np.arange(len(class_indices)), tolerance=1e-2)
    tables = [feature.start_corrections(len(targets)) for feature in features[: 4 * _MAX_COLUMNS]]
    scores = to_outputs(loss.compute_scores(point))
    return run_backfitting(tables, scores, targets, row_weights, sweep_count=3), tables


def _compare_columns(axes: Sequence[Axis], class_indices: Indices) -> tuple[list[int], Floats, Mask]:
    """Return the most separating axes, their correlations within classes, and which are near-duplicates."""
    positions = np.array([axis.cell_indices[: len(class_indices)] for axis in axes], float)
    class_sums = np.array([np.bincount(class_indices, row) for row in positions])
    centred = positions - (class_sums / np.bincount(class_indices))[:, class_indices]
    separations = positions.var(axis=1) / np.maximum(centred.var(axis=1), 1e-12)
    indices = np.sort(np.argsort(-separations, kind="stable")[:_MAX_COLUMNS])
    within, overall = (np.nan_to_num(np.abs(np.corrcoef(values[indices]))) for values in (centred, positions))
    return indices.tolist(), within, overall > _DUPLICATE_CORRELATION


def _list_top_pairs(matrix: Floats, limit: int, minimum: float) -> list[Pair]:
    first, second = np.nonzero(np.triu(matrix > minimum, 1))
    order = np.argsort(-matrix[first, second], kind="stable")[:limit]
    return list(zip(first[order].tolist(), second[order].tolist(), strict=True))


def _screen_interactions(axes: Sequence[Axis], targets: Floats, probabilities: Floats) -> Floats:
    """Return the approximate log Bayes factor of every pair, treating its basis functions as orthogonal."""
    blocks = []
    for axis in axes:
        cells = axis.cell_indices[: targets.shape[1]]
        cell_rows = np.bincount(cells, minlength=axis.cell_count + 1)[:-1].astype(float)
        basis = axis.layout.build_centred_basis(_SCREENING_COSINE_COUNT, cell_rows)
        blocks.append(gather_cells(basis.T, cells).astype(np.float32))
    design, starts = np.vstack(blocks), np.cumsum([0, *map(len, blocks[:-1])])
    row_count = max(_MIN_ROWS * 10, int(_MAX_SCREENING_PRODUCTS / (len(design) ** 2 * len(targets))))
    design, targets, probabilities = (
        design[:, :row_count],
        targets[:, :row_count],
        probabilities[:, :row_count],
    )
    squares, variances = design**2, np.array(_VARIANCES, np.float32)[:, None, None]
    total = np.zeros((len(variances), len(design), len(design)), np.float32)
    for target, probability in zip(targets.astype(np.float32), probabilities.astype(np.float32), strict=True):
        gradient = (design * (target - probability)) @ design.T
        weighted = squares * np.sqrt(probability * (1 - probability))
        hessian = weighted @ weighted.T
        total += (gradient**2 / (hessian + 1 / variances) - np.log1p(variances * hessian)) / 2
    return np.add.reduceat(np.add.reduceat(total, starts, axis=1), starts, axis=2).max(axis=0)


class _Residuals:
    """The gradient and curvature of the log loss at `scores`, of shape (outputs, rows)."""

    def __init__(self, scores: Floats, targets: Floats) -> None:
        self.scores, self.targets, self._probabilities = scores, targets, compute_probabilities(scores)
        self._residuals = targets - self._probabilities
        self._curvatures = self._probabilities * (1 - self._probabilities)
        information = self._curvatures.sum() / min(2, len(scores))
        self._min_term_gain = np.clip(information / _INFORMATION_PER_GAIN, *_MIN_TERM_GAINS)

    def evaluate_candidate(self, candidate: _Candidate) -> tuple[float, float, Floats]:
        """Return gain ÷ its minimum, gain and step, for the better of a weighted term and corrections."""
        term = to_outputs(candidate.term)
        slope = max(0, np.vdot(term, self._residuals))
        if len(term) == 1:
            curvature = np.vdot(term * self._curvatures, term)
        else:
            weighted = term * self._probabilities
            curvature = np.vdot(weighted, term) - (weighted.sum(axis=0) ** 2).sum()
        weight = slope / (curvature + 2)
        term_gain = weight * slope / 2
        term_result = term_gain / self._min_term_gain, term_gain, weight * term
        if not candidate.is_screened:
            return term_result
        information, response = (
            sum_by_cell(values, candidate.cells, candidate.cell_count)
            for values in (self._curvatures, self._residuals)
        )
        posteriors = [
            solve_posterior(candidate.table.basis, value, information, response) for value in _VARIANCES
        ]
        factors = [posterior.log_bayes_factor() for posterior in posteriors]
        if term_result[0] > max(factors) / _MIN_LOG_BAYES_FACTOR:
            return term_result
        step = gather_cells(get_damping(term) * posteriors[np.argmax(factors)].mean, candidate.cells)
        return max(factors) / _MIN_LOG_BAYES_FACTOR, max(factors), step

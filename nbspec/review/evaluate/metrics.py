"""Classification metrics. Each weights a row by its sample weight, as scikit-learn does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbspec.common.parallel import map_parallel
from nbspec.common.types import Class, Floats
from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.review.evaluate.class_scores import ClassScores
from nbspec.review.evaluate.predictions import LabelledPredictions, MetricTotals, divide_or_none, sum_weighted

OVERALL_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "log_loss",
    "brier_score",
    "roc_auc",
    "calibration_error",
    "expected_calibration_error",
    "coverage",
    "covered_accuracy",
)
POSITIVE_CLASS_METRICS = ("gini", "ks", "average_precision", "observed_rate", "predicted_rate")
PER_CLASS_METRICS = ("precision", "recall", "f1")
TOP_K_VALUES = (1, 2, 3, 5, 10)

_BIN_COUNT = 10
_BIN_EDGES = np.linspace(0, 1, _BIN_COUNT + 1)
_COVERAGE_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_RARE_CLASS_RATIO = 0.2  # of an equal share: below 10% of the rows with two classes


@dataclass(frozen=True)
class ReliabilityBin:
    """The rows whose maximum probability is in (`low`, `high`].

    `confidence` is the mean of that probability, and `accuracy` the fraction where its class is correct.
    """

    low: float
    high: float
    weight: float
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class ClassMetrics:
    """`support` is the total weight of the class's rows, and `abstained` that of those with no prediction."""

    precision: float | None
    recall: float | None
    f1: float | None
    support: float
    abstained: float


@dataclass(frozen=True)
class CoveragePoint:
    """The fraction of rows whose maximum probability reaches `threshold`, and the accuracy on those rows."""

    threshold: float
    coverage: float
    accuracy: float | None


@dataclass(frozen=True, eq=False)
class Metrics:
    """A metric is None where its denominator is 0, and those of the positive class are None without one.

    `confusion` holds weights as (true classes, predicted classes). `reliability` has the non-empty bins.
    `top_k_accuracy` has each k of `TOP_K_VALUES` below the number of classes.
    """

    rows: int
    classes: tuple[Class, ...]
    weight: float
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    log_loss: float
    brier_score: float
    roc_auc: float | None
    calibration_error: float
    expected_calibration_error: float
    coverage: float
    covered_accuracy: float | None
    top_k_accuracy: dict[int, float]
    per_class: dict[Class, ClassMetrics]
    confusion: Floats
    reliability: tuple[ReliabilityBin, ...]
    coverage_curve: tuple[CoveragePoint, ...]
    positive: Class | None = None
    gini: float | None = None
    ks: float | None = None
    average_precision: float | None = None
    observed_rate: float | None = None
    predicted_rate: float | None = None
    positive_scores: ClassScores | None = field(default=None, repr=False)

    def find_top_confusions(self, max_count: int) -> list[tuple[int, int]]:
        """Return the largest off-diagonal cells of `confusion`, as (true index, predicted index)."""
        cells = np.argwhere(self.confusion)
        cells = cells[cells[:, 0] != cells[:, 1]]
        order = np.argsort(-self.confusion[*cells.T], kind="stable")[:max_count]
        return [(true_index, predicted_index) for true_index, predicted_index in cells[order].tolist()]


class _BatchSums(NamedTuple):
    """`reliability` is (weight, confidence, hits) by bin, and `coverage` (weight, hits) by threshold."""

    totals: MetricTotals
    squared_error: float
    top_k_hits: Floats
    reliability: Floats
    coverage: Floats


@np.errstate(all="ignore")
def compute_metrics(
    classes: tuple[Class, ...], batches: Sequence[LabelledPredictions], positive_index: int | None = None
) -> Metrics:
    """Return the metrics over all rows of `batches`, which must hold at least one row."""
    class_count = len(classes)
    with map_parallel(_compute_batch_sums, batches) as results:
        sums = _BatchSums(*(sum(values[1:], values[0]) for values in zip(*results, strict=True)))
    table = _compute_confusion(batches, class_count)
    confusion, support = table[:, :-1], table.sum(axis=1)
    correct, predicted, weight = confusion.diagonal(), confusion.sum(axis=0), float(support.sum())
    is_present, f1 = support > 0, 2 * correct / (predicted + support)
    is_rare = (support < _RARE_CLASS_RATIO * weight / class_count) & (is_present | (class_count == 2))
    ece = float(np.abs(sums.reliability[1] - sums.reliability[2]).sum() / weight)
    calibration_error, aucs, positive_metrics = ece, [], dict[str, Any]()
    if class_count == 2:  # both classes have the same AUC
        ranked_indices = [1 if positive_index is None else positive_index]
    else:
        ranked_indices = np.flatnonzero(is_present).tolist()
    positive_indices = [] if positive_index is None else [positive_index]
    for index in sorted({*ranked_indices, *np.flatnonzero(is_rare).tolist(), *positive_indices}):
        scores = ClassScores.from_batches(batches, index)
        if index in ranked_indices and scores.has_both_sides:
            aucs.append(scores.compute_roc_auc())
        if is_rare[index]:
            calibration_error = max(calibration_error, scores.compute_relative_calibration_error())
        if index == positive_index:
            positive_metrics = {"positive": classes[index], "positive_scores": scores}
            positive_metrics |= _compute_positive_metrics(scores)
    return Metrics(
        rows=sums.totals.row_count,
        classes=classes,
        weight=weight,
        accuracy=float(correct.sum() / weight),
        balanced_accuracy=float(np.mean(correct[is_present] / support[is_present])),
        macro_f1=float(np.nanmean(f1)),
        log_loss=sums.totals.log_loss,
        brier_score=sums.squared_error / weight / (2 if class_count == 2 else 1),
        roc_auc=float(np.mean(aucs)) if aucs else None,
        calibration_error=calibration_error,
        expected_calibration_error=ece,
        coverage=float(1 - table[:, -1].sum() / weight) if predicted.any() else 0.0,
        covered_accuracy=divide_or_none(correct.sum(), predicted.sum()),
        top_k_accuracy={
            k: min(1.0, hits / weight)
            for k, hits in zip(TOP_K_VALUES, sums.top_k_hits.tolist(), strict=True)
            if k < class_count
        },
        per_class={
            name: ClassMetrics(
                precision=divide_or_none(correct[index], predicted[index]),
                recall=divide_or_none(correct[index], support[index]),
                f1=None if np.isnan(f1[index]) else float(f1[index]),
                support=float(support[index]),
                abstained=float(table[index, -1]),
            )
            for index, name in enumerate(classes)
        },
        confusion=confusion,
        reliability=tuple(
            ReliabilityBin(
                index / _BIN_COUNT, (index + 1) / _BIN_COUNT, total, confidence / total, hits / total
            )
            for index, (total, confidence, hits) in enumerate(sums.reliability.T.tolist())
            if total
        ),
        coverage_curve=tuple(
            CoveragePoint(threshold, min(1.0, covered / weight), divide_or_none(hits, covered))
            for threshold, (covered, hits) in zip(_COVERAGE_THRESHOLDS, sums.coverage.T.tolist(), strict=True)
        ),
        **positive_metrics,
    )


def _compute_confusion(batches: Sequence[LabelledPredictions], class_count: int) -> Floats:
    """Return weights as (true classes, predicted classes + 1). The last column holds abstentions."""
    table = np.zeros((class_count, class_count + 1))
    for batch in batches:
        row_offsets = batch.true_indices.astype(np.intp) * (class_count + 1)
        cells = row_offsets + batch.predicted_indices.astype(np.intp) % (class_count + 1)
        np.add.at(table.reshape(-1), cells, 1.0 if batch.weights is None else batch.weights)
    return table


def _compute_positive_metrics(scores: ClassScores) -> dict[str, Any]:
    total = scores.total_weight
    rates = {
        "observed_rate": scores.positives.total_weight / total,
        "predicted_rate": sum(side.sum_weighted(side.values) for side in scores.sides) / total,
    }
    if not scores.has_both_sides:
        return rates
    return rates | {
        "gini": 2 * scores.compute_roc_auc() - 1,
        "ks": scores.compute_ks(),
        "average_precision": scores.compute_average_precision(),
    }


@np.errstate(all="ignore")
def _compute_batch_sums(batch: LabelledPredictions) -> _BatchSums:
    probabilities, true_cells = batch.probabilities, (batch.true_indices, np.arange(len(batch)))
    true_probabilities, confidence = probabilities[true_cells], probabilities.max(axis=0)
    precedes_true = np.arange(len(probabilities))[:, None] < batch.true_indices  # the first class wins a tie
    ranks = (
        (probabilities > true_probabilities) | (precedes_true & (probabilities == true_probabilities))
    ).sum(axis=0)
    weights = np.ones(len(batch)) if batch.weights is None else batch.weights
    hit_weights = weights * (ranks == 0)
    bin_indices = np.searchsorted(_BIN_EDGES[1:-1], confidence)
    reliability = [
        np.bincount(bin_indices, values, _BIN_COUNT)
        for values in (weights, confidence * weights, hit_weights)
    ]
    reached_counts = np.searchsorted(_COVERAGE_THRESHOLDS, confidence + TIE_TOLERANCE, "right")
    coverage = [
        np.bincount(reached_counts, values, len(_COVERAGE_THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]
        for values in (weights, hit_weights)
    ]
    errors = probabilities.copy()
    errors[true_cells] -= 1
    return _BatchSums(
        batch.compute_totals(),
        sum_weighted(np.square(errors, out=errors).sum(axis=0), batch.weights),
        np.bincount(ranks, weights, max(TOP_K_VALUES)).cumsum()[np.subtract(TOP_K_VALUES, 1)],
        np.array(reliability),
        np.array(coverage),
    )

"""The decision threshold that minimises the cost of false positives and false negatives."""

import math
from dataclasses import dataclass

import numpy as np

from nbspec.common.types import Class, Floats, format_key
from nbspec.document.render import to_yaml
from nbspec.review.evaluate.class_scores import ClassScores, round_probability


@dataclass(frozen=True)
class CostAnalysis:
    """The recommended threshold for the positive class. Each `cost` is a mean per row of the data.

    Attributes:
        false_positive: The cost of predicting the positive class for a row of another class.
        false_negative: The cost of not predicting it for a row of that class.
        threshold: `bayes_threshold`, unless another costs less on these rows by over 3 standard errors.
        bayes_threshold: false_positive / (false_positive + false_negative), optimal if calibrated.
        cost: The cost at `threshold`.
        current_cost: The cost of the spec's own predictions.
        setting: The line that sets `threshold` in a YAML spec.
    """

    false_positive: float
    false_negative: float
    threshold: float
    bayes_threshold: float
    cost: float
    current_cost: float
    setting: str


def analyze_costs(
    scores: ClassScores, confusion: Floats, class_index: int, class_name: Class, costs: tuple[float, float]
) -> CostAnalysis:
    """Choose a threshold for `costs`, which are those of a false positive and of a false negative."""
    false_positive, false_negative = costs

    def compute_costs(thresholds: Floats) -> Floats:
        flagged, missed = (
            scores.negatives.sum_weights_from(thresholds),
            scores.positives.sum_weights_below(thresholds),
        )
        return false_positive * flagged + false_negative * missed

    bayes = round_probability(false_positive / (false_positive + false_negative))
    candidates = np.r_[scores.positives.values, 1.0]  # the cost rises just above each event's probability
    empirical = _shorten_threshold(float(candidates[compute_costs(candidates).argmin()]), scores)
    pair = np.array([bayes, empirical])
    events, non_events = (np.ptp(side.sum_weights_below(pair)) for side in scores.sides)
    standard_error = math.sqrt(
        scores.weight_unit * (false_negative**2 * events + false_positive**2 * non_events)
    )
    bayes_cost, empirical_cost = compute_costs(pair).tolist()
    is_better = bayes_cost - empirical_cost > 3 * standard_error  # a minimum is biased low
    threshold, cost = (empirical, empirical_cost) if is_better else (bayes, bayes_cost)
    hits = confusion[class_index, class_index]
    current_cost = false_positive * (confusion[:, class_index].sum() - hits)
    current_cost += false_negative * (scores.positives.total_weight - hits)
    setting = to_yaml({"thresholds": {format_key(class_name): threshold}})
    total = scores.total_weight
    return CostAnalysis(*costs, threshold, bayes, cost / total, float(current_cost / total), setting)


def _shorten_threshold(threshold: float, scores: ClassScores) -> float:
    """Return a short decimal that flags the same rows as `threshold`."""
    ranks = [int(side.values.searchsorted(threshold)) for side in scores.sides]
    lower = max(
        (float(side.values[rank - 1]) for side, rank in zip(scores.sides, ranks, strict=True) if rank),
        default=0.0,
    )
    roundings = (round_probability((lower + threshold) / 2, digits) for digits in range(2, 17))
    return next((value for value in roundings if lower < value < threshold), threshold)

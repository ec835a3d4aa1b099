"""One class against the rest: ranking metrics, deciles and cut-offs, from exactly sorted probabilities."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.types import Floats
from nbspec.review.evaluate.predictions import LabelledPredictions, divide_or_none

_DECILES = np.arange(1, 10) / 10
_CUTOFF_QUANTILES = (0.99, 0.98, 0.95, *_DECILES[::-1])
_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Decile:
    """The rows whose probability is from `low` to `high`. Decile 1 has the highest; tied rows stay together.

    `predicted` is their mean probability, `observed` their event rate, and `lift` that rate over the
    overall one. `recall` is the fraction of all events in this decile and those before it.
    """

    decile: int
    low: float
    high: float
    weight: float
    events: float
    predicted: float
    observed: float
    lift: float | None
    recall: float | None


@dataclass(frozen=True)
class Cutoff:
    """The result of predicting the class where its probability is at least `threshold`.

    `flagged` is the fraction of rows that reach it, and `remaining_rate` the event rate of the others.
    """

    threshold: float
    flagged: float
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    remaining_rate: float | None


@dataclass(frozen=True, eq=False)
class SortedScores:
    """Probabilities in ascending order, with their weights, or None if every weight is 1."""

    values: Floats
    weights: Floats | None

    @cached_property
    def _cumulative_weights(self) -> Floats | None:
        return None if self.weights is None else np.r_[0, self.weights.cumsum()]

    @property
    def total_weight(self) -> float:
        return float(self.sum_weights_below(math.inf))

    def sum_weights_below(self, thresholds: ArrayLike, inclusive: bool = False) -> Floats:
        """Return the total weight of the values below each threshold or, if `inclusive`, up to it."""
        ranks = self.values.searchsorted(thresholds, "right" if inclusive else "left")
        return (
            np.asarray(ranks, float) if self._cumulative_weights is None else self._cumulative_weights[ranks]
        )

    def sum_weights_from(self, thresholds: ArrayLike) -> Floats:
        """Return the total weight of the values that reach each threshold."""
        return self.total_weight - self.sum_weights_below(thresholds)

    def select_range(self, low: float, high: float) -> "SortedScores":
        """Return the values in (`low`, `high`], as a view."""
        return self.select_rows(slice(*self.values.searchsorted([low, high], "right")))

    def select_rows(self, rows: slice) -> "SortedScores":
        return SortedScores(self.values[rows], None if self.weights is None else self.weights[rows])

    def split_blocks(self) -> list["SortedScores"]:
        """Return consecutive views, which bound the size of temporary arrays."""
        starts = range(0, len(self.values), _BLOCK_ROWS)
        return [self.select_rows(slice(start, start + _BLOCK_ROWS)) for start in starts]

    def sum_weighted(self, terms: Floats) -> float:
        """Return the weighted sum of `terms`, which has one element per value."""
        return float(terms.sum() if self.weights is None else terms @ self.weights)


@dataclass(frozen=True, eq=False)
class ClassScores:
    """A class's predicted probabilities in the rows of that class (the events), and in all other rows."""

    positives: SortedScores
    negatives: SortedScores

    @classmethod
    def from_batches(cls, batches: Sequence[LabelledPredictions], class_index: int) -> "ClassScores":
        def sort_side(is_positive: bool) -> SortedScores:
            masked = [(batch, (batch.true_indices == class_index) == is_positive) for batch in batches]
            values = np.concatenate([batch.probabilities[class_index][mask] for batch, mask in masked])
            if batches[0].weights is None:
                values.sort()
                return SortedScores(values, None)
            weights = np.concatenate([np.asarray(batch.weights)[mask] for batch, mask in masked])
            order = values.argsort()
            return SortedScores(values[order], weights[order])

        return cls(sort_side(True), sort_side(False))

    @property
    def sides(self) -> tuple[SortedScores, SortedScores]:
        return self.positives, self.negatives

    @property
    def total_weight(self) -> float:
        return self.positives.total_weight + self.negatives.total_weight

    @property
    def has_both_sides(self) -> bool:
        return all(len(side.values) for side in self.sides)

    @cached_property
    def weight_unit(self) -> float:
        """Σw² / Σw: the factor by which the weights inflate the variance of a count."""
        total = self.total_weight
        squares = [side.weights @ (side.weights / total) for side in self.sides if side.weights is not None]
        return float(sum(squares)) or 1.0

    def compute_roc_auc(self) -> float:
        """Return the normalised Mann-Whitney U statistic, in which a tie counts 1/2."""
        area = sum(
            block.sum_weighted(
                self.negatives.sum_weights_below(block.values, inclusive) / self.negatives.total_weight
            )
            for block in self.positives.split_blocks()
            for inclusive in (False, True)
        )
        return min(1.0, area / self.positives.total_weight / 2)

    def compute_ks(self) -> float:
        """Return the two-sample Kolmogorov-Smirnov statistic, which is attained at or just below an event."""
        return max(
            float(
                abs(
                    np.subtract(
                        *(
                            side.sum_weights_below(block.values, inclusive) / side.total_weight
                            for side in self.sides
                        )
                    )
                ).max()
            )
            for block in self.positives.split_blocks()
            for inclusive in (False, True)
        )

    def compute_average_precision(self) -> float:
        """Return the mean, over events, of the precision at that event's probability."""
        total = 0.0
        for block in self.positives.split_blocks():
            true, false = (side.sum_weights_from(block.values) for side in self.sides)
            total += block.sum_weighted(
                np.divide(true, true + false, out=np.ones_like(true), where=false > 0)
            )
        return min(1.0, total / self.positives.total_weight)

    def find_quantile(self, fraction: float) -> float:
        """Return the lowest probability at which the weighted distribution function reaches `fraction`."""

        def sum_weights(value: float) -> float:
            return sum(float(side.sum_weights_below(value, inclusive=True)) for side in self.sides)

        target = fraction * self.total_weight * (1 - 1e-12)
        indices = [bisect_left(side.values, target, key=sum_weights) for side in self.sides]
        return min(
            float(side.values[index])
            for side, index in zip(self.sides, indices, strict=True)
            if index < len(side.values)
        )

    @cached_property
    def deciles(self) -> tuple[Decile, ...]:
        """The non-empty deciles, from the highest probabilities down."""
        edges = [math.inf, *map(self.find_quantile, _DECILES[::-1]), -math.inf]
        all_events, cumulative_events = self.positives.total_weight, 0.0
        deciles: list[Decile] = []
        for number, (high, low) in enumerate(pairwise(edges), 1):
            selected = [side.select_range(low, high) for side in self.sides]
            if not (
                extremes := [
                    float(side.values[end]) for side in selected if len(side.values) for end in (0, -1)
                ]
            ):
                continue
            events, non_events = (side.total_weight for side in selected)
            weight, cumulative_events = events + non_events, cumulative_events + events
            predicted = sum(side.sum_weighted(side.values) for side in selected) / weight
            lift = divide_or_none(events / weight, all_events / self.total_weight)
            recall = divide_or_none(cumulative_events, all_events)
            deciles.append(
                Decile(
                    number,
                    min(extremes),
                    max(extremes),
                    weight,
                    events,
                    predicted,
                    events / weight,
                    lift,
                    recall,
                )
            )
        return tuple(deciles)

    def compute_cutoff(self, threshold: float) -> Cutoff:
        true, false = (float(side.sum_weights_from(threshold)) for side in self.sides)
        missed, cleared = (float(side.sum_weights_below(threshold)) for side in self.sides)
        return Cutoff(
            threshold,
            (true + false) / self.total_weight,
            divide_or_none(true, true + false),
            divide_or_none(true, true + missed),
            divide_or_none(false, false + cleared),
            divide_or_none(missed, missed + cleared),
        )

    def compute_cutoffs(self) -> tuple[Cutoff, ...]:
        """Return the cut-offs that flag about 1%, 2%, 5%, 10%, 20% ... 90% of the rows."""
        thresholds = {round_probability(self.find_quantile(fraction)) for fraction in _CUTOFF_QUANTILES}
        cutoffs = {
            cutoff.flagged: cutoff for cutoff in map(self.compute_cutoff, sorted(thresholds, reverse=True))
        }
        return tuple(cutoff for cutoff in cutoffs.values() if cutoff.flagged)

    def compute_relative_calibration_error(self) -> float:
        """Return |predicted − observed events| beyond 2 standard errors, over the greater of the two totals.

        The result is the greater of that for all rows together, and the sum of that for each decile.
        """
        by_decile = np.array([(decile.predicted * decile.weight, decile.events) for decile in self.deciles])
        totals = by_decile.sum(axis=0)
        excesses = (
            np.maximum(
                np.ptp(counts, axis=1) - 2 * np.sqrt(self.weight_unit) * np.sqrt(counts.max(axis=1)), 0
            ).sum()
            for counts in (by_decile, totals[None])
        )
        return min(1.0, divide_or_none(max(excesses), totals.max()) or 0.0)


def round_probability(probability: float, digits: int = 3) -> float:
    """Round to `digits` significant digits of the distance to 0 or to 1, whichever is nearer."""
    distance = min(probability, 1 - probability)
    return round(probability, digits - 1 - math.floor(math.log10(distance))) if distance > 0 else probability

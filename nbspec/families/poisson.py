"""Poisson: a count of events, at a rate for each class."""

from collections.abc import Iterator, Sequence

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.components import TermComponent
from nbspec.engine.domains import NON_NEGATIVE
from nbspec.engine.forms import FlooredPoisson, Linear, compute_negative_log_factorial
from nbspec.engine.inputs import Input, NumericInput
from nbspec.engine.readers.numbers import NumericReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import PoissonDistribution
from nbspec.families.family import (
    EstimationContext,
    Family,
    FitContext,
    LearnedFeatures,
    get_floor_arguments,
    is_within_rows,
    require_values,
)
from nbspec.families.feature import Feature
from nbspec.families.statistics import Parameters, Statistics, safe_divide


class Poisson(Family[NumericReader]):
    name = "poisson"
    parameter_keys = ("rate",)

    def build_input(self, feature: Feature) -> Input:
        return NumericInput(**feature.numeric_arguments, domain=NON_NEGATIVE)

    def compute_statistics(
        self, reader: NumericReader, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        values = reader.read(errors.batch, errors)
        return {"rows": aggregator.count_present(values), "total": aggregator.sum_values(values.x)}

    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        for rows, total in zip(statistics["rows"], statistics["total"], strict=True):
            yield {"rows": rows, "total": total}

    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Return the posterior mean under a gamma prior with shape `alpha` whose mean is the pooled rate."""
        for feature, statistics in learned:
            rows, total, alpha = statistics["rows"], statistics["total"], feature.alpha
            require_values(feature, rows)
            context.warn_if_empty(feature, rows == 0, "it takes the rate of all classes")
            pooled_rate = (total.sum() + alpha) / rows.sum()
            yield {
                "rate": safe_divide(total + alpha, rows + (alpha / pooled_rate if alpha else 0), pooled_rate)
            }

    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        if feature.min_density:
            floor_arguments = get_floor_arguments(feature.min_density, len(parameters["rate"]))
            return TermComponent(
                self.build_input(feature), FlooredPoisson(rate=parameters["rate"], **floor_arguments)
            )
        rate = parameters["rate"][None]
        form = Linear(-rate, np.log(np.where(rate > 0, rate, 1)), rate == 0, np.zeros(rate.shape, bool))
        return TermComponent(self.build_input(feature), form, log_base_measure=compute_negative_log_factorial)

    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> PoissonDistribution:
        return PoissonDistribution(parameters["rate"])

    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        has_events_without_rows = increment["total"][added_rows == 0].any()
        return not has_events_without_rows and is_within_rows(increment["rows"], added_rows, total_rows)

    def has_observations(self, statistics: Statistics) -> bool:
        return bool(statistics["rows"].any())

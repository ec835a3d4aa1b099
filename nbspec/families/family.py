"""The interface of a distribution family. A family processes all its features at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Generic, TypeVar

import numpy as np

from nbspec.common.account import Account
from nbspec.common.formatting import format_values
from nbspec.common.types import Class, Floats, Indices, Mask
from nbspec.data.batch import Batch
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import FlooredForm, Form, Table
from nbspec.engine.inputs import Input
from nbspec.engine.readers.reader import Reader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import DataError, Problem, quote_value
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.distributions import Distribution
from nbspec.families.feature import Feature
from nbspec.families.statistics import (
    RELATIVE_TOLERANCE,
    NamedTable,
    Parameters,
    Statistics,
    get_vectors,
    map_vectors,
    subtract_with_tolerance,
)

MAX_FEATURE_PROBLEMS = 20

ReaderType = TypeVar("ReaderType", bound=Reader)
LearnedFeatures = Sequence[tuple[Feature, Statistics]]


@dataclass(frozen=True)
class EstimationContext:
    """The spec-level inputs of parameter estimation. Warnings go to `account`."""

    classes: tuple[Class, ...]
    class_rows: Floats
    var_smoothing: float | str
    ddof: float
    account: Account

    def warn_if_empty(self, feature: Feature, is_empty: Mask, fallback: str) -> None:
        """Warn of the classes that have rows but no value of `feature`. `fallback` says what they get."""
        if is_empty.any() and (classes := list(compress(self.classes, is_empty & (self.class_rows > 0)))):
            self.account.warnings.append(
                f"{quote_value(feature.name)} has no data for class {format_values(classes)}; {fallback}"
            )


@dataclass(frozen=True)
class FitContext:
    """What a distribution takes from a fit, beyond the parameters.

    Attributes:
        statistics: The statistics of each learned feature, by name.
        row_count: The total weight of the fitted rows.
        shared_multinomial_total: The sum of the counts of all single-column multinomial features.
    """

    statistics: Mapping[str, Statistics]
    row_count: float
    shared_multinomial_total: float

    @classmethod
    def from_statistics(cls, learned: Iterable[tuple[Feature, Statistics]], row_count: float) -> "FitContext":
        """Build the context from every learned feature's statistics, in the model's class order."""
        statistics_by_name, shared_total = {}, 0.0
        for feature, statistics in learned:
            statistics_by_name[feature.name] = statistics
            if feature.is_shared_multinomial:
                shared_total += float(statistics["counts"].vectors.sum())
        return cls(statistics_by_name, row_count, shared_total)


class Family(ABC, Generic[ReaderType]):
    """Computes sufficient statistics, estimates parameters, and lowers them to an engine input and form.

    Attributes:
        name: The value of `type` in a spec.
        parameter_keys: The keys with which a spec gives the parameters.
    """

    name: str
    parameter_keys: tuple[str, ...]

    @property
    def estimation_group(self) -> str:
        """The name of the family that estimates this one's features, together with its own."""
        return self.name

    @abstractmethod
    def build_input(self, feature: Feature) -> Input:
        """Return the input for fitting, which has no levels or vocabulary yet."""

    @abstractmethod
    def compute_statistics(
        self, reader: ReaderType, errors: RowErrorCollector, aggregator: ClassAggregator
    ) -> Statistics:
        """Return the statistics of `errors.batch`, stacked for all the features that share `reader`."""

    @abstractmethod
    def split_statistics(
        self, features: Sequence[Feature], statistics: Statistics, class_rows: Floats
    ) -> Iterator[Statistics]:
        """Split stacked statistics into each feature's entry in `fitted`. `class_rows` is (classes,)."""

    @abstractmethod
    def estimate_parameters(
        self, learned: LearnedFeatures, context: EstimationContext
    ) -> Iterator[Parameters]:
        """Yield the smoothed parameters of each feature, in order."""

    @abstractmethod
    def build_component(self, feature: Feature, parameters: Parameters) -> TermComponent:
        """Return the feature's log-likelihood, with a weight of 1."""

    @abstractmethod
    def build_distribution(
        self, feature: Feature, parameters: Parameters, context: FitContext | None = None
    ) -> Distribution:
        """Return the class-conditional distribution. Without `context`, only the parameters are used."""

    @abstractmethod
    def validate_increment(
        self, feature: Feature, increment: Statistics, added_rows: Floats, total_rows: Floats
    ) -> bool:
        """Return whether `added_rows` rows could have produced the non-negative statistics `increment`.

        `added_rows` and `total_rows` have shape (classes,). `total_rows` sets the rounding tolerance.
        """

    @abstractmethod
    def has_observations(self, statistics: Statistics) -> bool:
        """Return whether one feature's statistics suffice to estimate its parameters."""

    def merge_statistics(self, first: Statistics, second: Statistics) -> Statistics:
        """Return the statistics of the union of two sets of rows, stacked or of one feature."""
        return {**first, **second, **{key: first[key] + second[key] for key in first if key in second}}

    def subtract_statistics(self, total: Statistics, subset: Statistics) -> Statistics | None:
        """Return the statistics of the rows in `total` but not `subset`, or None if one would be negative."""
        remainder = dict(total)
        for key, subtrahend in subset.items():
            if isinstance(subtrahend, NamedTable):
                table = total.get(key, NamedTable((), subtrahend.vectors[:0]))
                names = tuple(dict.fromkeys(table.names + subtrahend.names))
                vectors = subtract_with_tolerance(table.select_rows(names), subtrahend.select_rows(names))
                remainder[key] = NamedTable(names, vectors)
            else:
                remainder[key] = subtract_with_tolerance(total[key], subtrahend)
        return None if any((get_vectors(value) < 0).any() for value in remainder.values()) else remainder

    def scale_statistics(self, statistics: Statistics, factor: float) -> Statistics:
        """Return the statistics of the same rows with every weight multiplied by `factor`."""
        return map_vectors(statistics, lambda vectors: vectors * factor)

    def drop_unobserved(self, feature: Feature, statistics: Statistics) -> Statistics:
        """Return one feature's statistics without the levels, tokens and `missing` rows that count 0."""
        result = dict(statistics)
        has_open_names = feature.tokens or feature.is_table
        for key, table in statistics.items():
            if isinstance(table, NamedTable) and (has_open_names or key == "missing"):
                result[key] = table.drop_zero_rows()
        return {key: value for key, value in result.items() if key != "missing" or value.names}

    def add_offset(self, feature: Feature, form: Form, offset: Floats) -> Form:
        """Return `form` plus `offset`, of shape (classes,), for each value that is present."""
        if isinstance(form, FlooredForm):
            return replace(form, offset=form.offset + offset)
        if isinstance(form, Table):
            return Table(form.rows + offset)
        return replace(form, constant=form.constant + offset)

    def compute_holdout_terms(
        self,
        feature: Feature,
        statistics: Statistics,
        batch: Batch,
        class_indices: Indices,
        heldout_weights: Floats,
        heldout_rows: Floats,
    ) -> Floats | None:
        """Return each row's unweighted term from `statistics` without that row, or None to use cross-fitting.

        The arrays have shape (rows,). `heldout_weights` and `heldout_rows` are the weight and the number of
        data rows that are removed.
        """
        return None

    def compute_tolerance(self, statistics: Statistics, key: str) -> Floats:
        """Return the absolute error that reordering the rows can cause in each value of `statistics[key]`."""
        vectors = get_vectors(statistics[key])
        tolerance = RELATIVE_TOLERANCE * vectors
        return np.minimum(tolerance, 0.5) if (vectors % 1 == 0).all() else tolerance

    def validate_feature(self, feature: Feature, arrays: Statistics) -> Iterator[Problem]:
        """Yield the errors that the schema cannot detect, with paths relative to the feature.

        `arrays` holds the feature's fixed parameters or its statistics, or is empty.
        """
        return iter(())

    def validate_feature_group(self, features: Sequence[Feature]) -> Iterator[tuple[Feature, str]]:
        """Yield each of this family's learned features that is inconsistent with the others, and why."""
        return iter(())

    def find_warnings(self, feature: Feature, classes: Sequence[Class]) -> Iterator[Problem]:
        """Yield what is valid but probably unintended, with paths relative to the feature."""
        return iter(())

    def has_levels(self, feature: Feature) -> bool:
        """Return whether the keys of the feature's tables are levels."""
        return False


def get_floor_arguments(min_density: float, class_count: int) -> dict[str, Floats]:
    """Return the fields that all floored forms share, for a weight of 1."""
    values = {"floor": np.log(min_density), "weight": 1.0, "offset": 0.0}
    return {key: np.full(class_count, value) for key, value in values.items()}


def is_within_rows(counts: Floats, row_limit: Floats, total_rows: Floats) -> bool:
    """Return whether `counts` <= `row_limit` everywhere, up to the rounding error of `total_rows`."""
    return bool((counts <= row_limit + np.minimum(4 * RELATIVE_TOLERANCE * total_rows, 0.5)).all())


def require_values(feature: Feature, observed: Floats | Mask | int) -> None:
    """Raise DataError unless `observed` has a nonzero element."""
    if not np.any(observed):
        noun = "a token" if feature.tokens else "a value"
        raise DataError(
            f"no labelled row has {noun} for {quote_value(feature.name)}",
            hint="check its column, or remove the feature",
        )

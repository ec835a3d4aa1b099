"""Class-conditional distributions, for reports and diffs. The last axis of every array is the class."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.families.statistics import ArrayOrTable, NamedTable, safe_divide

DEFAULT_MULTINOMIAL_TOTAL = 10.0
"""The total count per row that is assumed for a multinomial with fixed parameters, which records none."""


@dataclass(frozen=True)
class ParameterComparison:
    """Two distributions of one type, compared parameter by parameter.

    Attributes:
        squared_distances: The squared Hellinger distance, of shape (classes,).
        contributions: How much each parameter adds to the distance, of shape (parameters, classes).
        labels: For each parameter, its name and its level, bin, column or token, if it has one.
        before, after: The values in the data's units, of shape (parameters, classes). They are NaN for a
            level that the distribution does not have.
    """

    squared_distances: Floats
    contributions: Floats
    labels: Sequence[tuple[str, str | None]]
    before: Floats
    after: Floats


class Distribution(ABC):
    """The distribution of one feature in each class."""

    @abstractmethod
    def get_typical_values(self) -> Floats:
        """Return a measure of location for each class, of shape (classes,)."""

    @abstractmethod
    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        """Draw one value from each class in `class_indices`. The first axis of the result is the sample."""

    @abstractmethod
    def compare_parameters(self, other: Self) -> ParameterComparison:
        """Compare this distribution (before) with `other` (after), which has the same class order."""


@dataclass(frozen=True)
class NormalDistribution(Distribution):
    mean: Floats
    std: Floats

    _parameter_names: ClassVar[tuple[str, str]] = ("mean", "sd")

    def get_typical_values(self) -> Floats:
        """Return the means."""
        return self.mean

    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        return rng.normal(self.mean[class_indices], self.std[class_indices])

    @np.errstate(all="ignore")
    def compare_parameters(self, other: Self) -> ParameterComparison:
        """Split the Bhattacharyya distance into a term for the mean and one for the standard deviation."""
        scale = np.hypot(self.std, other.std)
        mean_term = ((self.mean - other.mean) / scale) ** 2 / 4
        std_term = -np.log1p(-np.minimum(((self.std - other.std) / scale) ** 2, 1)) / 2
        return ParameterComparison(
            -np.expm1(-mean_term - std_term),
            np.array([mean_term, std_term]),
            [(name, None) for name in self._parameter_names],
            self._get_parameter_values(),
            other._get_parameter_values(),
        )

    def _get_parameter_values(self) -> Floats:
        return np.array([self.mean, self.std])


class LognormalDistribution(NormalDistribution):
    """`mean` and `std` are those of the logarithm."""

    _parameter_names = ("median", "geometric sd")

    @np.errstate(all="ignore")
    def get_typical_values(self) -> Floats:
        """Return the medians."""
        return np.exp(self.mean)

    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        return np.exp(super().sample_values(class_indices, rng))

    def _get_parameter_values(self) -> Floats:
        return np.minimum(np.exp(super()._get_parameter_values()), sys.float_info.max)


@dataclass(frozen=True)
class PoissonDistribution(Distribution):
    rate: Floats

    def get_typical_values(self) -> Floats:
        """Return the means."""
        return self.rate

    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        return rng.poisson(self.rate[class_indices]).astype(float)

    @np.errstate(all="ignore")
    def compare_parameters(self, other: Self) -> ParameterComparison:
        terms = _compute_hellinger_terms(self.rate, other.rate)
        return ParameterComparison(
            -np.expm1(-terms), terms[None], [("rate", None)], self.rate[None], other.rate[None]
        )


@dataclass(frozen=True)
class DiscreteDistribution(Distribution):
    """A probability for each level, bin, column or token.

    Attributes:
        names: The label of each row of `probabilities`.
        probabilities: Of shape (names, classes).
        total: The mean count per row of a multinomial; otherwise 1.
        parameter_table: The parameters that comparisons use, as the model holds them: a complement is not
            inverted, empty bins are absent, and the single vector of a scalar feature has the name None.
    """

    names: tuple[str, ...]
    probabilities: Floats
    total: float = 1.0
    parameter_table: NamedTable = field(kw_only=True, repr=False)

    def get_typical_values(self) -> Floats:
        """Return the index in `names` of each class's mode."""
        return self.probabilities.argmax(axis=0).astype(float)

    @property
    def _has_independent_rows(self) -> bool:
        """Whether each row of `parameter_table` is a Bernoulli variable, and not one outcome of several."""
        return self.parameter_table.names == (None,)

    @np.errstate(all="ignore")
    def compare_parameters(self, other: Self) -> ParameterComparison:
        names = tuple(dict.fromkeys(other.parameter_table.names + self.parameter_table.names))
        p, q = self.parameter_table.select_rows(names), other.parameter_table.select_rows(names)
        terms = _compute_hellinger_terms(p, q)
        if self._has_independent_rows:
            terms = np.minimum(terms + _compute_hellinger_terms(1 - p, 1 - q), 1)
            squared_distances = -np.expm1(np.log1p(-terms).sum(axis=0))
        else:
            squared_distances = terms.sum(axis=0)
        before, after = self._mask_absent_rows(names, p), other._mask_absent_rows(names, q)
        labels = [("probability", name) for name in names]
        return ParameterComparison(squared_distances, terms, labels, before, after)

    def _mask_absent_rows(self, names: Sequence[str | None], vectors: Floats) -> Floats:
        is_present = np.fromiter(map(set(self.parameter_table.names).__contains__, names), bool, len(names))
        return np.where(is_present[:, None], vectors, np.nan)


class CategoricalDistribution(DiscreteDistribution):
    """Exactly one of the levels or bins."""

    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        """Return indices into `names`, of shape (samples,), by inverse transform sampling."""
        cumulative = normalize_columns(self.probabilities).cumsum(axis=0)[:-1, class_indices]
        return (cumulative <= rng.random(len(class_indices))).sum(axis=0).astype(float)


@dataclass(frozen=True)
class PairDistribution(CategoricalDistribution):
    """Exactly one cell of a two-axis table. `names` is the row-major product of the two `axis_labels`."""

    axis_labels: tuple[tuple[str, ...], ...] = field(kw_only=True)


class BernoulliDistribution(DiscreteDistribution):
    """Each name is true or false, independently."""

    _has_independent_rows = True

    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        """Return zeros and ones, of shape (samples, names)."""
        probabilities = self.probabilities[:, class_indices]
        return (rng.random(probabilities.shape) < probabilities).T.astype(float)


class MultinomialDistribution(DiscreteDistribution):
    """Counts of the names, whose sum is taken to be Poisson with mean `total`."""

    def sample_values(self, class_indices: Indices, rng: "np.random.Generator") -> Floats:
        """Return counts, of shape (samples, names)."""
        probabilities = self.probabilities[:, class_indices]
        if self._has_independent_rows:  # one column of a shared multinomial: Poisson thinning
            return rng.poisson(np.minimum(self.total * probabilities.T, 1e12)).astype(float)
        totals = rng.poisson(min(self.total, 1e12), len(class_indices))
        return rng.multinomial(totals, normalize_columns(probabilities).T * (1 - 1e-12)).astype(float)


def to_parameter_table(probability: ArrayOrTable) -> NamedTable:
    """Return a table unchanged, or a single vector as a table with the name None."""
    return probability if isinstance(probability, NamedTable) else NamedTable((None,), probability[None])


def convert_scores(scores: Floats) -> Floats:
    """Return the distribution over cells that is proportional to exp(`scores`) in each class."""
    return normalize_columns(np.exp(scores - scores.max(axis=0, initial=-sys.float_info.max)))


def normalize_columns(values: Floats) -> Floats:
    """Scale along axis 0 to a sum of 1. A column of zeros is unchanged."""
    totals = values.sum(axis=0)
    return values / np.where(totals > 0, totals, 1)


def _compute_hellinger_terms(p: Floats, q: Floats) -> Floats:
    """Return ½(√p − √q)², without cancellation."""
    return safe_divide(p - q, np.sqrt(p) + np.sqrt(q)) ** 2 / 2

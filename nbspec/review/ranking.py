"""Features ranked by evidence: the expected Kullback-Leibler divergence from the prior to the posterior.

The posterior is that of one feature alone, and the expectation is over the values that the model
generates. At a weight of 1, this is the mutual information of the feature and the class.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.definition.compiler import iter_distributions
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.kernels import KERNELS
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import InputMatrix
from nbspec.families.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiscreteDistribution,
    Distribution,
    LognormalDistribution,
    MultinomialDistribution,
    NormalDistribution,
    PairDistribution,
    PoissonDistribution,
    normalize_columns,
)
from nbspec.families.feature import Feature
from nbspec.spec import Spec

Quadrature = tuple[Floats, Floats]
"""For a set of feature values: marginal probabilities (values,) and final scores (values, classes)."""

_Z_GRID = np.linspace(-8, 8, 81)[:, None]  # in standard deviations from each class's mean
_MAX_GRID_POINTS = 600
_MIN_SAMPLES, _MAX_SAMPLES = 200, 4000
_MAX_SAMPLED_CELLS = 10**7


@dataclass(frozen=True, repr=False)
class FeatureImportance:
    """A feature's evidence in `bits`. `weight` includes the calibration weight, but not cell corrections."""

    feature: Feature
    distribution: Distribution
    weight: float
    bits: float

    def __repr__(self) -> str:
        return f"<FeatureImportance {self.feature.name!r}: {self.bits:.3f} bits, weight {self.weight:.3g}>"


@np.errstate(all="ignore")
def rank(spec: Spec) -> list[FeatureImportance]:
    """Return every feature of a fitted or frozen `spec`, in descending order of evidence."""
    prior = normalize_columns(spec.parameters.prior)
    components = {component.name: component for component in spec.compile().term.components}
    calibration = spec.fitted.calibration if spec.fitted and spec.declaration.calibrate else None
    ranking = []
    for feature, distribution in iter_distributions(spec.declaration, spec.parameters, spec.fitted):
        build_quadrature = _QUADRATURE_BUILDERS.get_handler(distribution, feature.name)
        component, bits = components.get(feature.name), 0.0
        weight = feature.weight * (calibration.weights.get(feature.name, 1) if calibration else 1)
        if component and component.discriminative_form:
            bits = _compute_expected_kl(*build_quadrature(distribution, prior, component, weight), prior)
        ranking.append(FeatureImportance(feature, distribution, weight, bits))
    return sorted(ranking, key=lambda importance: -importance.bits)


def compute_entropy(prior: Floats) -> float:
    """Return the entropy of `prior` in bits: the evidence of a feature that determines the class."""
    return abs(float(prior[prior > 0] @ np.log2(prior[prior > 0])))


@np.errstate(all="ignore")
def find_discriminative_values(
    distribution: DiscreteDistribution, prior: Floats, class_indices: Indices, max_count: int
) -> list[list[tuple[str, float]]]:
    """For each class, return up to `max_count` names with their one-vs-rest likelihood ratios.

    Names are ranked by their term of the generalised Kullback-Leibler divergence, p log(p/q) - p + q.
    """
    marginal, results = distribution.probabilities @ prior, []
    for class_index in class_indices:
        p = distribution.probabilities[:, class_index]
        q = np.maximum(marginal - prior[class_index] * p, 0) / (prior.sum() - prior[class_index])
        ratios = p / q
        divergences = np.where(ratios > 1.05, p * (np.log(np.minimum(ratios, 1e12)) - 1) + q, 0)
        indices = np.flatnonzero(divergences > 0)
        indices = indices[np.argsort(-divergences[indices], kind="stable")[:max_count]]
        results.append([(distribution.names[index], float(ratios[index])) for index in indices])
    return results


def compute_poisson_log_pmf(counts: Floats, rate: Floats) -> Floats:
    """Return the log probability of each of `counts` under each class's `rate`, as (counts, classes)."""
    log_factorials = np.array([math.lgamma(min(count, 1e300) + 1) for count in counts.tolist()])[:, None]
    return np.where(counts[:, None] > 0, counts[:, None] * np.log(rate), 0) - rate - log_factorials


def _compute_expected_kl(marginal: Floats, scores: Floats, prior: Floats) -> float:
    posterior = _apply_softmax((np.log(prior) + scores).T).T
    divergences = np.where(posterior > 0, posterior * np.log2(posterior / prior), 0).sum(axis=1)
    return max(0.0, float(np.nansum(marginal * divergences)))


def _apply_softmax(logits: Floats) -> Floats:
    return normalize_columns(np.nan_to_num(np.exp(logits - logits.max(axis=0))))


def _compute_scores(component: TermComponent, x: Floats) -> Floats:
    """Return the component's final term for `x` of shape (values, columns), as (values, classes)."""
    form = component.weighted_form
    return KERNELS.get_handler(form, component.name)([form]).compute_scores(InputMatrix(x)).T


def _integrate_normal(
    distribution: NormalDistribution, prior: Floats, component: TermComponent, _: float
) -> Quadrature:
    """Apply the midpoint rule. A lognormal's distribution and form both take the logarithm."""
    mean, std = distribution.mean, distribution.std
    edges = _downsample_grid(mean + _Z_GRID * std)
    points, widths = (edges[1:] + edges[:-1])[:, None] / 2, np.diff(edges)
    if (std < 1e-14 * abs(mean)).any():  # float64 cannot resolve the grid: use one point for each class
        return prior, _compute_scores(component, mean[:, None])
    marginal = _integrate_grid(-np.log(std) - ((points - mean) / std) ** 2 / 2, widths, prior)
    return marginal, _compute_scores(component, points)


def _integrate_poisson(
    distribution: PoissonDistribution, prior: Floats, component: TermComponent, _: float
) -> Quadrature:
    counts, marginal = _build_poisson_grid(distribution.rate, prior)
    return marginal, _compute_scores(component, counts[:, None])


def _integrate_table(
    distribution: CategoricalDistribution, prior: Floats, component: TermComponent, _: float
) -> Quadrature:
    assert isinstance(component.weighted_form, Table)
    return normalize_columns(distribution.probabilities) @ prior, component.weighted_form.rows


def _integrate_bernoulli(
    distribution: BernoulliDistribution, prior: Floats, component: TermComponent, _: float
) -> Quadrature:
    if len(distribution.names) != 1:
        return _sample_monte_carlo(distribution, prior, component)
    probabilities = np.vstack([distribution.probabilities, 1 - distribution.probabilities])
    return probabilities @ prior, _compute_scores(component, np.array([[1.0], [0.0]]))


def _integrate_multinomial(
    distribution: MultinomialDistribution, prior: Floats, component: TermComponent, weight: float
) -> Quadrature:
    """One column of a shared multinomial has no term of its own, so it is treated as a Poisson count."""
    if distribution.parameter_table.names != (None,):
        return _sample_monte_carlo(distribution, prior, component)
    rate = distribution.total * distribution.probabilities[0]
    counts, marginal = _build_poisson_grid(rate, prior)
    return marginal, weight * compute_poisson_log_pmf(counts, rate)


_QUADRATURE_BUILDERS = HandlerTable[Callable[[Any, Floats, TermComponent, float], Quadrature]](
    "the feature ranking",
    {
        NormalDistribution: _integrate_normal,
        LognormalDistribution: _integrate_normal,
        PoissonDistribution: _integrate_poisson,
        CategoricalDistribution: _integrate_table,
        PairDistribution: _integrate_table,
        BernoulliDistribution: _integrate_bernoulli,
        MultinomialDistribution: _integrate_multinomial,
    },
)


def _build_poisson_grid(rate: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Return counts that cover every class, and their marginal probabilities."""
    counts = _downsample_grid(
        np.r_[np.arange(12), np.maximum(rate + _Z_GRID * np.sqrt(rate), 0).round().ravel()]
    )
    return counts, _integrate_grid(compute_poisson_log_pmf(counts, rate), np.gradient(counts), prior)


def _downsample_grid(points: Floats) -> Floats:
    points = np.unique(points[np.isfinite(points)])
    return points[np.linspace(0, len(points) - 1, min(len(points), _MAX_GRID_POINTS)).round().astype(int)]


def _integrate_grid(log_likelihoods: Floats, widths: Floats, prior: Floats) -> Floats:
    """Return the marginal probabilities of grid points that represent intervals of the given `widths`."""
    return _apply_softmax(log_likelihoods + np.log(widths)[:, None]) @ prior


def _sample_monte_carlo(
    distribution: BernoulliDistribution | MultinomialDistribution, prior: Floats, component: TermComponent
) -> Quadrature:
    """Draw seeded vectors by importance sampling, stratified by class."""
    rng = np.random.default_rng(0)
    is_normalized = isinstance(component.input, TokenInput) and component.input.normalize_length
    affordable_count = _MAX_SAMPLED_CELLS // max(distribution.probabilities.shape)
    sample_count = int(np.clip(affordable_count, _MIN_SAMPLES, _MAX_SAMPLES))
    # Half of the proposal is uniform, so that rare classes are sampled too.
    proposal_distribution = (prior + (prior > 0) / np.count_nonzero(prior)) / 2
    quantiles = (np.arange(sample_count) + 0.5) / sample_count
    class_indices = np.searchsorted(proposal_distribution.cumsum(), quantiles)
    weights = prior[class_indices] / np.bincount(class_indices)[class_indices]
    block_count = min(sample_count, 1 + sample_count * len(distribution.names) // 10**6)
    samples = (distribution.sample_values(block, rng) for block in np.array_split(class_indices, block_count))
    if is_normalized:
        samples = (x / np.sqrt(x.sum(axis=1, keepdims=True).clip(1)) for x in samples)
    return weights / weights.sum(), np.vstack([_compute_scores(component, x) for x in samples])

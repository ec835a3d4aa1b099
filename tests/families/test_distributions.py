"""Distributions against numerical integration and their own samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nbspec
from nbspec.definition.compiler import iter_distributions


def build_distribution(**feature):
    spec = nbspec.Spec.from_dict(
        {"nbspec": 2, "classes": [0, 1], "prior": "uniform", "features": {"x": feature}}
    )
    ((_, distribution),) = iter_distributions(spec.declaration, spec.parameters, None)
    return distribution


def test_normal_distance_matches_numerical_integral():
    old = build_distribution(type="gaussian", mean=[0, 1], variance=[1, 4])
    new = build_distribution(type="gaussian", mean=[2, 1], variance=[1, 1])
    x = np.linspace(-30, 30, 6001)[:, None]
    overlap = np.sqrt(stats.norm.pdf(x, [0, 1], [1, 2]) * stats.norm.pdf(x, [2, 1])).sum(axis=0) / 100
    assert_allclose(old.compare_parameters(new).squared_distances, 1 - overlap)


def test_poisson_distance_matches_series():
    old, new = (build_distribution(type="poisson", rate=rate) for rate in ([1, 5], [2, 9]))
    x = np.arange(100)[:, None]
    overlap = np.sqrt(stats.poisson.pmf(x, [1, 5]) * stats.poisson.pmf(x, [2, 9])).sum(axis=0)
    assert_allclose(old.compare_parameters(new).squared_distances, 1 - overlap)


@pytest.mark.parametrize(
    ("feature", "expected_mean"),
    [
        ({"type": "gaussian", "mean": [0, 3], "variance": [1, 1]}, 3),
        ({"type": "lognormal", "mean": [0, 1], "variance": [1, 0.25]}, np.exp(1.125)),
        ({"type": "poisson", "rate": [1, 4]}, 4),
        ({"type": "bernoulli", "probability": [0.1, 0.7]}, 0.7),
        ({"type": "categorical", "probability": {"a": [0.9, 0.25], "b": [0.1, 0.75]}}, 0.75),
    ],
)
def test_sample_mean_matches_expectation(feature, expected_mean):
    values = build_distribution(**feature).sample_values(np.ones(20_000, int), np.random.default_rng(0))
    assert values.mean() == pytest.approx(expected_mean, rel=0.02)

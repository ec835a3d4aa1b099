"""Evidence, against scikit-learn's mutual information, quadrature and enumeration."""

import csv
import itertools
import math

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.metrics import mutual_info_score

import nbspec
from nbspec.families.distributions import DEFAULT_MULTINOMIAL_TOTAL, MultinomialDistribution
from nbspec.families.statistics import NamedTable
from nbspec.review.ranking import compute_entropy, find_discriminative_values, rank
from tests.random_models import generate_random_spec

PRIOR = np.array([0.3, 0.7])


def compute_bits(**feature):
    value = {"nbspec": 1, "classes": ["a", "b"], "prior": PRIOR.tolist(), "features": {"x": feature}}
    return rank(nbspec.Spec.from_dict(value))[0].bits


def compute_expected_kl(likelihoods, weight=1):
    """Return the expected KL divergence for `likelihoods` of shape (values, classes)."""
    likelihoods = np.array(likelihoods)
    likelihoods = likelihoods[likelihoods.max(axis=1) > 1e-100]
    divergences = stats.entropy(
        PRIOR * likelihoods**weight, np.broadcast_to(PRIOR, likelihoods.shape), base=2, axis=1
    )
    return float(likelihoods @ PRIOR @ divergences)


def test_table_evidence_matches_mutual_information(models):
    with open(models / "penguins.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if row["body_mass_g"] != "NA"]
    edges = [100, 200, 3500, 4500, 9000]  # the outer bins are empty
    features = {"island": "categorical", "body_mass_g": {"type": "categorical", "edges": edges}}
    spec = nbspec.Spec.from_dict({"nbspec": 1, "target": "species", "alpha": 0, "features": features}).fit(
        rows
    )
    species = [row["species"] for row in rows]
    values = [row["island"] for row in rows], np.digitize([float(row["body_mass_g"]) for row in rows], edges)
    expected = dict(zip(features, (mutual_info_score(species, x) / math.log(2) for x in values), strict=True))
    for variant in spec, spec.freeze():
        assert {importance.feature.name: importance.bits for importance in rank(variant)} == pytest.approx(
            expected
        )
        assert [importance.feature.name for importance in rank(variant)] == sorted(
            expected, key=expected.get, reverse=True
        )


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
@pytest.mark.parametrize(("mean", "sd"), [([0, 1], [1, 1]), ([0, 0], [1, 3]), ([0, 0.5], [1, 0.01])])
def test_normals_match_quadrature(family, mean, sd):
    points = [m + z * s for m, s in zip(mean, sd, strict=True) for z in (-4, 0, 4)]
    expected, _ = integrate.quad(
        lambda x: compute_expected_kl([stats.norm.pdf(x, mean, sd)]), -20, 20, points=points
    )
    for shift in 0, 1e9:
        actual = compute_bits(type=family, mean=[m + shift for m in mean], variance=[s * s for s in sd])
        assert actual == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("rate", [[0, 2], [0.1, 0.3], [900, 950]])
@pytest.mark.parametrize("weight", [1, 0.5])
def test_poisson_matches_its_sum(rate, weight):
    expected = compute_expected_kl(stats.poisson.pmf(np.arange(1300)[:, None], rate), weight)
    assert compute_bits(type="poisson", rate=rate, weight=weight) == pytest.approx(expected, rel=0.005)


def test_monte_carlo_matches_enumeration():
    table = {"u": [0.2, 0.6], "v": [0.5, 0.4], "w": [0.3, 0.0]}
    p = np.array(list(table.values()))
    flags = [np.where(np.c_[list(x)], p, 1 - p).prod(axis=0) for x in itertools.product([0, 1], repeat=3)]
    actual = compute_bits(type="bernoulli", columns=list(table), probability=table)
    assert actual == pytest.approx(compute_expected_kl(flags), abs=0.02)
    p = np.array([[0.4, 0.6], [0.6, 0.4]])
    counts = [
        stats.poisson.pmf(np.c_[list(x)], DEFAULT_MULTINOMIAL_TOTAL * p).prod(axis=0)
        for x in np.ndindex(30, 30)
    ]
    table = dict(zip("uv", p.tolist(), strict=True))
    for complement in False, True:  # with two classes, the complement of this table is its mirror image
        actual = compute_bits(type="multinomial", tokens={}, probability=table, complement=complement)
        assert actual == pytest.approx(compute_expected_kl(counts), abs=0.02)


def test_evidence_reaches_zero_and_prior_entropy():
    assert compute_bits(type="bernoulli", probability=[0, 1]) == pytest.approx(stats.entropy(PRIOR, base=2))
    assert compute_bits(type="gaussian", mean=[0, 1e6], variance=[1e-9, 1e-9]) == pytest.approx(
        compute_entropy(PRIOR)
    )
    assert compute_bits(type="bernoulli", probability=[0, 1], weight=0) == 0
    assert compute_bits(type="poisson", rate=[3, 3]) == 0


@pytest.mark.parametrize("seed", range(4))
def test_rankings_are_ordered_and_repeatable(seed):
    spec = nbspec.Spec.from_dict(generate_random_spec(seed, features=11, zeros=0.1 * seed))
    actual = [importance.bits for importance in rank(spec)]
    assert actual == sorted(actual, reverse=True) == [importance.bits for importance in rank(spec)]
    assert 0 <= actual[-1] < actual[0] <= -np.log2(spec.parameters.prior.min())


def test_discriminative_values_combine_frequency_and_ratio():
    names = ("the", "prize", "typo", "lunch")
    probabilities = np.array([[0.6, 0.6], [0.3, 0.01], [1e-4, 1e-6], [0.1, 0.39]])
    distribution = MultinomialDistribution(
        names, probabilities, parameter_table=NamedTable(names, probabilities)
    )
    assert find_discriminative_values(distribution, PRIOR, np.arange(2), 2) == [
        [("prize", pytest.approx(30)), ("typo", pytest.approx(100))],
        [("lunch", pytest.approx(3.9))],
    ]


def test_single_occupied_bin_has_probability_one():
    spec = nbspec.Spec.from_dict({"nbspec": 1, "features": {"x": {"type": "categorical", "edges": [1, 9]}}})
    spec = spec.fit({"x": [2, 3, 4]}, ["a", "b", "b"])
    assert rank(spec)[0].distribution.probabilities.tolist() == [[0, 0], [1, 1], [0, 0]]
    assert rank(spec.freeze())[0].distribution.probabilities.sum(axis=0) == pytest.approx([1, 1])


def test_length_normalized_text_matches_its_training_rows():
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 2
    data = {"text": [" ".join(f"w{index}" for index in rng.integers(k, 40 + k, 16)) for k in y], "y": y}
    feature = {"type": "multinomial", "tokens": {"normalize_length": True}}
    spec = nbspec.Spec.from_dict({"nbspec": 2, "target": "y", "features": {"text": feature}}).fit(data)
    posterior = spec.compile().predict_proba(data)
    assert rank(spec)[0].bits == pytest.approx(1 - stats.entropy(posterior.T, base=2).mean(), rel=0.15)

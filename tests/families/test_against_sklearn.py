"""Each family against scikit-learn or SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn import naive_bayes

from tests.datasets import make_array_spec, make_spec

seeds, alphas = st.integers(0, 2**32 - 1), st.sampled_from([0.01, 0.5, 1, 3])
shapes = st.tuples(st.integers(40, 300), st.integers(2, 12), st.sampled_from([2, 3, 5, 40]))


def generate_labels(seed, shape):
    rng = np.random.default_rng(seed)
    rows, width, classes = shape
    return rng, (rows * 2, width), rng.permutation(np.arange(rows * 2) % classes)


def to_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def assert_matches_sklearn(unfitted, reference, X, y, weights=None):
    model, reference = unfitted.fit(X, y, weights).compile(), reference.fit(X, y, sample_weight=weights)
    assert list(model.classes) == reference.classes_.tolist()
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-9, rtol=0)
    assert_allclose(model.predict_log_proba(X), reference.predict_log_proba(X), atol=1e-8, rtol=1e-9)
    assert_allclose(
        model.predict_joint_log_proba(X), reference.predict_joint_log_proba(X), atol=1e-8, rtol=1e-9
    )


@given(seeds, shapes, st.sampled_from([1e-9, 1e-3]), st.sampled_from([0, 1e3]))
def test_gaussian_matches_sklearn(seed, shape, smoothing, offset):
    rng, size, y = generate_labels(seed, shape)
    X = (rng.normal(size=size) + y[:, None] / 3) * 10 ** rng.uniform(-1, 2, size[1]) + offset
    assert_matches_sklearn(
        make_array_spec("gaussian", size[1], var_smoothing=smoothing),
        naive_bayes.GaussianNB(var_smoothing=smoothing),
        X,
        y,
    )


@given(
    seeds, shapes, alphas, st.sampled_from([np.asarray, sparse.csr_array, sparse.csc_matrix]), st.booleans()
)
def test_multinomial_matches_sklearn(seed, shape, alpha, container, weighted):
    rng, size, y = generate_labels(seed, shape)
    X, weights = container(rng.poisson(1, size)), rng.uniform(0.1, 3, len(y)) if weighted else None
    assert_matches_sklearn(
        make_array_spec("multinomial", size[1], alpha=alpha),
        naive_bayes.MultinomialNB(alpha=alpha),
        X,
        y,
        weights,
    )


@given(seeds, shapes, alphas)
def test_complement_matches_sklearn(seed, shape, alpha):
    rng, size, y = generate_labels(seed, shape)
    X = rng.poisson(1, size)
    feature = {
        "type": "multinomial",
        "columns": [f"x{index}" for index in range(size[1])],
        "complement": True,
    }
    model = make_spec({"x": feature}, alpha=alpha, prior="uniform").fit(X, y).compile()
    assert_allclose(
        model.predict_proba(X), naive_bayes.ComplementNB(alpha=alpha).fit(X, y).predict_proba(X), atol=1e-9
    )


@given(seeds, shapes, alphas, st.sampled_from([np.asarray, sparse.csr_matrix]), st.booleans(), st.booleans())
def test_bernoulli_matches_sklearn(seed, shape, alpha, container, is_vector_valued, weighted):
    rng, size, y = generate_labels(seed, shape)
    X, weights = container(rng.poisson(1, size)), rng.uniform(0.1, 3, len(y)) if weighted else None
    feature = {"type": "bernoulli", "binarize": 1}
    unfitted = make_array_spec(feature, size[1], alpha=alpha)
    if is_vector_valued:
        unfitted = make_spec(
            {"x": feature | {"columns": [f"x{index}" for index in range(size[1])]}}, alpha=alpha
        )
    assert_matches_sklearn(unfitted, naive_bayes.BernoulliNB(alpha=alpha, binarize=1), X, y, weights)


@given(seeds, shapes, alphas, st.sampled_from([2, 5, 14]), st.sampled_from([np.int64, np.int8, float]))
def test_categorical_matches_sklearn(seed, shape, alpha, levels, dtype):
    rng, size, y = generate_labels(seed, shape)
    X = rng.permuted(np.indices(size)[0] % levels, axis=0).astype(dtype)
    assert_matches_sklearn(
        make_array_spec("categorical", size[1], alpha=alpha), naive_bayes.CategoricalNB(alpha=alpha), X, y
    )


@given(seeds)
def test_mixed_model_matches_sum_of_sklearn_log_likelihoods(seed):
    rng, size, y = generate_labels(seed, (100, 3, 3))
    blocks = {
        "gaussian": (naive_bayes.GaussianNB(), rng.normal(size=size)),
        "multinomial": (naive_bayes.MultinomialNB(), rng.poisson(2, size)),
        "bernoulli": (naive_bayes.BernoulliNB(), rng.integers(2, size=size)),
        "categorical": (naive_bayes.CategoricalNB(), rng.integers(3, size=size)),
    }
    joint = sum(reference.fit(X, y).predict_joint_log_proba(X) for reference, X in blocks.values())
    joint -= 3 * np.log(np.bincount(y) / len(y))
    features = {f"{family}{index}": family for index in range(3) for family in blocks}
    X = np.column_stack([X[:, index] for index in range(3) for _, X in blocks.values()])
    model = make_spec(features, var_smoothing=1e-9).fit(X, y).compile()
    assert_allclose(model.predict_joint_log_proba(X), joint, atol=1e-9)
    assert_allclose(model.predict_proba(X), special.softmax(joint, axis=1), atol=1e-9)


def test_poisson_terms_match_scipy():
    x, y = np.array([0, 1, 2, 3, 9, 250]), [0, 0, 0, 1, 1, 1]
    term = make_array_spec("poisson", 1, alpha=0).fit(x[:, None], y).compile().terms["x0"]
    assert_allclose(term(x[:, None]), stats.poisson.logpmf(x[:, None], [1, 262 / 3]), rtol=1e-12)
    assert term([[None]]).tolist() == [[0, 0]]


def test_lognormal_terms_match_scipy():
    x, y = np.array([0.5, 1, 2, 30, 90, 250]), np.array([0, 0, 0, 1, 1, 1])
    term = make_array_spec("lognormal", 1, var_smoothing=0).fit(x[:, None], y).compile().terms["x0"]
    expected = [stats.lognorm.logpdf(x, *stats.lognorm.fit(x[y == c], floc=0)) for c in (0, 1)]
    assert_allclose(term(x[:, None]), np.transpose(expected), rtol=1e-9)
    assert term([[None]]).tolist() == [[0, 0]]


@pytest.mark.parametrize("family", ["gaussian", "multinomial", "bernoulli", "categorical"])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.float32, np.int16, to_frame])
def test_multi_block_arrays_match_sklearn_in_every_layout(family, layout):
    rng, size, y = generate_labels(0, (20_000, 30, 5))
    X = rng.integers(2, size=size).astype(float)
    reference = getattr(naive_bayes, f"{family.title()}NB")().fit(X, y)
    model = make_array_spec(family, 30, var_smoothing=1e-9).fit(layout(X), y).compile()
    assert_allclose(model.predict_proba(layout(X)), reference.predict_proba(X), atol=1e-9)
    assert (model.predict(layout(X)) == reference.predict(X)).all()

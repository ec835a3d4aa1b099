import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import GaussianNB

import nbspec
from nbspec import gaussian_nb_fit, gaussian_nb_predict_proba

LABELS = [[3, -1, 10], ["b", " a", "NA"], [0.5, 2.5, 2.0], [True, False], np.array(["2020", "1999"], "M8[Y]")]


@given(st.integers(0, 1000), st.sampled_from(LABELS), st.sampled_from([1e-9, 0.1]))
def test_parameters_and_probabilities_match_sklearn(seed, labels, var_smoothing):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(60, 3)) * [1, 100, 0.01], np.resize(labels, 60)
    classes, class_indices = np.unique(y, return_inverse=True)
    model, reference = (
        gaussian_nb_fit(X, y, var_smoothing),
        GaussianNB(var_smoothing=var_smoothing).fit(X, class_indices),
    )
    assert_array_equal(model["classes"], classes, strict=True)
    for key, expected in {
        "priors": reference.class_prior_,
        "means": reference.theta_,
        "vars": reference.var_,
    }.items():
        assert_allclose(model[key], expected, rtol=1e-11)
    assert_allclose(gaussian_nb_predict_proba(model, X), reference.predict_proba(X), atol=1e-9)


def test_midpoint_is_uniform_and_outlier_does_not_underflow():
    model = gaussian_nb_fit([[1], [2], [3], [6], [7], [8]], [0, 0, 0, 1, 1, 1])
    assert_allclose(gaussian_nb_predict_proba(model, [[4.5], [-500]]), [[0.5, 0.5], [1, 0]], atol=1e-14)


def test_mutated_model_is_not_served_from_cache():
    model = gaussian_nb_fit([[1], [3], [6], [8]], [0, 0, 1, 1])
    gaussian_nb_predict_proba(model, [[4.5]])
    model["priors"][:] = [0.9, 0.1]
    assert_allclose(gaussian_nb_predict_proba(model, [[4.5]]), [[0.9, 0.1]])


def test_constant_feature_predicts_prior():
    assert_allclose(
        gaussian_nb_predict_proba(gaussian_nb_fit([[1], [1], [1]], [0, 0, 1]), [[2]]), [[2 / 3, 1 / 3]]
    )


@pytest.mark.parametrize(
    ("X", "y"), [([1, 2], [0, 1]), ([[1], [2]], [0]), ([[1], [np.inf]], [0, 1]), (np.empty((0, 1)), [])]
)
def test_invalid_input_raises_nbspec_error(X, y):
    with pytest.raises(nbspec.NbspecError):
        gaussian_nb_fit(X, y)

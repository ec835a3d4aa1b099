import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import nbspec
from tests.datasets import MIXED, make_array_spec, make_mixed_data, make_spec

DATA = make_mixed_data()


@pytest.fixture(scope="module")
def model():
    return nbspec.loads(MIXED).fit(DATA).compile()


def test_the_prior_and_terms_sum_to_the_joint(model):
    joint = model.predict_joint_log_proba(DATA)
    assert_allclose(model.prior(DATA) + sum(term(DATA) for term in model.terms.values()), joint)
    assert_allclose((model.prior + sum(model.terms.values()))(DATA), joint)
    assert_allclose(special.softmax(joint, axis=1), model.predict_proba(DATA), atol=1e-12)


def test_terms_scale_and_subtract(model):
    income, note = model.terms["income"], model.terms["note"]
    assert_allclose(
        (np.float64(0.5) * income - note / 4 + 0 * note)(DATA), 0.5 * income(DATA) - note(DATA) / 4
    )
    assert_allclose((note + note)(DATA), 2 * note(DATA))


def test_terms_combine_across_class_orders(model):
    other = (
        make_spec({"city": "categorical"}, target="label", classes=["c2", "c0", "c1"], alpha=9)
        .fit(DATA)
        .compile()
    )
    custom = nbspec.Model(model.prior + model.terms["height"] + 0.5 * other.terms["city"])
    expected = model.prior(DATA) + model.terms["height"](DATA) + 0.5 * other.terms["city"](DATA)[:, [1, 2, 0]]
    assert custom.columns == ("height", "city")
    assert_allclose(custom.predict_proba(DATA), special.softmax(expected, axis=1))


def test_terms_with_different_classes_raise_spec_error():
    numbers, booleans = (
        make_array_spec("gaussian", 1).fit([[1], [2]], y).compile() for y in ([0, 1], [False, True])
    )
    with pytest.raises(nbspec.SpecError, match="same classes"):
        numbers.prior + booleans.prior


def test_term_accepts_term_or_model_array_layout():
    X = np.random.default_rng(0).normal(size=(9, 3))
    model = make_array_spec("gaussian", 3).fit(X, np.arange(9) % 2).compile()
    assert_array_equal(model.terms["x1"](X), model.terms["x1"](X[:, 1:2]))
    assert model.prior(X).shape == (9, 2)


def test_function_term_adds_to_joint(model):
    def compute_likelihood(data):
        rows = len(data["label"]) if isinstance(data, dict) else len(data)
        return np.tile([0, -np.inf, 1.0], (rows, 1))

    function_term = nbspec.Term.from_function("function_term", ["c2", "c1", "c0"], compute_likelihood)
    custom = nbspec.Model(model.term + 2 * function_term)
    expected = special.softmax(model.predict_joint_log_proba(DATA) + np.array([2, -np.inf, 0]), axis=1)
    assert_allclose(custom.predict_proba(DATA), expected, atol=1e-12)
    assert custom.predict_proba_one({})["c1"] == 0
    assert "function_term" in custom.terms


@pytest.mark.parametrize("result", [np.zeros((60, 2)), np.zeros((5, 3)), np.full((60, 3), np.nan)])
def test_invalid_function_result_raises_data_error(model, result):
    with pytest.raises(nbspec.DataError, match="function"):
        nbspec.Model(
            model.term + nbspec.Term.from_function("function_term", model.classes, lambda _: result)
        ).predict(DATA)


def test_an_impossible_class_cannot_be_negated():
    model = make_array_spec("categorical", 1, alpha=0).fit([["a"], ["b"]], [0, 1]).compile()
    assert (0 * model.terms["x0"])([["a"]]).tolist() == [[0, 0]]
    with pytest.raises(nbspec.SpecError, match="negated"):
        -model.terms["x0"]


def test_a_model_is_immutable_and_can_be_shared_between_threads(model):
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.term = model.prior
    with ThreadPoolExecutor(4) as pool:
        results = {result.tobytes() for result in pool.map(model.predict_proba, [DATA] * 16)}
    assert len(results) == 1

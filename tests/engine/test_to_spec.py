import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbspec
from tests.datasets import MIXED, make_mixed_data, make_spec

DATA = make_mixed_data()


@pytest.fixture(scope="module")
def model():
    return nbspec.loads(MIXED).fit(DATA).compile()


@pytest.fixture(scope="module")
def other():
    features = {"city": "categorical", "height": {"type": "categorical", "edges": [172]}}
    return make_spec(features, target="label", classes=["c2", "c0", "c1"], alpha=9).fit(DATA).compile()


@pytest.mark.parametrize(
    "compose",
    [
        lambda model, other: model.term,
        lambda model, other: 0.3 * model.term,
        lambda model, other: model.terms["note"] + model.terms["note"] + model.terms["owns"],
        lambda model, other: model.prior + model.terms["height"] + 0.5 * other.terms["city"],
        lambda model, other: other.term + model.term,
        lambda model, other: model.term - model.terms["income"],
    ],
)
def test_saved_spec_reproduces_composed_model(model, other, compose, tmp_path):
    composed = pickle.loads(pickle.dumps(nbspec.Model(compose(model, other), {"c1": 0.6})))
    composed.to_spec().save(tmp_path / "composed.yaml")
    loaded = nbspec.load(tmp_path / "composed.yaml").compile()
    assert loaded.classes == composed.classes
    assert_allclose(loaded.predict_proba(DATA), composed.predict_proba(DATA), atol=1e-12)
    assert loaded.predict(DATA).tolist() == composed.predict(DATA).tolist()


def test_function_term_is_rejected_by_name(model):
    term = nbspec.Term.from_function("expert", model.classes, lambda data: np.zeros((60, 3)))
    with pytest.raises(nbspec.SpecError, match="expert"):
        nbspec.Model(model.term + term).to_spec()

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

import nbspec
from tests.random_models import KINDS, VERSION_2_KINDS, generate_random_rows, generate_random_spec

TEXTS = [
    "win cash now win",
    "cash prize",
    "lunch at noon",
    "see you at lunch",
    "invoice due",
    "cash due now",
]
LABELS = ["spam", "spam", "ham", "ham", "bill", "bill"]


def fit_model(features, data, y, **settings):
    return nbspec.Spec.from_dict({"nbspec": 1, "features": features, **settings}).fit(data, y).compile()


def get_class_indices(model, labels):
    return [model.classes.index(label) for label in labels]


def is_valid(model, row):
    try:
        return bool(model.predict_proba_one(row))
    except nbspec.DataError:
        return False


@given(st.integers(0, 9999), st.integers(2, 5), st.sampled_from([0, 0.15]), st.sampled_from([None, 0.7]))
def test_pushes_are_differences_of_terms_and_sum_to_the_log_odds(seed, class_count, zero_rate, thresholds):
    spec = generate_random_spec(seed, class_count, 11, zero_rate, VERSION_2_KINDS if seed % 2 else KINDS)
    model = nbspec.Model(nbspec.Spec.from_dict(spec).compile().term, thresholds)
    rows = [row for row in generate_random_rows(spec, seed) if is_valid(model, row)]
    explanation, row_indices, log_probabilities = (
        model.explain(rows),
        np.arange(len(rows)),
        model.predict_log_proba(rows),
    )
    a, b = get_class_indices(model, explanation.favoured), get_class_indices(model, explanation.runner_up)
    assert explanation.prediction.tolist() == model.predict(rows).tolist()
    np.testing.assert_array_equal(log_probabilities[row_indices, a], log_probabilities.max(axis=1))
    np.testing.assert_array_equal(log_probabilities[row_indices, b], np.sort(log_probabilities)[:, -2])
    np.testing.assert_allclose(
        explanation.log_odds,
        log_probabilities[row_indices, a] - log_probabilities[row_indices, b],
        atol=1e-9,
        equal_nan=False,
    )
    np.testing.assert_array_equal(explanation.prior + explanation.pushes.sum(axis=1), explanation.log_odds)
    for name, pushes in zip(explanation.features, explanation.pushes.T, strict=True):
        term = model.terms[name](rows)
        np.testing.assert_allclose(
            pushes, term[row_indices, a] - term[row_indices, b], atol=1e-9, equal_nan=False
        )
    for count in (3, 40):
        reasons, pushes = explanation.top(count)
        remainder = explanation.select_top_contributions(count)[2]
        np.testing.assert_allclose(
            explanation.prior + pushes.sum(axis=1) + remainder, explanation.log_odds, atol=1e-9
        )
        for row, names, values in zip(explanation, reasons, pushes, strict=True):
            assert abs(values[values != 0]).tolist() == pytest.approx(
                list(map(abs, row.pushes.values()))[:count]
            )
            assert [row.pushes.get(name, 0) for name in names] == values.tolist()


@pytest.mark.parametrize(("family", "peer"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)])
def test_tokens_match_sklearn(family, peer):
    model = fit_model({"text": {"type": family, "tokens": {}}}, {"text": TEXTS}, LABELS)
    vectorizer = CountVectorizer().fit(TEXTS)
    peer = peer().fit(vectorizer.transform(TEXTS), LABELS)
    texts = ["win win lunch unknown", "cash due", "unknown"]
    for row, x in zip(model.explain({"text": texts}), vectorizer.transform(texts).toarray(), strict=True):
        a, b = peer.feature_log_prob_[get_class_indices(model, [row.favoured, row.runner_up])]
        x = x if family == "multinomial" else x > 0
        expected = {
            f"text: {word}": x[index] * (a - b)[index]
            for word, index in vectorizer.vocabulary_.items()
            if x[index]
        }
        if family == "bernoulli":
            expected["text: (absent)"] = (np.log1p(-np.exp(a)) - np.log1p(-np.exp(b)))[~x].sum()
        assert {name: row.pushes.get(name, 0) for name in expected} == pytest.approx(expected)
        assert row.pushes.keys() <= expected.keys()
    assert model.explain({"text": None})[0].pushes == {}


def test_text_stays_sparse_over_many_blocks():
    texts = [f"word{index} word{index + 1} word{index}" for index in range(70_000)]
    model = fit_model(
        {"text": {"type": "multinomial", "tokens": {"keep_identifiers": True}}},
        {"text": texts},
        np.arange(70_000) % 3,
    )
    explanation, log_probabilities = (
        model.explain({"text": texts}),
        np.sort(model.predict_log_proba({"text": texts})),
    )
    assert (explanation.dense.size, len(explanation.sparse.data)) == (70_000, 140_000)
    np.testing.assert_allclose(explanation.log_odds, log_probabilities[:, 2] - log_probabilities[:, 1])
    assert explanation.top(1)[0][-2, 0] == next(iter(explanation[-2].pushes)) == "text: word69998"


@pytest.mark.parametrize("family", ["multinomial", "bernoulli"])
@pytest.mark.parametrize("is_grouped", [True, False])
def test_sparse_explanation_matches_dense(family, is_grouped):
    rng = np.random.default_rng(0)
    x = rng.choice([0, 0, 1, np.nan], (60, 4))
    features = (
        {"f": {"type": family, "columns": list("abcd")}} if is_grouped else dict.fromkeys("abcd", family)
    )
    model = fit_model(features, x, rng.integers(3, size=60))
    for a, b in zip(model.explain(x), model.explain(sparse.csr_array(x)), strict=True):
        for name in a.pushes | b.pushes:
            assert a.pushes.get(name, 0) == pytest.approx(b.pushes.get(name, 0))


def test_zero_probability_token_has_infinite_push():
    model = fit_model({"text": {"type": "multinomial", "tokens": {}}}, {"text": TEXTS}, LABELS, alpha=0)
    row = model.explain({"text": "cash win"})[0]
    assert (row.prediction, row.log_odds, row.pushes["text: win"]) == ("spam", math.inf, math.inf)
    with pytest.raises(nbspec.DataError, match="row 1: no class is possible"):
        model.explain({"text": ["win", "win lunch"]})


def test_zero_prior_class_is_last_runner_up_candidate():
    data = {"a": ["u", "v"]}
    row = fit_model({"a": "categorical"}, data, ["y", "z"], classes=["x", "y", "z"], alpha=0).explain(data)[0]
    assert (row.runner_up, row.prior, row.pushes) == ("z", 0, {"a": math.inf})
    row = fit_model({"a": "categorical"}, data, ["y", "y"], classes=["x", "y"]).explain(data)[0]
    assert (row.runner_up, row.prior, row.log_odds) == ("x", math.inf, math.inf)


def test_one_class():
    row = fit_model({"a": "gaussian"}, {"a": [1, 2]}, ["x", "x"]).explain({"a": 1e200})[0]
    assert (row.prediction, row.runner_up, row.log_odds, row.pushes) == ("x", None, math.inf, {})


def test_threshold_can_select_less_probable_class():
    model = fit_model({"a": "categorical"}, {"a": ["u", "v"]}, ["x", "y"], thresholds={"x": 0.9})
    row = model.explain({"a": "u"})[0]
    assert (row.prediction, row.favoured, row.runner_up) == ("y", "y", "x")
    assert row.log_odds == pytest.approx(-math.log(2))


def test_runner_up_is_correct_when_probabilities_underflow():
    model = fit_model({"a": "gaussian"}, {"a": [200, 202, 100, 102, 0, 2]}, list("xxyyzz"))
    assert model.explain({"a": 1})[0].runner_up == "y"


def test_function_term_is_called_once_and_explained_by_name(models):
    base, calls = nbspec.load(models / "penguins.yaml").compile(), []
    scores = np.random.default_rng(0).normal(size=(344, 3))
    function_term = nbspec.Term.from_function(
        "custom", base.classes[::-1], lambda data: calls.append(data) or scores
    )
    model = nbspec.Model(base.term + 2 * function_term)
    explanation, row_indices = model.explain(models / "penguins.csv"), np.arange(344)
    assert len(calls) == 1
    a, b = get_class_indices(model, explanation.favoured), get_class_indices(model, explanation.runner_up)
    np.testing.assert_allclose(
        explanation.pushes[:, -1], 2 * (scores[:, ::-1][row_indices, a] - scores[:, ::-1][row_indices, b])
    )
    assert explanation.prediction.tolist() == model.predict(models / "penguins.csv").tolist()
    for rows in (3, 400):
        with pytest.raises(nbspec.DataError, match=f"returned 344 rows for data with {rows}"):
            model.explain(np.ones((rows, 6)))


def test_repeated_term_has_one_label(models):
    base = nbspec.load(models / "tickets.yaml").compile()
    record = {"message": "refund parcel refund", "channel": "chat"}
    doubled = pickle.loads(pickle.dumps(nbspec.Model(base.term + base.term))).explain(record)[0]
    assert doubled.pushes == pytest.approx(
        {name: 2 * p for name, p in base.explain(record)[0].pushes.items()}
    )


def test_no_rows_and_no_features(models):
    model = nbspec.load(models / "tickets.yaml").compile()
    explanation = model.explain([])
    assert (explanation.pushes.shape, explanation.top(2)[0].shape, list(explanation)) == ((0, 3), (0, 2), [])
    explanation = nbspec.Model(model.prior).explain([{"a": 1}])
    assert (explanation.top(2)[0].tolist(), explanation.log_odds.tolist()) == ([[None, None]], [0])

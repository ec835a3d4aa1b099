"""The conformance suite agrees with the oracle, and the oracle with independent results."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from scipy import stats
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

from tests import exact

SCHEMA = Path(__file__).parent.parent / "schema"
SUITE = {path.stem: json.loads(path.read_bytes()) for path in sorted(SCHEMA.glob("conformance/*.json"))}
REFUSED = SUITE.pop("refused")
VALIDATOR = jsonschema.Draft202012Validator(json.loads((SCHEMA / "nbspec.schema.json").read_bytes()))


def list_cases(topics):
    return [pytest.param(case, id=f"{topic}: {case['name']}") for topic in topics for case in SUITE[topic]]


@pytest.mark.parametrize("case", list_cases(SUITE))
def test_stored_expectations_match_oracle(case):
    VALIDATOR.validate(case["spec"])
    assert case["rows"]
    for stored in case["rows"]:
        computed = {"row": stored["row"], **exact.score(case["spec"], stored["row"])}
        # As text, so that true and 1 differ.
        assert json.dumps(stored, sort_keys=True) == json.dumps(computed, sort_keys=True)


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case["name"])
def test_invalid_spec_schema_flag_is_correct(case):
    assert VALIDATOR.is_valid(case["spec"]) is not case["schema"]


def test_names_are_unique_within_a_file():
    for topic in [*SUITE.values(), REFUSED]:
        assert len({case["name"] for case in topic}) == len(topic)


@pytest.mark.parametrize("case", list_cases(topic for topic in SUITE if not topic.startswith("full-")))
def test_specs_for_a_minimal_reader_are_frozen(case):
    spec = case["spec"]
    assert not spec.keys() & {"fitted", "alpha", "on_missing", "on_unseen", "var_smoothing", "ddof"}
    assert isinstance(spec["prior"], list)
    for feature in spec["features"].values():
        assert feature.keys() >= {"type", "weight", "missing_values", "on_missing"}
        assert feature.keys() & {"column", "columns", "axes"}
        assert feature.keys() & exact.PARAMETER_KEYS
        assert ("on_unseen" in feature) == (
            feature["type"] == "categorical" and exact.get_edges(feature) is None
        )
        assert ("complement" in feature) == (
            feature["type"] == "multinomial" and exact.is_vector_valued(feature)
        )
        assert "tokens" not in feature or len(feature["tokens"]) in (
            (6,) if spec["nbspec"] == 1 else (10, 11)
        )


@pytest.mark.parametrize("case", list_cases(topic for topic in SUITE if not topic.startswith("parsing")))
def test_rows_for_typed_engines_are_typed(case):
    features = exact.list_features(case["spec"])
    for feature in (axis for f in features for axis in (exact.list_axes(f) if "axes" in f else [f])):
        columns = feature.get("columns", [feature["column"]])
        values = [stored["row"][column] for stored in case["rows"] for column in columns]
        present = [value for value in values if value is not None]
        if "tokens" in feature:
            assert all(isinstance(value, str) for value in present)
        elif feature.get("type", "categorical") == "categorical" and "edges" not in feature:
            assert all(value and value == exact.to_level(value) for value in present)
        else:
            assert all(type(value) in (int, float) for value in present)


@pytest.mark.parametrize("topic", ["published", "full-counts"])
@pytest.mark.parametrize(
    ("name", "china"),
    [("Manning multinomial", 0.6897586117634673), ("Manning bernoulli", 0.19106678876165256)],
)
def test_oracle_matches_published_example(topic, name, china):
    (case,) = (case for case in SUITE[topic] if case["name"] == name)
    result = exact.score(case["spec"], {"text": "Chinese Chinese Chinese Tokyo Japan"})
    assert result["probabilities"][0] == pytest.approx(china, abs=1e-15)


# Against scikit-learn and SciPy

COLUMNS = ["u", "v", "w"]
LABELS = np.repeat([0, 1, 2], [9, 5, 7])
ROWS = [9, 5, 7]
COUNTS = np.random.default_rng(0).integers(0, 4, (len(LABELS), 3))


def aggregate_by_class(values, statistic=np.sum):
    return [float(statistic(values[np.equal(LABELS, c)])) for c in range(3)]


def assert_matches_estimator(estimator, data, features, entries, **settings):
    fitted = {"classes": [0, 1, 2], "rows": ROWS, "features": entries}
    spec = {"nbspec": 1, "features": features, "fitted": fitted, **settings}
    actual = [
        exact.score(spec, dict(zip(COLUMNS, row, strict=True)))["probabilities"] for row in data.tolist()
    ]
    np.testing.assert_allclose(actual, estimator.fit(data, LABELS).predict_proba(data), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("setting", "smoothing"), [("auto", 1e-9), (0.05, 0.05)])
def test_gaussian_matches_sklearn(setting, smoothing):
    data = np.random.default_rng(1).normal(size=COUNTS.shape) * [1, 5, 20]
    entries = {
        name: {
            "rows": ROWS,
            "mean": aggregate_by_class(x, np.mean),
            "variance": aggregate_by_class(x, np.var),
        }
        for name, x in zip(COLUMNS, data.T, strict=True)
    }
    estimator = naive_bayes.GaussianNB(var_smoothing=smoothing)
    assert_matches_estimator(
        estimator, data, dict.fromkeys(COLUMNS, "gaussian"), entries, var_smoothing=setting
    )


def test_categorical_matches_sklearn():
    entries = {
        name: {"counts": {str(level): aggregate_by_class(x == level) for level in range(4)}}
        for name, x in zip(COLUMNS, COUNTS.T, strict=True)
    }
    estimator = naive_bayes.CategoricalNB(alpha=0.5)
    assert_matches_estimator(estimator, COUNTS, dict.fromkeys(COLUMNS, "categorical"), entries, alpha=0.5)


def test_single_column_multinomials_match_sklearn():
    entries = {
        name: {"counts": {name: aggregate_by_class(x)}} for name, x in zip(COLUMNS, COUNTS.T, strict=True)
    }
    assert_matches_estimator(
        naive_bayes.MultinomialNB(), COUNTS, dict.fromkeys(COLUMNS, "multinomial"), entries
    )


def test_complement_matches_sklearn():
    feature = {"type": "multinomial", "columns": COLUMNS, "complement": True}
    entry = {"counts": dict(zip(COLUMNS, map(aggregate_by_class, COUNTS.T), strict=True))}
    assert_matches_estimator(
        naive_bayes.ComplementNB(), COUNTS, {"x": feature}, {"x": entry}, prior="uniform"
    )


def test_bernoulli_matches_sklearn():
    feature = {"type": "bernoulli", "columns": COLUMNS, "binarize": 1}
    entry = {"rows": ROWS, "counts": dict(zip(COLUMNS, map(aggregate_by_class, COUNTS.T > 1), strict=True))}
    assert_matches_estimator(naive_bayes.BernoulliNB(binarize=1), COUNTS, {"x": feature}, {"x": entry})


@pytest.mark.parametrize(
    ("feature", "distribution"),
    [
        ({"type": "poisson", "rate": [1.5, 4]}, stats.poisson([1.5, 4]).logpmf),
        (
            {"type": "lognormal", "mean": [0, 2], "variance": [1, 0.25]},
            stats.lognorm([1, 0.5], scale=np.exp([0, 2])).logpdf,
        ),
    ],
    ids=["poisson", "lognormal"],
)
def test_terms_match_scipy(feature, distribution):
    spec = {"nbspec": 1, "classes": ["a", "b"], "prior": "uniform", "features": {"x": feature}}
    for x in (1, 3, 40):
        (term,), _ = exact.compute_weighted_terms(spec, {"x": x})
        assert [float(t) for t in term] == pytest.approx(distribution(x), rel=1e-12)


def test_tokens_match_count_vectorizer():
    text = "The café's e_mail: 3.14 ways, THE ways of a Straße… ways of 你好 win🎉big"
    analyzer = CountVectorizer(ngram_range=(1, 3), stop_words=["the"]).build_analyzer()
    actual = exact.count_tokens(text, {"max_ngram": 3, "stop_words": ["the"]})
    assert sorted(actual.elements()) == sorted(analyzer(text))


def test_tolerance_grows_with_the_largest_term():
    feature = {"type": "gaussian", "mean": [0, 1], "variance": [0.5, 0.5]}
    spec = {"nbspec": 1, "classes": ["a", "b"], "prior": "uniform", "features": {"x": feature}}
    assert exact.compute_tolerance(spec, {"x": 1}) == 1e-9
    assert exact.compute_tolerance(spec, {"x": 1e5}) == pytest.approx(1e-5)

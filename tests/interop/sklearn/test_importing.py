import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import nbspec
from nbspec.interop.sklearn import NBSpecClassifier, from_sklearn

rng = np.random.default_rng(0)
Y = rng.choice(3, 200, p=[0.5, 0.3, 0.2])
X = rng.poisson(1 + np.outer(Y, [0.1, 0.5, 0, 1])).astype(float)
WEIGHTS = rng.uniform(0, 3, len(Y))
WORDS = "The the and a I cat Cat dog café naïve 7b 1e3 no null it's x_y Straße 日本語 run, RUN!".split()  # noqa: SIM905
TEXTS = [" ".join(rng.choice(WORDS[3 * c :], rng.integers(1, 12))) for c in Y]
ESTIMATOR_TYPES = [GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB, ComplementNB]


def assert_same(spec, source, data):
    """Compare probabilities after a round trip through the spec's text."""
    model = nbspec.loads(spec.dumps()).compile()
    assert list(model.classes) == source.classes_.tolist()
    actual = model.predict_proba({"text": data} if isinstance(data, list) else data)
    with np.errstate(divide="ignore"):
        assert_allclose(actual, source.predict_proba(data), rtol=0, atol=1e-9)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "source",
    [
        *(estimator_type() for estimator_type in ESTIMATOR_TYPES),
        GaussianNB(priors=[0.2, 0.3, 0.5], var_smoothing=0.1),
        GaussianNB(var_smoothing=0),
        MultinomialNB(alpha=0.01, class_prior=[1, 1, 2]),
        MultinomialNB(alpha=0, force_alpha=False, fit_prior=False),
        MultinomialNB(alpha=[2, 2, 2, 2]),
        BernoulliNB(binarize=1.5, class_prior=[0.1, 0.2, 0.7]),
        BernoulliNB(alpha=3, fit_prior=False),
        CategoricalNB(min_categories=15, alpha=0.5),
        CategoricalNB(min_categories=[20, 1, 12, 1], fit_prior=False),
        ComplementNB(alpha=2, class_prior=[0.1, 0.2, 0.7]),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:alpha too small")
def test_counts_are_imported_and_give_same_probabilities(source, weights):
    spec = from_sklearn(source.fit(X, Y, weights))
    assert_allclose(spec.fitted.rows, np.bincount(Y, weights))
    assert_same(spec, source, X)


def test_levels_from_min_categories_are_kept():
    source, rows = CategoricalNB(min_categories=15).fit(X, Y), np.full((1, 4), 14)
    spec = from_sklearn(source)
    assert_same(spec, source, rows)
    assert_same(spec.update(X, Y, allow_repeats=True), source.partial_fit(X, Y), rows)
    with pytest.raises(nbspec.DataError, match='"red" is not a known level'):
        spec.compile().predict([["red", 0, 0, 0]])


@pytest.mark.parametrize(
    "source",
    [
        ComplementNB(norm=True).fit(X, Y),
        MultinomialNB(alpha=[1, 2, 3, 4]).fit(X, Y),
        MultinomialNB().fit(X, Y).set_params(alpha=50),
        BernoulliNB(fit_prior=False).partial_fit(X, Y, classes=[0, 1, 2, 3]),
        GaussianNB(priors=[0.25] * 4, var_smoothing=1).partial_fit(X, Y, classes=[0, 1, 2, 3]),
    ],
    ids=repr,
)
def test_parameters_are_fixed_if_counts_cannot_reproduce_them(source):
    with pytest.warns(nbspec.NbspecWarning, match="parameters are fixed"):
        spec = from_sklearn(source)
    assert spec.fitted is None
    assert_same(spec, source, X)


def test_float32_model_keeps_counts_and_precision():
    source = GaussianNB().fit(X.astype(np.float32), Y)
    spec = from_sklearn(source)
    assert spec.fitted.rows.tolist() == np.bincount(Y).tolist()
    assert_allclose(spec.compile().predict_proba(X), source.predict_proba(X), rtol=0, atol=1e-5)


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_imported_model_supports_update(estimator_type):
    data = np.minimum(X, 3)  # CategoricalNB would count skipped codes as levels too
    spec = from_sklearn(estimator_type().fit(data[:120], Y[:120])).update(data[120:], Y[120:])
    assert_same(spec, estimator_type().fit(data, Y), data)


@given(st.sampled_from(ESTIMATOR_TYPES), st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 3))
@settings(max_examples=40)
def test_random_batched_fit_is_reproduced(estimator_type, seed, classes, batches):
    rng = np.random.default_rng(seed)
    data, y = rng.poisson(2, (60, 3)).astype(float), rng.permutation(60) % classes
    if estimator_type is GaussianNB:
        data = (data + rng.normal(size=data.shape)) * 10.0 ** rng.integers(-4, 5, 3) + rng.choice([0, 1e6])
        data[:, 0] *= rng.integers(2)
    source = estimator_type()
    for rows in np.split(np.arange(60), batches):
        source.partial_fit(data[rows], y[rows], np.arange(classes), rng.uniform(0.1, 2, len(rows)))
    spec = from_sklearn(source)
    assert spec.fitted
    assert_same(spec, source, data)


@pytest.mark.parametrize("labels", [["b", " a", "no"], [1.0, 5.0, 7.0], [True, False, True], ["1", "2", "3"]])
def test_labels_keep_their_type(labels):
    y = np.array(labels)[Y]
    source = MultinomialNB().fit(sparse.csr_array(X), y)
    assert_same(
        from_sklearn(source).update(X, y, allow_repeats=True), source.partial_fit(X, y), sparse.csr_array(X)
    )


def test_columns_and_target_are_named(cli, tmp_path):
    frame = pd.DataFrame(X, columns=list("dcba"))
    source = MultinomialNB().fit(frame, Y)
    assert from_sklearn(source).compile().columns == tuple("dcba")
    assert from_sklearn(source, list("wxyz")).compile().columns == tuple("wxyz")
    from_sklearn(source, target="label").save("model.yaml")
    frame.assign(label=Y).to_csv("more.csv", index=False)
    cli("fit", "model.yaml", "more.csv", "--update", "--allow-repeats")
    assert_same(nbspec.load("model.yaml"), source.partial_fit(frame, Y), frame)
    with pytest.raises(nbspec.SpecError, match="`columns` must have 4 distinct names"):
        from_sklearn(source, list("wwxy"))


@pytest.mark.parametrize("estimator_type", [MultinomialNB, BernoulliNB, ComplementNB])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ngram_range": (1, 3), "stop_words": "english"},
        {"ngram_range": (1, 2), "stop_words": ["The", "dog"], "binary": True},
        {"lowercase": False, "stop_words": ["The"], "token_pattern": r"(?u)\b\w+\b"},
        {"analyzer": "char", "ngram_range": (1, 3)},
        {"token_pattern": r"\w{4,}", "ngram_range": (1, 2)},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Your stop_words", "error::nbspec.NbspecWarning")
def test_text_models_match_and_support_update(estimator_type, options):
    source = make_pipeline(CountVectorizer(**options), estimator_type(alpha=0.5))
    half = clone(source).fit(TEXTS[:20], Y[:20])
    spec = from_sklearn(half)
    assert_same(spec, half, [*TEXTS, "unheard of", "?!"])
    assert_same(spec.update({"text": TEXTS[20:]}, Y[20:]), source.fit(TEXTS, Y), TEXTS)


@pytest.mark.parametrize(
    "options",
    [
        {"min_df": 40},
        {"max_df": 0.3},
        {"max_features": 5},
        {"vocabulary": ["dog", "zebra"]},
        {"ngram_range": (2, 2)},
    ],
    ids=str,
)
def test_limited_vocabulary_matches_and_emits_warning(options):
    source = make_pipeline(CountVectorizer(**options), MultinomialNB()).fit(TEXTS, Y)
    with pytest.warns(nbspec.NbspecWarning, match=next(iter(options))):
        assert_same(from_sklearn(source), source, [*TEXTS, "zebra"])


def test_steps_are_found_in_nested_pipelines_and_searches():
    source = make_pipeline(make_pipeline(CountVectorizer(), "passthrough"), MultinomialNB())
    search = GridSearchCV(source, {"multinomialnb__alpha": [0.5]}, cv=2).fit(TEXTS, Y)
    best = search.best_estimator_
    assert_same(from_sklearn(search), search, TEXTS)
    assert from_sklearn(best[-1], "text", vectorizer=best[0][0]) == from_sklearn(search)
    actual = NBSpecClassifier().fit(X, Y)
    assert from_sklearn(actual) is actual.spec_


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([CountVectorizer(analyzer=str.split), MultinomialNB()], "`analyzer`"),
        ([CountVectorizer(strip_accents="ascii"), MultinomialNB()], "`strip_accents`"),
        ([CountVectorizer(preprocessor=str.upper), MultinomialNB()], "`preprocessor`"),
        ([CountVectorizer(tokenizer=str.split, token_pattern=None), MultinomialNB()], "`tokenizer`"),
        ([CountVectorizer(token_pattern="[a-z]+"), MultinomialNB()], "`token_pattern`"),
        ([CountVectorizer(), BernoulliNB(binarize=1)], "`binarize`"),
        ([CountVectorizer(), BernoulliNB(binarize=None)], "`binarize`"),
        ([TfidfVectorizer(), MultinomialNB()], "TfidfVectorizer"),
        ([CountVectorizer(), TfidfTransformer(), MultinomialNB()], "TfidfTransformer"),
        ([CountVectorizer(), LogisticRegression()], "LogisticRegression"),
    ],
)
def test_unsupported_step_or_option_raises_spec_error(steps, name):
    with pytest.raises(nbspec.SpecError, match=name):
        from_sklearn(make_pipeline(*steps).fit(TEXTS, Y))


def test_script_with_vowel_signs_raises_spec_error():
    source = make_pipeline(CountVectorizer(), MultinomialNB()).fit(["नमस्ते दुनिया", "भारत महान"], [0, 1])
    with pytest.raises(nbspec.SpecError, match="vowel signs"):
        from_sklearn(source)


def test_empty_text_is_missing():
    source = make_pipeline(CountVectorizer(), BernoulliNB()).fit(TEXTS, Y)
    assert_allclose(from_sklearn(source).compile().predict_proba({"text": [""]})[0], np.bincount(Y) / len(Y))


def test_invalid_arguments_raise_spec_error():
    with pytest.raises(nbspec.SpecError, match="not a path"):
        from_sklearn("model.pkl")
    with pytest.raises(nbspec.SpecError, match="name of the label column, got a Series"):
        from_sklearn(GaussianNB().fit(X, Y), target=pd.Series(Y))
    with pytest.raises(nbspec.SpecError, match="GaussianNB is not fitted"):
        from_sklearn(GaussianNB())
    with pytest.raises(nbspec.SpecError, match="not fitted together"):
        from_sklearn(MultinomialNB().fit(X, Y), vectorizer=CountVectorizer().fit(TEXTS))
    with pytest.raises(nbspec.SpecError, match="not all 0 and 1"):
        from_sklearn(BernoulliNB(binarize=None).fit(X, Y))

"""What a fit stores of a text, and how the stored counts behave under updates, merges and freezing."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer

import nbspec
from nbspec.data.memory import to_batch
from nbspec.families import FAMILIES
from tests.datasets import make_spec

pytestmark = pytest.mark.filterwarnings("ignore::nbspec.NbspecWarning")

PRIVATE_TEXT = "write to zq.xv@wjk.yy or call 0207 946 0958, card 4111-1111-1111-1111, key Hg7fp2Jk9 today"


def make_text_spec(version=2, family="multinomial", settings=None, **tokens):
    return make_spec(
        {"text": {"type": family, "tokens": tokens, **(settings or {})}}, nbspec=version, target="y"
    )


def make_data(texts, labels=None):
    return {"text": texts, "y": ["a"] * len(texts) if labels is None else labels}


def get_counts(spec):
    table = spec.fitted.features["text"].statistics["counts"]
    return dict(zip(table.names, table.vectors.sum(axis=1).tolist(), strict=True))


def generate_data(seed, row_count=40, class_count=3, word_count=30):
    rng = np.random.default_rng(seed)
    texts = [" ".join(f"w{i}" for i in rng.integers(word_count, size=6)) for _ in range(row_count)]
    return make_data(texts, [f"c{index % class_count}" for index in range(row_count)])


@pytest.mark.parametrize("version", [1, 2])
def test_no_word_of_an_identifier_is_stored(version):
    counts = get_counts(make_text_spec(version, max_ngram=2).fit(make_data([PRIVATE_TEXT] * 2)))
    assert counts.keys() == {"write", "to", "write to", "or", "call", "or call", "card", "key", "today"}
    counts = get_counts(make_text_spec(version, keep_identifiers=True).fit(make_data([PRIVATE_TEXT] * 2)))
    assert {"zq", "4111", "hg7fp2jk9"} < counts.keys()


@pytest.mark.parametrize("scope", ["word", "text"])
def test_no_character_of_an_identifier_is_stored(scope):
    fitted = make_text_spec(char_ngrams=[1, 3], char_scope=scope).fit(make_data([PRIVATE_TEXT] * 2))
    assert set("".join(get_counts(fitted))) == set("#write to or call, card key today")


@pytest.mark.parametrize(
    "identifier",
    [
        "Xk7#mQv92",
        "Secret1!",
        "2024!Summer",
        "Summer!!24",
        "jane＠example．jp",
        "jane@163.com",
        "4 1 7 2 9 5",
    ],
)
def test_identifier_leaves_no_character(identifier):
    fitted = make_text_spec(char_ngrams=[1, 1], min_rows=1).fit(make_data([f"ww {identifier} ww"]))
    assert get_counts(fitted).keys() == {"ww", "#w", "# "}


def test_refit_removes_a_stored_identifier_and_an_update_adds_none():
    data = make_data(["call 555123456", "call 555123456 now"])
    mapping = make_text_spec(1).fit(data).to_dict()
    mapping["fitted"]["features"]["text"]["counts"]["555123456"] = [2]
    old = nbspec.Spec.from_dict(mapping)
    assert get_counts(old.update(make_data(["call 555999888"]))).keys() == {"555123456", "call", "now"}
    assert get_counts(old.fit(data)).keys() == {"call", "now"}


def test_saved_identifier_is_still_scored():
    feature = {"type": "multinomial", "tokens": {}, "probability": {"123456": [0.1, 0.3]}}
    model = make_spec({"text": feature}, classes=["a", "b"], prior="uniform").compile()
    assert_allclose(model.predict_proba({"text": ["123456"] * 400})[:, 1], 0.75)


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 9), st.booleans())
def test_min_rows_matches_sklearn_min_df(seed, min_rows, binary):
    data = generate_data(seed)
    vectorizer = CountVectorizer(min_df=min_rows, binary=binary)
    totals = vectorizer.fit_transform(data["text"]).toarray().sum(axis=0)
    expected = dict(zip(vectorizer.get_feature_names_out(), totals, strict=True))
    assert get_counts(make_text_spec(min_rows=min_rows, binary=binary).fit(data)) == expected


def test_counts_are_exact_across_chunks(monkeypatch):
    data = generate_data(0, word_count=200)
    expected = make_text_spec(char_ngrams=[2, 3]).fit(data)
    monkeypatch.setattr("nbspec.engine.readers.text._CHUNK_TOKENS", 100)
    assert get_counts(make_text_spec(char_ngrams=[2, 3]).fit(data)) == get_counts(expected)


def test_min_rows_defaults_by_version_and_ignores_weights():
    data = make_data(["aa bb bb", "aa cc"])
    assert get_counts(make_text_spec(1).fit(data)) == {"aa": 2, "bb": 2, "cc": 1}
    assert get_counts(make_text_spec(2).fit(data)) == {"aa": 2}
    assert get_counts(make_text_spec(2).fit(data, sample_weight=[0.25, 0.25])) == {"aa": 0.5}
    assert get_counts(make_text_spec(2).fit(data, sample_weight=[1, 200])) == {"aa": 201}


@pytest.mark.parametrize("family", ["multinomial", "bernoulli"])
def test_weighted_update_stores_no_token_of_one_row(family):
    fitted = make_text_spec(family=family).fit(make_data(["aa", "aa bb"]))
    updated = fitted.update(make_data(["aa cc dd", "cc ee", "ee"]), sample_weight=[50, 70, 0])
    assert get_counts(updated) == {"aa": 52, "cc": 120}


def test_too_little_data_names_the_setting():
    with pytest.raises(nbspec.DataError, match="`min_rows: 1`"):
        make_text_spec().fit(make_data(["aa", "bb"]))
    with pytest.warns(nbspec.NbspecWarning, match="`min_rows: 1`"):
        make_text_spec().fit(make_data(["aa 😍", "aa 😡"], ["x", "y"]))
    with pytest.raises(nbspec.DataError, match="keep_identifiers"):
        make_text_spec(1).fit(make_data(["a@example.com"]))


@pytest.mark.parametrize("family", ["multinomial", "bernoulli"])
@pytest.mark.parametrize("tokens", [{}, {"min_rows": 1, "min_count": 2}])
def test_pruned_fit_updates_and_merges(family, tokens):
    spec = make_text_spec(family=family, **tokens)
    first, second = make_data(["aa bb", "aa"]), make_data(["aa bb cc", "cc"])
    assert get_counts(spec.fit(first).update(second)) == {"aa": 3, "cc": 2}
    assert get_counts(spec.fit(first).merge(spec.fit(second))) == {"aa": 2, "cc": 2}


def test_version_change_makes_the_fit_stale():
    mapping = make_text_spec(1).fit(generate_data(0)).to_dict() | {"nbspec": 2}
    with pytest.raises(nbspec.SpecError, match="stale"):
        nbspec.Spec.from_dict(mapping).compile()
    mapping["features"]["text"]["tokens"] = {"word_rules": 1, "min_rows": 1}
    assert nbspec.Spec.from_dict(mapping).compile().columns == ("text",)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("multinomial", {}),
        ("multinomial", {"complement": True}),
        ("multinomial", {"alpha": 0}),
        ("bernoulli", {}),
    ],
)
def test_frozen_table_is_sparse_and_gives_equal_probabilities(family, settings):
    data = generate_data(0, 600, 100, 900)
    fitted = make_text_spec(family=family, settings=settings, min_rows=1).fit(data)
    frozen_json = fitted.freeze().dumps("json")
    assert len(frozen_json) < 2 * len(fitted.dumps())
    expected = fitted.compile().predict_proba(data)
    assert_allclose(nbspec.loads(frozen_json).compile().predict_proba(data), expected, atol=1e-12)


@pytest.mark.parametrize("row_count", [1, 100])
def test_text_without_a_known_token_is_unseen(row_count):
    model = make_text_spec().fit(generate_data(0)).compile()
    texts, account = ["w1 unknown", "unbekannt", None, "?!"] * row_count, nbspec.Account()
    model.score_table({"text": texts}, account=account)
    assert (account.unseen, account.missing) == (Counter(text=2 * row_count), Counter(text=row_count))
    results = model.score_records([{"text": text} for text in texts])
    assert [result["unseen_count"] for result in results] == [0, 1, 0, 1] * row_count


def test_holdout_terms_ignore_a_token_of_one_other_weighted_row():
    data = make_data(["aa bb", "aa bb", "aa bb cc", "aa cc cc"], list("xyxy"))
    weights, fitted = np.array([10, 20, 30, 400.0]), make_text_spec()
    fitted = fitted.fit(data, sample_weight=weights)
    terms = FAMILIES["multinomial"].compute_holdout_terms(
        fitted.declaration.features[0],
        fitted.fitted.features["text"].statistics,
        to_batch(data, ("text",), ()),
        np.arange(4) % 2,
        weights,
        np.ones(4),
    )
    # Without the last row, only "aa" is known. The smoothing still covers 3 tokens.
    assert_allclose(terms[:, 3], np.log([41 / 113, 21 / 43]))


@pytest.mark.parametrize("tokens", [{}, {"binary": True, "normalize_length": True, "char_ngrams": [2, 2]}])
def test_holdout_terms_equal_refits_without_each_row(tokens):
    data, spec = generate_data(1, word_count=12), make_text_spec(**tokens)
    fitted = spec.fit(data)
    terms = FAMILIES["multinomial"].compute_holdout_terms(
        fitted.declaration.features[0],
        fitted.fitted.features["text"].statistics,
        to_batch(data, ("text",), ()),
        np.arange(40) % 3,
        np.ones(40),
        np.ones(40),
    )
    for row in range(3):
        refit = spec.fit({name: column[:row] + column[row + 1 :] for name, column in data.items()})
        assert_allclose(terms[:, row], refit.compile().terms["text"]({"text": [data["text"][row]]})[0])


@pytest.mark.parametrize(
    ("family", "tokens", "message"),
    [
        ("multinomial", {"char_ngrams": [3, 2]}, "min must be <= max"),
        ("multinomial", {"words": False}, "char_ngrams"),
        ("bernoulli", {"normalize_length": True}, "multinomial"),
    ],
)
def test_conflicting_options_raise_spec_error(family, tokens, message):
    with pytest.raises(nbspec.SpecError, match=message):
        make_text_spec(family=family, **tokens)

import difflib

import numpy as np
import pyarrow as pa
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

import nbspec
from tests.datasets import make_spec


def build_text_spec(family="multinomial", **tokens):
    return make_spec({"text": {"type": family, "tokens": tokens}}, target="y")


def count_tokens(texts, **tokens):
    fitted = build_text_spec(**tokens).fit({"text": texts, "y": [0] * len(texts)}).to_dict()["fitted"]
    return {token: count for token, (count,) in fitted["features"]["text"]["counts"].items()}


@pytest.mark.parametrize(
    ("family", "expected"), [("multinomial", 0.6897586117634673), ("bernoulli", 0.19106678876165256)]
)
def test_probabilities_match_manning_raghavan_schutze_example(family, expected):
    texts = ["Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao", "Tokyo Japan Chinese"]
    model = build_text_spec(family).fit({"text": texts, "y": ["China"] * 3 + ["other"]}).compile()
    assert model.predict_proba_one({"text": "Chinese Chinese Chinese Tokyo Japan"})["China"] == pytest.approx(
        expected, abs=1e-14
    )


@given(
    st.integers(0, 1000),
    st.sampled_from(["multinomial", "bernoulli", "complement"]),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.sampled_from([list, pa.array]),
)
def test_probabilities_match_count_vectorizer(seed, family, max_ngram, binary, lowercase, container):
    rng = np.random.default_rng(seed)
    words = [
        "the",
        "Cat",
        "cat's",
        "a",
        "x_1",
        "Über",
        "naïve—café",
        "3.14",
        "日本語",
        "(£5)",
        "ΑΒΓ",
        "\n",
        "e-mail",
    ]
    texts = [" ".join(rng.choice(words, rng.integers(1, 9))) + " ok" for _ in range(60)]
    y, repeat_count = np.arange(60) % 3, 1 + 4 * (seed % 2)  # a large batch takes the vectorised path
    tokens = {"max_ngram": max_ngram, "binary": binary, "lowercase": lowercase, "stop_words": ["the"]}
    tokens["keep_identifiers"] = True  # "3.14 3.14" has six digits
    vectorizer = CountVectorizer(
        ngram_range=(1, max_ngram), binary=binary, lowercase=lowercase, stop_words=["the"]
    )
    reference = getattr(naive_bayes, f"{family.title()}NB")().fit(
        vectorizer.fit_transform(texts[:40]), y[:40]
    )
    feature = {"type": "multinomial", "complement": True} if family == "complement" else {"type": family}
    unfitted = make_spec(
        {"text": feature | {"tokens": tokens}}, prior="uniform" if family == "complement" else "empirical"
    )
    model = unfitted.fit({"text": container(texts[:40])}, y[:40]).compile()
    assert_allclose(
        model.predict_proba({"text": container(texts * repeat_count)}),
        reference.predict_proba(vectorizer.transform(texts * repeat_count)),
        atol=1e-9,
    )


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("नमस्ते दुनिया, नमस्ते।", {"नमस्ते": 2, "दुनिया": 1}),
        ("İSTANBUL ılık I\u0307stanbul", {"istanbul": 2, "ılık": 1}),
        ("ΟΔΟΣ οδοσ", {"οδοσ": 2}),
        ("good👍🏽day ❤️❤️ good", {"good": 2, "day": 1}),
        ("cafe\u0301 CAFÉ \u0301ab", {"café": 2, "ab": 1}),
        ("𑄇𑄧𑄟 a\u00a0bc", {"𑄇𑄧𑄟": 1, "bc": 1}),
    ],
)
def test_tokenizer_handles_non_latin_scripts(container, text, expected):
    assert count_tokens(container([text])) == expected


@given(
    st.lists(st.none() | st.text("aB _-.\n\xa0é\u0301İΣ日😀=\u0338", max_size=12), max_size=8), st.booleans()
)
def test_arrow_and_python_tokenizers_match(texts, lowercase):
    texts = [*texts, "ab", "-", "NA"]
    unfitted = make_spec(
        {"t": {"type": "bernoulli", "tokens": {"min_length": 1, "lowercase": lowercase}}},
        missing_values=["NA", "a"],
    )
    y = [0] * len(texts)
    assert unfitted.fit({"t": pa.array(["", *texts])[1:]}, y) == unfitted.fit({"t": texts}, y)


@pytest.mark.parametrize("family", ["multinomial", "bernoulli"])
def test_long_empty_and_unknown_documents(family):
    model = build_text_spec(family).fit({"text": ["aa aa bb", "bb cc", "cc"], "y": [0, 1, 1]}).compile()
    texts = ["aa bb " * 50_000, "", "zz yy", "!?"]
    long, empty, unknown, tokenless = model.predict_proba({"text": pa.array(texts)})
    assert_allclose(empty, [1 / 3, 2 / 3])
    assert_allclose(unknown, tokenless)
    if family == "multinomial":
        assert long.tolist() == [1, 0]
        assert_allclose(unknown, empty)
    else:
        absent = np.array([1 / 3 * (1 / 3 * 1 / 3 * 2 / 3), 2 / 3 * (3 / 4 * 1 / 2 * 1 / 4)])
        assert_allclose(unknown, absent / absent.sum())


def test_ambiguous_tokens_round_trip_in_yaml_1_1_and_1_2():
    tokens = ["no", "null", "1e3", "007", "0x1f", "on", "1_000", "true", "nan", "0o7", "0b1", "12"]
    text = build_text_spec().fit({"text": [" ".join(tokens)], "y": [0]}).dumps()
    for value in nbspec.loads(text).to_dict(), yaml.safe_load(text):
        assert list(value["fitted"]["features"]["text"]["counts"]) == sorted(tokens)


def test_min_count_drops_rare_tokens():
    assert count_tokens(["aa aa bb", "cc bb dd"], min_count=2) == {"aa": 2, "bb": 2}


@pytest.mark.parametrize("classes", [2, 12])
def test_added_row_changes_only_its_token_lines_and_totals(classes):
    texts, y = [f"w{i} w{i + 1} shared" for i in range(48)], [i % classes for i in range(48)]
    before = nbspec.loads(build_text_spec().fit({"text": texts, "y": y}).dumps())
    after = before.fit({"text": [*texts, "w7 fresh"], "y": [*y, 1]})
    changes = difflib.ndiff(*(spec.dumps().partition("ledger:")[0].splitlines() for spec in (before, after)))
    changed_keys = {line[1:].split(":")[0].strip() for line in changes if line[0] in "+-"}
    assert changed_keys == {"rows", "w7", "fresh"}

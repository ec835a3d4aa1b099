from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from nbspec.engine.text.identifiers import MASK_CHARACTER, mask_identifiers
from nbspec.engine.text.splitting import split_words
from nbspec.engine.text.vectorizer import Vectorizer, count_all_tokens
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import CooMatrix
from tests import exact_text

ALPHABET = "aab B  _-#1\n\t\0\xa0é\u0301İΣя日😀🏽🇩🇪\u200d\xad\ufe0f❤=\u0338"

OPTIONS = st.fixed_dictionaries(
    {
        "lowercase": st.booleans(),
        "word_rules": st.sampled_from([1, 2]),
        "min_length": st.integers(1, 2),
        "stop_words": st.sampled_from([frozenset(), frozenset(["a", "😀"])]),
        "max_ngram": st.integers(1, 3),
        "binary": st.booleans(),
        "char_scope": st.sampled_from(["word", "text"]),
    },
    optional={"char_ngrams": st.sampled_from([(1, 1), (1, 3), (2, 2), (5, 6)])},
)


def make_input(**options):
    return TokenInput(feature="text", columns=("text",), keep_identifiers=True, **options)


def to_counters(matrix, tokens):
    counters = [Counter() for _ in range(matrix.shape[0])]
    for row, column in zip(matrix.rows, matrix.columns, strict=True):
        counters[row][tokens[column]] += 1
    return counters


@settings(max_examples=150)
@given(st.lists(st.text(ALPHABET, max_size=14), min_size=1, max_size=6), OPTIONS, st.booleans())
def test_all_tokenizers_match_the_documented_rules(texts, options, has_words):
    options = options | {"words": has_words or "char_ngrams" not in options}
    expected = [exact_text.count_tokens(text, options) for text in texts]
    array = pa.array(["sliced off", *texts])[1:]
    matrix, tokens = count_all_tokens(make_input(**options), array)
    assert to_counters(matrix, tokens.to_pylist()) == expected

    # The vocabulary lacks some tokens of the texts, and has some that the options cannot produce.
    vocabulary = tuple(
        dict.fromkeys([*sorted(set().union(*expected))[::2], "a", "a b", "#a", "# \n ", "#", ""])
    )
    input = make_input(**options, vocabulary=vocabulary)
    expected = [Counter({token: counts[token] for token in vocabulary}) for counts in expected]
    assert to_counters(Vectorizer(input).count_tokens(array), vocabulary) == expected
    assert [
        Counter(vocabulary[index] for index in input.find_token_indices(text)) for text in texts
    ] == expected


def test_lowercasing_follows_composition():
    sequence, words = split_words(make_input(), pa.array(["I\u0307stanbul"]))
    assert words.take(sequence.symbols).to_pylist() == ["istanbul"]


def test_every_code_point_of_the_basic_plane_splits_as_in_python():
    texts = [f"{chr(code)}{chr(code)}" for code in range(0x10000) if not 0xD800 <= code < 0xE000]
    input = make_input(word_rules=2, min_length=1)
    sequence, words = split_words(input, pa.array(texts))
    assert words.take(sequence.symbols).to_pylist() == input.split_words(" ".join(texts))


@pytest.mark.parametrize(("scope", "analyzer"), [("word", "char_wb"), ("text", "char")])
@pytest.mark.parametrize("char_ngrams", [(1, 3), (5, 5)])
def test_character_ngrams_match_sklearn(scope, analyzer, char_ngrams):
    texts = [" A cat\tsat,  on\r\nit ", "日本語の文", "i", "Ünï code\n"]
    matrix, tokens = count_all_tokens(
        make_input(words=False, char_ngrams=char_ngrams, char_scope=scope), pa.array(texts)
    )
    analyze = CountVectorizer(analyzer=analyzer, ngram_range=char_ngrams).build_analyzer()
    expected = [Counter("#" + ngram for ngram in analyze(text)) for text in texts]
    assert to_counters(matrix, tokens.to_pylist()) == expected


def test_large_alphabet_uses_hashing_without_losing_tokens():
    codes = np.random.default_rng(0).integers(0x4E00, 0x4E00 + 3000, (600, 30))
    texts = ["".join(map(chr, row)) for row in codes]
    input = make_input(words=False, char_ngrams=(2, 3))
    input = replace(input, vocabulary=tuple(count_all_tokens(input, pa.array(texts[:400]))[1].to_pylist()))
    expected = [Counter(input.find_token_indices(text)) for text in texts]
    assert to_counters(Vectorizer(input).count_tokens(pa.array(texts)), range(10**6)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("good👍🏽day ❤️❤️", ["good", "👍", "day", "❤", "❤"]),
        ("Donau\xaddampf fr\u200bee \ufeffمی\u200cخواهم", ["donaudampf", "free", "میخواهم"]),
        ("🇩🇪🇫🇷 👨‍👩‍👧", ["🇩🇪", "🇫🇷", "👨", "👩", "👧"]),
    ],
)
def test_word_rules_2_keep_emoji_and_ignore_format_characters(text, expected):
    input = make_input(word_rules=2)
    assert input.filter_words(input.split_words(text)) == expected


@pytest.mark.parametrize(
    "identifier",
    [
        "jane.o'doe+tag@mail.example.co.uk",
        "jürgen@müller.de",
        "123456",
        "4111 1111 1111 1111",
        "44 (0) 20-7946.0958",
        "078-05-1120",
        "١٢٣٤٥٦٧",
        "password123",
        "P@ssw0rd!",
        "Tr0ub4dor&3",
        "Summer!2024",
        "DE89370400440532013000",
        "550e8400-e29b-41d4-a716-446655440000",
    ],
)
def test_identifier_is_masked_whole(identifier):
    (masked,) = mask_identifiers(pa.array([f"see {identifier} now"])).to_pylist()
    assert masked.replace(MASK_CHARACTER, "") == "see  now"


@pytest.mark.parametrize("unit", ["a", "a@", "a.", "1 x ", "a-"])
def test_long_run_without_an_identifier_is_unchanged(unit):
    texts = pa.array(["@ x1 " + unit * 100_000])
    assert mask_identifiers(texts) == texts


def test_ordinary_words_are_not_masked():
    texts = pa.array(
        [
            "covid-19 b2b mp3 150p",
            "a 24-hour wait, £1,500 in 2024",
            "u@home @user",
            "共有12个文件需要处理完成",
        ]
    )
    assert mask_identifiers(texts) == texts


@given(st.integers(0, 99), st.sampled_from([1, 3, 20]), st.sampled_from([0, 5, 3000]), st.booleans())
def test_coo_product_matches_scipy(seed, width, entry_count, has_data):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(7, size=entry_count), rng.integers(30, size=entry_count)
    data, matrix = rng.random(entry_count) if has_data else None, rng.random((30, width))
    expected = (
        sparse.coo_array((data if has_data else np.ones(entry_count), (rows, columns)), (9, 30)) @ matrix
    )
    assert_allclose(CooMatrix(rows, columns, data, (9, 30)) @ matrix, expected)

"""Translate a fitted CountVectorizer into a feature's `tokens`."""

import re

from sklearn.feature_extraction.text import CountVectorizer

from nbspec.engine.tokens import CHAR_PREFIX, normalize_unicode
from nbspec.errors import SpecError, quote_value

_REQUIRED_OPTIONS = {
    "input": "content",
    "preprocessor": None,
    "tokenizer": None,
    "strip_accents": None,
}
_CHAR_SCOPES = {"char": "text", "char_wb": "word"}
_UNLIMITED_VOCABULARY_OPTIONS = {"min_df": 1, "max_df": 1.0, "max_features": None, "vocabulary": None}
_SUPPORTED_TOKEN_PATTERN = re.compile(
    r"(?:\(\?u\))?(\\b)?(?P<prefix>(?:\\w)*)\\w(?:\+|\{(?P<min_repeats>[1-9][0-9]*),\})(\\b)?"
)
_has_script_with_vowel_signs = re.compile("[\u0900-\u109f\u1780-\u17ff]").search  # Devanagari to Khmer


def build_token_options(vectorizer: CountVectorizer) -> dict[str, object]:
    """Return the `tokens` options that differ from the defaults. Raise SpecError for an unsupported one."""
    for option, required in _REQUIRED_OPTIONS.items():
        if (value := getattr(vectorizer, option)) != required:
            raise build_unsupported_option_error(option, value)
    if vectorizer.analyzer != "word":
        return _build_char_options(vectorizer)
    if not (pattern := _SUPPORTED_TOKEN_PATTERN.fullmatch(vectorizer.token_pattern or "")):
        raise build_unsupported_option_error("token_pattern", vectorizer.token_pattern)
    vocabulary = vectorizer.vocabulary_
    if 100 * sum(map(bool, map(_has_script_with_vowel_signs, vocabulary))) > len(vocabulary):
        raise SpecError(
            "CountVectorizer's `token_pattern` split this vocabulary's words at their vowel signs, which "
            "`tokens` does not; fit a spec with `tokens` on the texts"
        )
    lowercase = bool(vectorizer.lowercase)
    # CountVectorizer does not lowercase its stop words, so there "The" matches no token.
    stop_words = [
        word for word in vectorizer.get_stop_words() or () if word == normalize_unicode(word, lowercase)
    ]
    values_and_defaults = {
        "lowercase": (lowercase, True),
        "min_length": (len(pattern["prefix"]) // 2 + int(pattern["min_repeats"] or 1), 2),
        "stop_words": (sorted(stop_words), []),
        "max_ngram": (vectorizer.ngram_range[1], 1),
        "binary": (bool(vectorizer.binary), False),
    }
    return {key: value for key, (value, default) in values_and_defaults.items() if value != default}


def _build_char_options(vectorizer: CountVectorizer) -> dict[str, object]:
    """These need format version 2, whose defaults for `word_rules` and `min_rows` scikit-learn lacks."""
    if vectorizer.analyzer not in _CHAR_SCOPES:
        raise build_unsupported_option_error("analyzer", vectorizer.analyzer)
    return {
        "words": False,
        "char_ngrams": list(map(int, vectorizer.ngram_range)),
        "char_scope": _CHAR_SCOPES[vectorizer.analyzer],
        "lowercase": bool(vectorizer.lowercase),
        "binary": bool(vectorizer.binary),
        "word_rules": 1,
        "min_rows": 1,
    }


def list_tokens(vectorizer: CountVectorizer) -> list[str]:
    """Return the token of each of the vectorizer's columns, as a spec writes it."""
    prefix = "" if vectorizer.analyzer == "word" else CHAR_PREFIX
    return [prefix + name for name in vectorizer.get_feature_names_out().tolist()]


def find_vocabulary_limits(vectorizer: CountVectorizer) -> list[str]:
    """Return the options that excluded tokens from the vocabulary, which a later fit would add."""
    options = [
        option
        for option, default in _UNLIMITED_VOCABULARY_OPTIONS.items()
        if type(value := getattr(vectorizer, option)) is not type(default) or value != default
    ]
    return options + ["ngram_range"] * (vectorizer.analyzer == "word" and vectorizer.ngram_range[0] > 1)


def build_unsupported_option_error(
    option: str, value: object, class_name: str = "CountVectorizer"
) -> SpecError:
    quoted = quote_value(getattr(value, "__name__", value))
    return SpecError(
        f"{class_name}'s `{option}` of {quoted} has no equivalent in a spec's `tokens`; fit without it, or "
        "import the naive Bayes step alone and score the vectorizer's output"
    )

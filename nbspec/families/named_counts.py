"""Shared by the multinomial and bernoulli families: tables whose rows are columns or tokens."""

from collections.abc import Iterator, Sequence

import numpy as np

from nbspec.common.formatting import format_suggestion, format_values
from nbspec.common.types import Floats
from nbspec.engine.tokens import TokenInput
from nbspec.errors import Problem, quote_value
from nbspec.families.family import MAX_FEATURE_PROBLEMS
from nbspec.families.feature import Feature
from nbspec.families.statistics import ArrayOrTable, NamedTable, Parameters, Statistics, get_vectors


def build_token_input(feature: Feature, vocabulary: tuple[str, ...], binary: bool = False) -> TokenInput:
    """Return the input of a text feature. `binary` overrides the feature's option of that name."""
    assert feature.tokens
    options = {key: value for key, value in feature.tokens.items() if key != "min_count"}
    options["stop_words"] = frozenset(options["stop_words"])
    options["char_ngrams"] = tuple(options.get("char_ngrams", ())) or None
    options["binary"] |= binary
    return TokenInput(**feature.input_arguments, **options, vocabulary=vocabulary)


def build_sparse_parameters(
    counts: NamedTable, alpha: float, totals: Floats, outcome_count: int
) -> Parameters:
    """Return the sparse form of additive smoothing. `totals`, of shape (classes,), excludes the smoothing.

    A class without counts or smoothing gets equal probabilities for the `outcome_count` outcomes.
    """
    smoothing = np.where((totals == 0) & (alpha == 0), 1.0, alpha)
    return {"counts": counts, "smoothing": smoothing, "total": totals + smoothing * outcome_count}


def get_probability_table(feature: Feature, parameters: Parameters) -> ArrayOrTable:
    """Return the probabilities, which are computed if `parameters` has only their sparse form."""
    if "probability" in parameters:
        return parameters["probability"]
    counts = parameters["counts"]
    vectors = sum_other_classes(counts.vectors) if feature.complement else counts.vectors
    return NamedTable(counts.names, (vectors + parameters["smoothing"]) / parameters["total"])


def sum_other_classes(counts: Floats) -> Floats:
    """Return prefix plus suffix sums along the class axis. Subtracting from the total could cancel."""
    prefix, suffix = np.zeros_like(counts), np.zeros_like(counts)
    np.cumsum(counts[:, :-1], axis=1, out=prefix[:, 1:])
    np.cumsum(counts[:, :0:-1], axis=1, out=suffix[:, -2::-1] if counts.shape[1] > 1 else suffix[:, :0])
    return prefix + suffix


def iter_column_ranges(features: Sequence[Feature]) -> Iterator[tuple[Feature, slice]]:
    """Yield each feature with its slice of the columns of the reader that the features share."""
    start = 0
    for feature in features:
        yield feature, slice(start, start + len(feature.columns))
        start += len(feature.columns)


def get_names_and_vectors(feature: Feature, table: ArrayOrTable) -> tuple[tuple[str, ...], Floats]:
    """Return the names in the order of the feature's input, and their vectors, of shape (names, classes)."""
    if not isinstance(table, NamedTable):
        return feature.columns, table[None]
    names = table.names if feature.tokens else feature.columns
    return names, table.select_rows(names)


def validate_names(
    table: NamedTable, key: str, expected: Sequence[str], require_all: bool = True
) -> Iterator[Problem]:
    """Yield the names of `table` that are not in `expected` and, with `require_all`, those that it lacks."""
    expected_names, present_names = set(expected), set(table.names)
    for name in [name for name in table.names if name not in expected_names][:MAX_FEATURE_PROBLEMS]:
        hint = format_suggestion(name, expected) or f"; it takes {format_values(expected)}"
        message = f"{quote_value(name)} does not belong in {quote_value(key)}{hint}"
        yield Problem(message, (key, name), at_key=True)
    if require_all and (absent := [name for name in expected if name not in present_names]):
        yield Problem(f"{quote_value(key)} needs a vector for {format_values(absent)}", (key,), at_key=True)


def validate_token_feature(feature: Feature, arrays: Statistics) -> Iterator[Problem]:
    """Yield the conflicts between `tokens` options, and the errors of a sparse probability table."""
    if not (options := feature.tokens):
        return
    if (char_ngrams := options.get("char_ngrams")) and char_ngrams[0] > char_ngrams[1]:
        yield Problem("`char_ngrams` is [min, max], and min must be <= max", ("tokens", "char_ngrams"))
    if not (options["words"] or char_ngrams):
        yield Problem("`words: false` leaves no tokens", ("tokens", "words"), hint="set `char_ngrams`")
    if options["normalize_length"] and feature.type != "multinomial":
        yield Problem("`normalize_length` needs `type: multinomial`", ("tokens", "normalize_length"))
    if "total" in arrays and not arrays["total"].all():
        yield Problem("every `total` must be > 0", ("total",))
    elif "total" in arrays:
        probabilities = get_vectors(get_probability_table(feature, arrays))
        if probabilities.max(initial=0) > 1:
            yield Problem(
                "a count plus `smoothing` exceeds `total`, so its probability is above 1", ("total",)
            )
        if feature.complement and not probabilities.all():
            yield Problem("with `complement`, every probability must be above 0", ("smoothing",))


def find_stop_word_warnings(feature: Feature) -> Iterator[Problem]:
    """Yield a warning if a stop word is not a single word, and so can never match."""
    if not feature.tokens:
        return
    tokenizer = build_token_input(feature, ())
    if phrases := [word for word in feature.tokens["stop_words"] if tokenizer.split_words(word) != [word]]:
        message = f"{format_values(phrases)} cannot match, as a stop word is one word"
        yield Problem(message, ("tokens", "stop_words"), hint="list the parts")

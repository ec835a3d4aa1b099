"""Pruning of rare tokens by `min_rows` and `min_count`, and its effect on updates, removals and checks.

A pruned fit has lost the counts that a token had before it was stored, so its counts are lower bounds.
"""

import numpy as np

from nbspec.errors import DataError, quote_value
from nbspec.families.family import EstimationContext
from nbspec.families.feature import Feature
from nbspec.families.statistics import NamedTable, Statistics, get_vectors, subtract_with_tolerance

_TOLERANCE = 1e-9
_MIN_ROWS_PER_THRESHOLD = 10


def is_pruned(feature: Feature) -> bool:
    """Return whether a fit of `feature` drops rare tokens."""
    return get_pruning_threshold(feature) > 1


def get_pruning_threshold(feature: Feature) -> int:
    """Return the lowest total count with which a token is stored, for rows of weight 1."""
    return max(feature.tokens["min_rows"], feature.tokens["min_count"]) if feature.tokens else 1


def prune_tokens(feature: Feature, statistics: Statistics) -> NamedTable:
    """Return the sorted counts of the tokens that reach `min_rows` and `min_count`, or are already stored."""
    assert feature.tokens
    counts: NamedTable = statistics["counts"]
    if is_pruned(feature):
        is_kept = np.ones(len(counts.names), bool)
        for option, key in ("min_count", "counts"), ("min_rows", "token_rows"):
            if (threshold := feature.tokens[option]) > 1:
                is_kept &= statistics[key].select_rows(counts.names).sum(axis=1) >= threshold - _TOLERANCE
        if "stored" in statistics:
            is_kept |= statistics["stored"].select_rows(counts.names).any(axis=1)
        counts = counts.filter_rows(is_kept)
    return counts.drop_zero_rows()


def retain_stored_tokens(statistics: Statistics, stored: Statistics) -> Statistics:
    """Return a batch's `statistics`, marked so that pruning keeps the tokens of the `stored` entry."""
    return {**statistics, "stored": stored["counts"]}


def subtract_pruned(feature: Feature, whole: Statistics, part: Statistics) -> Statistics:
    """Return `whole` − `part`, with no count below 0. A token that this makes rare is dropped."""
    counts, removed = whole["counts"], part["counts"].select_rows(whole["counts"].names)
    remainder = np.maximum(subtract_with_tolerance(counts.vectors, removed), 0)
    threshold = get_pruning_threshold(feature) - _TOLERANCE
    is_rare = (remainder.sum(axis=1) < threshold) & (counts.vectors.sum(axis=1) >= threshold)
    result = {}
    if "rows" in whole:
        result["rows"] = subtract_with_tolerance(whole["rows"], part["rows"])
        remainder = np.minimum(remainder, np.maximum(result["rows"], 0))
    return {**result, "counts": NamedTable(counts.names, remainder).filter_rows(~is_rare).drop_zero_rows()}


def is_consistent_with_refit(feature: Feature, stored: Statistics, refit: Statistics) -> bool:
    """Return whether fitting the rows of `refit` in several batches could have given `stored`."""
    if "rows" in stored and not np.allclose(stored["rows"], refit["rows"], _TOLERANCE, 0):
        return False
    upper_bounds = refit["counts"].select_rows(stored["counts"].names)
    return bool((get_vectors(stored["counts"]) <= upper_bounds * (1 + _TOLERANCE)).all())


def validate_vocabulary(feature: Feature, counts: NamedTable, context: EstimationContext) -> None:
    """Raise DataError if no token is stored, and warn if the data is too small for pruning."""
    assert feature.tokens
    name, threshold = quote_value(feature.name), get_pruning_threshold(feature)
    option = "min_rows" if feature.tokens["min_rows"] == threshold else "min_count"
    hint = f"add rows or, if rare words may be stored, set `{option}: 1` under `tokens`"
    if not counts.names and threshold > 1:
        raise DataError(f"no token of {name} reaches `{option}: {threshold}`, so none is stored", hint=hint)
    if not counts.names:
        exception = (
            "" if feature.tokens["keep_identifiers"] else " other than an identifier (see `keep_identifiers`)"
        )
        message = f"no labelled row has a token for {name}{exception}"
        raise DataError(message, hint="check its column, or remove the feature")
    if threshold > 1 and 1 < context.class_rows.sum() < _MIN_ROWS_PER_THRESHOLD * threshold:
        context.account.warnings.append(
            f"{name} has too few rows for `{option}: {threshold}`, which may drop most tokens; {hint}"
        )

"""Formatting of value lists, counts and spelling suggestions for messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from nbspec.errors import append_hint, quote_value


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` values, quoted, followed by the number omitted."""
    remainder = iter(values)
    text = ", ".join(map(quote_value, islice(remainder, max_count)))
    omitted_count = sum(1 for _ in remainder)
    return f"{text} and {omitted_count:,} more" if omitted_count else text


def build_suggestion_hint(word: object, choices: Iterable[str]) -> str | None:
    """Return the hint `did you mean "x"?` for the choice most similar to `word`, or None."""
    choice_by_lowercase = {choice.lower(): choice for choice in islice(choices, 2000)}
    matches = get_close_matches(str(word).lower()[:200], choice_by_lowercase, n=1, cutoff=0.7)
    return f"did you mean {quote_value(choice_by_lowercase[matches[0]])}?" if matches else None


def format_suggestion(word: object, choices: Iterable[str]) -> str:
    """Return `build_suggestion_hint` as a message suffix, `; did you mean "x"?`, or an empty string."""
    return append_hint("", build_suggestion_hint(word, choices))


def format_count(count: float, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: `1 row`, `2 rows`, `3 classes`."""
    return f"{count:,.15g} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"

"""Readable labels for the bins of a table."""

from collections.abc import Sequence
from itertools import pairwise

from nbspec.engine.parsers import DATE_PART_VALUES, DatePart, Parser

MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"

_DATE_PART_LABELS = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [f"{hour:02}h" for hour in range(24)],
}


def list_bin_labels(edges: Sequence[float], parser: Parser | None = None) -> list[str]:
    """Return the label of each of the `len(edges) + 1` bins: an interval or, for a date part, its names."""
    if not edges:
        return ["(present)"]
    texts = [repr(float(edge) + 0.0).removesuffix(".0") for edge in edges]
    labels = [f"< {texts[0]}", *(f"[{low}, {high})" for low, high in pairwise(texts)), f">= {texts[-1]}"]
    if isinstance(parser, DatePart):
        named_values = list(zip(DATE_PART_VALUES[parser.part], _DATE_PART_LABELS[parser.part], strict=True))
        for index, (low, high) in enumerate(pairwise([-1, *edges, 24])):
            if names := [name for value, name in named_values if low <= value < high]:
                labels[index] = f"{names[0]} to {names[-1]}" if names[1:] else names[0]
    return labels

"""Text and table formatting for terminals."""

import unicodedata
from collections.abc import Sequence
from html import escape

from nbspec.errors import quote_value


class PreformattedDisplay:
    """Mixin that makes a notebook display `str(self)` as preformatted text."""

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(str(self))}</pre>'


def sanitize_text(text: str, max_length: int = 80) -> str:
    """Return `text`, quoted if it exceeds `max_length` or has non-printable characters."""
    return text if text.isprintable() and len(text) <= max_length else quote_value(text)


def align_columns(rows: Sequence[Sequence[str]], alignments: str = "<") -> list[str]:
    """Return the lines of a table. `alignments` has `<` or `>` per column; the last one repeats."""
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        alignment, widths = alignments[min(index, len(alignments) - 1)], list(map(get_display_width, cells))
        max_width = max(widths)
        columns.append(
            [
                f"{cell:{alignment}{len(cell) + max_width - width}}"
                for cell, width in zip(cells, widths, strict=True)
            ]
        )
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def get_display_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))

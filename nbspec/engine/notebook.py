"""HTML tables for the notebook display of models and explanations."""

from collections.abc import Iterable, Sequence
from html import escape


def render_html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return an unstyled table. All text is escaped, and None is an empty cell."""
    body = "".join(_render_row("td", row) for row in rows)
    head = f"<caption>{escape(caption)}</caption><thead>{_render_row('th', header)}</thead>"
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _render_row(tag: str, cells: Sequence[object]) -> str:
    texts = (
        "" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells
    )
    return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

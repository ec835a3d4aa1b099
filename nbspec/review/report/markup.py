"""HTML construction. Every string that is not already `Html` is escaped."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from html import escape
from importlib.resources import files

_VOID_ELEMENTS = ("input", "meta", "link")
_COLOR_COUNT = 10


class Html(str):
    """Markup that needs no further escaping."""

    __slots__ = ()


Content = str | None | Iterable["Content"]


def render_tag(selector: str, /, *content: Content, **attributes: object) -> Html:
    """Render an element from a selector such as "p.note.small".

    In an attribute's name `_` becomes `-`; an attribute whose value is None is omitted.
    """
    name, *classes = selector.split(".")
    attributes = {"class": " ".join(classes) or None, **attributes}
    attribute_text = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    body = "" if name in _VOID_ELEMENTS else f"{_render_content(content)}</{name}>"
    return Html(f"<{name}{attribute_text}>{body}")


def _render_content(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(content))
    return Html("".join(map(_render_content, content or ())))


def get_color_class(class_index: int) -> str:
    """Return the CSS class that colours an element for the model's class at `class_index`."""
    return f"nb-c{class_index % _COLOR_COUNT}"


def render_class_label(name: str, class_index: int) -> Html:
    title = name if len(name) > 8 else None
    return render_tag(f"span.nb-class.{get_color_class(class_index)}", name, title=title)


def render_bar(fraction: float, tick_fraction: float | None = None) -> Html:
    """Render a bar filled to `fraction`, with a tick mark at `tick_fraction`."""
    tick = None if tick_fraction is None else render_tag("b", style=f"left:{min(tick_fraction, 1):.1%}")
    return render_tag("span.nb-bar", render_tag("i", style=f"width:{min(fraction, 1):.1%}"), tick)


def render_note(text: str | None) -> Html | None:
    return render_tag("p.nb-note", text) if text else None


def render_panel(title: str, *content: Content, note: str | None = None) -> Html:
    return render_tag("section.nb-panel", render_tag("h2", title), render_note(note), content)


def render_row(heading: Content, *cells: Content) -> Html:
    """Render a table row from the content of its `th` and its rendered `td` cells."""
    return render_tag("tr", render_tag("th", heading), cells)


def render_table(css_class: str, headings: Iterable[Content], rows: Iterable[Html]) -> Html:
    """Render a table inside a scrolling container."""
    head = render_tag("thead", render_tag("tr", (render_tag("th", heading) for heading in headings)))
    return render_tag("div.nb-scroll", render_tag(f"table.{css_class}", head, render_tag("tbody", rows)))


def render_text_table(
    headings: Iterable[Content], rows: Iterable[Iterable[Content]], css_class: str = "nb-figures"
) -> Html:
    """Render a table from the content of its cells."""
    return render_table(
        css_class, headings, (render_tag("tr", (render_tag("td", cell) for cell in row)) for row in rows)
    )


def render_tiles(tiles: Iterable[tuple[str, str, str]]) -> Html:
    """Render headline figures, each from its title, its value and a caption."""
    panels = (render_tag("div.nb-panel", map(render_tag, ("span", "strong", "span"), tile)) for tile in tiles)
    return render_tag("div.nb-tiles", panels)


def render_document(title: str, *content: Content, script: Html | None = None) -> str:
    """Return a complete page. Its content security policy allows no request, and no script but `script`."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    if script:
        policy += f"; script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
    head = render_tag(
        "head",
        render_tag("meta", charset="utf-8"),
        render_tag("meta", http_equiv="Content-Security-Policy", content=policy),
        render_tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        render_tag("title", f"{title} · nbspec"),
        render_tag("link", rel="icon", href="data:,"),
        render_tag("style", read_asset("report.css"), read_asset("page.css")),
    )
    body = render_tag(
        "body", render_tag("main.nbspec", content), script and render_tag("script", script, type="module")
    )
    return f"<!doctype html>\n{render_tag('html', head, body, lang='en')}\n"


def read_asset(name: str) -> Html:
    """Return a style sheet or script of this package."""
    return Html((files(__package__) / name).read_text("utf-8"))

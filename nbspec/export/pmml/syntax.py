"""Builders of PMML expressions, and their serialization as XML."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

NON_XML_CHARACTER_PATTERN = "[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
MAX_FLOAT = sys.float_info.max

# A parser would normalize an unescaped tab or line break in an attribute to a space.
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
)


@dataclass(frozen=True, slots=True)
class Element:
    """An immutable XML element, which several parents can share."""

    name: str
    attributes: dict[str, object]
    children: tuple["Element", ...] = ()
    text: str = ""

    def iter_lines(self, indent: str = "") -> Iterator[str]:
        """Yield the element's XML. One with at most 3 children, all leaves, takes one line."""
        attributes = "".join(
            f' {key}="{str(value).translate(_ESCAPES)}"' for key, value in self.attributes.items()
        )
        start, end = f"{indent}<{self.name}{attributes}", f"</{self.name}>"
        if len(self.children) > 3 or any(child.children for child in self.children):
            yield f"{start}>"
            for child in self.children:
                yield from child.iter_lines(indent + " ")
            yield indent + end
        else:
            content = self.text.translate(_ESCAPES)
            content += "".join(next(child.iter_lines()) for child in self.children)
            yield f"{start}>{content}{end}" if content else f"{start}/>"


Expression = Element | float | bool | str


def build_element(name: str, /, *children: Element, **attributes: object) -> Element:
    """Return an element without text."""
    return Element(name, attributes, children)


def format_number(value: float) -> str:
    """Return `value` as text. An infinity, which some evaluators cannot parse, becomes ±MAX_FLOAT."""
    return repr(float(min(max(value, -MAX_FLOAT), MAX_FLOAT)))


def to_element(expression: Expression) -> Element:
    """Return `expression`, wrapped in a Constant if it is a Python value."""
    if isinstance(expression, Element):
        return expression
    if isinstance(expression, bool):
        return Element("Constant", {"dataType": "boolean"}, text=str(expression).lower())
    if isinstance(expression, str):
        return Element("Constant", {"dataType": "string"}, text=expression)
    return Element("Constant", {"dataType": "double"}, text=format_number(expression))


def build_call(function: str, *arguments: Expression) -> Element:
    """Return an Apply of a built-in function."""
    return build_element("Apply", *map(to_element, arguments), function=function)


def build_reduction(function: str, arguments: Sequence[Expression]) -> Expression:
    """Return a call of a variadic function such as `sum` or `or`, or the argument if there is only one."""
    return build_call(function, *arguments) if len(arguments) > 1 else arguments[0]


def build_field_ref(name: str) -> Element:
    """Return a reference to a field."""
    return build_element("FieldRef", field=name)


def build_map_values(
    field_ref: Element, pairs: Iterable[tuple[object, object]], **attributes: object
) -> Element:
    """Return a lookup of the field's value in an inline table of (key, value) `pairs`."""
    rows = (
        build_element("row", Element("in", {}, text=str(key)), Element("out", {}, text=str(value)))
        for key, value in pairs
    )
    column = build_element("FieldColumnPair", **field_ref.attributes, column="in")
    table = build_element("InlineTable", *rows)
    return build_element("MapValues", column, table, outputColumn="out", **attributes)


class DerivedFields:
    """The DerivedField elements of a document, in order. Their names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.elements: list[Element] = []

    def add_field(self, stem: str, expression: Expression, data_type: str = "double") -> Element:
        """Add a field with a unique name that contains `stem`, and return a reference to it."""
        name = f"{self.prefix}{stem}_{len(self.elements)}"
        optype = "continuous" if data_type in ("double", "integer") else "categorical"
        self.elements.append(
            build_element(
                "DerivedField", to_element(expression), name=name, optype=optype, dataType=data_type
            )
        )
        return build_field_ref(name)

"""PMML's XML: elements with source locations, and their attribute values."""

import math
from typing import cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from nbspec.common.formatting import format_values
from nbspec.data.cells import WHITESPACE, is_number, to_level
from nbspec.document.parse_result import MAX_BYTES
from nbspec.errors import Problem, SpecError, quote_value

_CLOSURES = ("openOpen", "openClosed", "closedOpen", "closedClosed")


class PmmlElement(Element):
    """An XML element with its source location, and accessors that raise SpecError for invalid PMML."""

    line = column = 0

    def build_error(self, message: str) -> SpecError:
        return SpecError(Problem(message, line=self.line, column=self.column))

    def find_all(self, path: str) -> list["PmmlElement"]:
        return cast(list[PmmlElement], self.findall(path))

    def get_child(self, tag: str) -> "PmmlElement":
        if not (children := self.find_all(tag)):
            raise self.build_error(f"<{self.tag}> has no <{tag}>")
        return children[0]

    def get_content(self) -> "PmmlElement":
        """Return the first child that is not an <Extension>: an expression or a distribution."""
        if not (children := [child for child in self.find_all("*") if child.tag != "Extension"]):
            raise self.build_error(f"<{self.tag}> is empty")
        return children[0]

    def get_string(self, attribute: str) -> str:
        if attribute not in self.attrib:
            raise self.build_error(f"<{self.tag}> has no {attribute}")
        return self.attrib[attribute]

    def get_number(self, attribute: str, minimum: float = -math.inf, maximum: float = math.inf) -> float:
        text = self.get_string(attribute).strip()
        if not is_number(text) or not math.isfinite(number := float(text)):
            raise self.build_error(f"{attribute} must be a finite number, got {quote_value(text)}")
        if not minimum <= number <= maximum:
            constraint = f">= {minimum:g}" if number < minimum else f"<= {maximum:g}"
            raise self.build_error(f"{attribute} must be {constraint}, got {text}")
        return number

    def get_level(self, attribute: str, type_field: "PmmlElement") -> str:
        """Return `attribute` as a level of `type_field`'s dataType; in a numeric one, 1.50 equals 1.5."""
        text, data_type = self.get_string(attribute).strip(WHITESPACE), type_field.get("dataType")
        if data_type in ("float", "double") and is_number(text):
            return to_level(self.get_number(attribute)) or ""
        if data_type == "boolean":
            text = {"0": "false", "1": "true"}.get(text, text)
        return to_level(text) or ""


def parse_xml(content: bytes) -> PmmlElement:
    """Return the root element, without namespaces, which vary by PMML version. No entity is expanded."""
    if len(content) > MAX_BYTES:
        raise SpecError(f"the file is larger than {MAX_BYTES // 10**6} MB")
    builder, parser = TreeBuilder(PmmlElement), expat.ParserCreate(namespace_separator=" ")

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        element = cast(PmmlElement, builder.start(tag.rpartition(" ")[2], attributes))
        element.line, element.column = parser.CurrentLineNumber, parser.CurrentColumnNumber + 1

    def reject_doctype(*_: object) -> None:
        message = "a DOCTYPE is not allowed, as it can reference other files; PMML needs none, so remove it"
        raise SpecError(Problem(message, line=parser.CurrentLineNumber, column=1))

    parser.StartElementHandler, parser.EndElementHandler = start_element, builder.end
    parser.StartDoctypeDeclHandler = reject_doctype
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        message = f"not well-formed XML: {expat.ErrorString(error.code)}"
        raise SpecError(Problem(message, line=error.lineno, column=error.offset + 1)) from None
    except SpecError:
        raise
    except (LookupError, ValueError):
        raise SpecError("the file's encoding is not supported; save it as UTF-8") from None
    return cast(PmmlElement, builder.close())


def read_half_open_interval(interval: PmmlElement) -> tuple[float, float]:
    """Return [lower, upper) with the same floats as `interval`, as a spec's bins are closed on the left."""
    if (closure := interval.get_string("closure")) not in _CLOSURES:
        message = f"closure must be one of {format_values(_CLOSURES)}, got {quote_value(closure)}"
        raise interval.build_error(message)

    def read_margin(attribute: str, infinity: float, rounds_up: bool) -> float:
        if interval.get(attribute, str(infinity)).lower().lstrip("+").removesuffix("inity") == str(infinity):
            return infinity
        margin = interval.get_number(attribute)
        return math.nextafter(margin, math.inf) if rounds_up else margin

    return (
        read_margin("leftMargin", -math.inf, closure.startswith("open")),
        read_margin("rightMargin", math.inf, closure.endswith("Closed")),
    )

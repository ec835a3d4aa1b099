"""A version of a spec file, split into its `fitted` entry and the rest, which is merged line by line."""

import re
from dataclasses import dataclass

from nbspec.document.document import SourceText, parse_document
from nbspec.document.parse_result import ParseResult
from nbspec.document.splice import splice_fitted
from nbspec.spec import Spec, loads

_PLACEHOLDER_KEY = "nbspec_fitted_placeholder"
_PLACEHOLDER = re.compile(rf'"?fitted"?: \{{"?{_PLACEHOLDER_KEY}"?: 0\}}')
_PLACEHOLDER_LINE = re.compile(rf"^(.*?){_PLACEHOLDER.pattern}(.*?)(\r?\n|\Z)", re.MULTILINE)


@dataclass(frozen=True)
class SpecVersion:
    """A spec and its text. `template` has a placeholder for `fit_text`, the `fitted` entry or ""."""

    spec: Spec
    template: str
    fit_text: str

    @classmethod
    def from_bytes(cls, content: bytes, path: str) -> "SpecVersion":
        """Parse the content of the file at `path`. Raises SpecError if it is not a valid spec."""
        spec = loads(content, path)
        text, parsed = parse_document(content, path)
        template = str(splice_fitted(text, parsed, {_PLACEHOLDER_KEY: 0}))
        return cls(spec, template, extract_fit_text(text, parsed))


def extract_fit_text(text: SourceText, parsed: ParseResult) -> str:
    """Return the source of the `fitted` entry, with its key, or "" if there is none."""
    span = parsed.span_tree.children.get("fitted")
    return text.body[span.key : span.end].rstrip("\r\n") if span else ""


def insert_fit(template: str, fit_text: str) -> str:
    """Return `template` with `fit_text` for its placeholder."""
    return _PLACEHOLDER.sub(lambda _: fit_text, template)


def insert_fit_conflict(template: str, our_fit_text: str, their_fit_text: str, marker_size: int) -> str:
    """Return `template` with one conflict around both whole fits, since any mix of their lines is wrong."""
    start, separator, end = (character * marker_size for character in "<=>")

    def format_conflict(match: re.Match[str]) -> str:
        prefix, suffix, newline = match.groups()
        ours, theirs = (prefix + fit_text + suffix for fit_text in (our_fit_text, their_fit_text))
        return (newline or "\n").join([f"{start} ours", ours, separator, theirs, f"{end} theirs", ""])

    return _PLACEHOLDER_LINE.sub(format_conflict, template)

"""Render a draft as spec text, with the explanation of each decision."""

from collections.abc import Mapping
from dataclasses import dataclass

from nbspec.document.document import render_document
from nbspec.document.render import to_yaml
from nbspec.draft import SCHEMA_FILE
from nbspec.draft.selection.decision import FeatureDecision

_FORMAT_VERSION = 2
_COMMENT_COLUMN = 34
_FEATURES_COMMENT = "a percentage is the reduction in held-out log loss from that column alone"


@dataclass(frozen=True)
class Draft:
    """The top-level `settings`, each as (value, comment), and the `decisions` by column name."""

    settings: Mapping[str, tuple[object, str]]
    decisions: Mapping[str, FeatureDecision]


def render_yaml(draft: Draft) -> str:
    """Return YAML with a comment on each key, and with excluded columns commented out."""
    lines = [f"# yaml-language-server: $schema={SCHEMA_FILE}", f"nbspec: {_FORMAT_VERSION}"]
    for key, (value, comment) in draft.settings.items():
        lines += _render_entry(key, value, comment)
    lines += ["", _append_comment("features:", _FEATURES_COMMENT)]
    for name, decision in draft.decisions.items():
        if decision.warning:
            lines.append(f"  # CHECK: the next column {decision.warning}")
        feature = decision.settings["type"] if len(decision.settings) == 1 else decision.settings
        lines += _render_entry(name, feature, decision.comment, "  " if decision.is_included else "  # ")
    return "\n".join(lines) + "\n"


def render_json(draft: Draft) -> str:
    """Return JSON, in which comments are `description`s and excluded columns are listed in `metadata`."""
    features, excluded = {}, {}
    for name, decision in draft.decisions.items():
        description = decision.comment + (f". CHECK: it {decision.warning}" if decision.warning else "")
        if decision.is_included:
            features[name] = {**decision.settings, "description": description}
        else:
            excluded[name] = description
    document = {
        "$schema": SCHEMA_FILE,
        "nbspec": _FORMAT_VERSION,
        **{key: value for key, (value, _) in draft.settings.items()},
        **({"metadata": {"left_out": excluded}} if excluded else {}),
        "features": features,
    }
    return render_document(document, "json")


def _render_entry(key: str, value: object, comment: str, prefix: str = "") -> list[str]:
    first_line, *other_lines = (prefix + line for line in to_yaml({key: value}).split("\n"))
    return [_append_comment(first_line, comment), *other_lines]


def _append_comment(line: str, comment: str) -> str:
    return f"{line:<{_COMMENT_COLUMN - 2}}  # {comment}"

"""Draft a spec from data: profile the columns, select features, and render them with comments."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbspec.draft.drafting import draft_spec

__all__ = ["SCHEMA_FILE", "draft_spec"]

SCHEMA_FILE = "nbspec.schema.json"


def __getattr__(name: str) -> object:
    """Import `draft_spec` on first use, so that importing SCHEMA_FILE is fast."""
    if name != "draft_spec":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nbspec.draft.drafting import draft_spec

    return draft_spec

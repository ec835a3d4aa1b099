"""Semantic comparison of two specs: their settings, their parameters and their predictions."""

from nbspec.review.diff.changes import diff_specs
from nbspec.review.diff.rendering import format_diff_markdown, format_diff_text
from nbspec.review.diff.result import Diff

__all__ = ["Diff", "diff_specs", "format_diff_markdown", "format_diff_text"]

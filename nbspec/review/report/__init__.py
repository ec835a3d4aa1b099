"""Model reports: text for a terminal, a self-contained HTML page, and HTML for a notebook."""

from nbspec.review.report.page import page_html, render_notebook_html
from nbspec.review.report.text import format_report

__all__ = ["format_report", "page_html", "render_notebook_html"]

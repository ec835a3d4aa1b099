"""A progress bar on standard error, displayed only after a short delay."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

_DISPLAY_DELAY_SECONDS = 0.5
_REFRESH_INTERVAL_SECONDS = 0.1
_BAR_WIDTH = 30


class ProgressBar:
    """Displays the number of bytes read from `paths`, and clears its line on exit."""

    def __init__(self, label: str, paths: Sequence[str]) -> None:
        self.label, self.paths = label, paths
        self.read_bytes, self.displayed_text = 0, ""
        self.total_bytes: int | None = None
        self.next_refresh_time = time.monotonic() + _DISPLAY_DELAY_SECONDS

    def add_bytes(self, byte_count: int) -> None:
        self.read_bytes += byte_count
        if time.monotonic() < self.next_refresh_time:
            return
        self.next_refresh_time = time.monotonic() + _REFRESH_INTERVAL_SECONDS
        if self.total_bytes is None:
            sizes = list(map(_get_size, self.paths))
            self.total_bytes = sum(sizes) if all(sizes) else 0
        bar = ""
        if self.total_bytes:
            fraction = min(1, self.read_bytes / self.total_bytes)
            bar = f"[{'#' * round(fraction * _BAR_WIDTH):-<{_BAR_WIDTH}}] {fraction:4.0%}  "
        self._display_text(f"{self.label}  {bar}{self.read_bytes / 1e6:,.0f} MB")

    def _display_text(self, text: str) -> None:
        sys.stderr.write(f"\r{text:<{len(self.displayed_text)}}\r")
        sys.stderr.flush()
        self.displayed_text = text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.displayed_text:
            self._display_text("")


def _get_size(path: str) -> int:
    """Return the size of a file or directory in bytes, or 0 for a pipe."""
    if os.path.isdir(path):
        return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
    return os.path.getsize(path) if os.path.isfile(path) else 0

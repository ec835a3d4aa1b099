"""Line, point and bar plots as inline SVG, with both axes in percent."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nbspec.review.report.axes import find_round_values
from nbspec.review.report.markup import Content, Html, render_tag

_LEFT, _TOP, _WIDTH, _HEIGHT = 58, 10, 326, 200


@dataclass(frozen=True)
class Plot:
    """A plot of the fractions from 0 to `max_x` and from 0 to `max_y`."""

    x_title: str
    y_title: str
    max_x: float = 1.0
    max_y: float = 1.0

    def render_line(self, css_class: str, x: ArrayLike, y: ArrayLike) -> Html:
        points = dict.fromkeys(map(self._to_pixels, np.ravel(x).tolist(), np.ravel(y).tolist()))
        return render_tag(f"polyline.{css_class}", points=" ".join(f"{x},{y}" for x, y in points))

    def render_diagonal(self) -> Html:
        end = min(self.max_x, self.max_y)
        return self.render_line("nb-ideal", [0, end], [0, end])

    def render_point(self, x: float, y: float, title: str, radius: float = 4.5) -> Html:
        cx, cy = self._to_pixels(x, y)
        return render_tag("circle", render_tag("title", title), cx=cx, cy=cy, r=f"{radius:.1f}")

    def render_svg(self, label: str, *marks: Content) -> Html:
        """Return the grid, the axes and `marks`. `label` describes the plot to a screen reader."""
        elements = []
        for value, text in _iter_ticks(self.max_y):
            elements.append(self.render_line("nb-rule", [0, self.max_x], [value, value]))
            elements.append(
                render_tag("text", text, x=_LEFT - 8, y=self._to_pixels(0, value)[1] + 4, text_anchor="end")
            )
        for value, text in _iter_ticks(self.max_x):
            elements.append(
                render_tag(
                    "text", text, x=self._to_pixels(value, 0)[0], y=_TOP + _HEIGHT + 17, text_anchor="middle"
                )
            )
        rotation = f"translate(11 {_TOP + _HEIGHT // 2}) rotate(-90)"
        elements += [
            render_tag(
                "text", self.x_title, x=_LEFT + _WIDTH // 2, y=_TOP + _HEIGHT + 35, text_anchor="middle"
            ),
            render_tag("text", self.y_title, transform=rotation, text_anchor="middle"),
        ]
        return render_tag("svg.nb-plot", elements, marks, viewBox="0 0 404 252", role="img", aria_label=label)

    def _to_pixels(self, x: float, y: float) -> tuple[float, float]:
        return round(_LEFT + _WIDTH * min(x / self.max_x, 1), 1), round(
            _TOP + _HEIGHT * (1 - min(y / self.max_y, 1)), 1
        )


def find_axis_limit(maximum: float) -> float:
    """Return a round fraction that is at least `maximum`, and at most 1."""
    maximum = max(maximum, 1e-6)
    step = find_round_values(0, maximum, 0)[1]
    return min(1.0, float(np.ceil(maximum / step) * step))


def _iter_ticks(limit: float) -> Iterable[tuple[float, str]]:
    values, _ = find_round_values(0, limit * (1 + 1e-9), 0) if limit < 1 else (np.linspace(0, 1, 5), 0)
    return ((value, f"{100 * value:.4g}%") for value in values.tolist())

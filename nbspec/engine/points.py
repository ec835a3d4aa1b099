"""Scorecard points: a linear function of the log odds against the positive class of a two-class model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.common.types import Class, Floats, format_key
from nbspec.data.cells import to_level
from nbspec.engine.terms import Term
from nbspec.errors import ErrorCode, NbspecError, SpecError, quote_value

_MIN_PRIOR_LOG_RATIO = math.log(52 / 48)  # in balanced rows, the rarer class is arbitrary


@dataclass(frozen=True)
class PointsOptions:
    """The scaling that a user asks for. Its fields are keywords in Python and options of the commands.

    Attributes:
        positive: The class of the event, such as a default. None selects the class with the lower prior.
        base_points: The points at odds of `base_odds` to 1 against the positive class.
        base_odds: See `base_points`.
        pdo: The points that double the odds.
    """

    positive: Class | None = None
    base_points: float = 600.0
    base_odds: float = 50.0
    pdo: float = 20.0


@dataclass(frozen=True)
class PointsScale:
    """points = offset + factor × (score of the negative class − score of the positive class)."""

    positive_index: int
    offset: float
    factor: float

    @property
    def negative_index(self) -> int:
        return 1 - self.positive_index

    def scale_difference(self, scores: Floats) -> Floats:
        """Return the points, without `offset`, of log scores of shape (2, ...)."""
        return self.factor * (scores[self.negative_index] - scores[self.positive_index])

    def compute_points(self, scores: Floats) -> Floats:
        """Return each row's unrounded points, from joint log scores of shape (2, rows)."""
        return self.offset + self.scale_difference(scores)


def build_points_scale(term: Term, options: PointsOptions | None = None) -> PointsScale:
    """Return the scale for a model's `term`. Raise NbspecError unless it has two classes."""
    options = options or PointsOptions()
    if len(term.classes) != 2:
        raise SpecError(
            f"points need a model of 2 classes, but this one has {len(term.classes):,}",
            code=ErrorCode.UNSUPPORTED_FEATURE,
            hint="map the labels to two classes with `relabel`, and refit",
        )
    for name, minimum in (("base_points", -math.inf), ("base_odds", 0), ("pdo", 0)):
        value = getattr(options, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not minimum < float(value) < math.inf:
            constraint = "a finite number" + (" > 0" if minimum == 0 else "")
            message = f"`{name}` must be {constraint}, got {quote_value(value)}"
            raise NbspecError(message, code=ErrorCode.INVALID_OPTION)
    if options.positive is not None:
        positive_index = find_class_index(term.classes, options.positive)
    elif math.isclose(*term.constant.tolist(), abs_tol=_MIN_PRIOR_LOG_RATIO):
        raise NbspecError(
            f"{format_values(term.classes)} have similar priors, so neither is positive by default",
            code=ErrorCode.INVALID_OPTION,
            hint="name the class of the event with --positive (in Python, `positive`)",
        )
    else:
        positive_index = int(term.constant.argmin())
    factor = options.pdo / math.log(2)
    return PointsScale(positive_index, options.base_points - factor * math.log(options.base_odds), factor)


def find_class_index(classes: Sequence[Class], name: Class) -> int:
    """Return the index of the class that `name` denotes, also as text, such as "1" or "True"."""
    for to_key in (format_key, to_level):
        keys = list(map(to_key, classes))
        if to_key(name) in keys:
            return keys.index(to_key(name))
    hint = build_suggestion_hint(format_key(name), map(format_key, classes))
    raise NbspecError(
        f"unknown class {quote_value(name)}",
        code=ErrorCode.INVALID_OPTION,
        hint=hint or f"the classes are {format_values(classes)}",
    )

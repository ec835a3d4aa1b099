"""Transforms: the functions that a numeric input applies to valid numbers, represented as data.

To add one, define its dataclass here, add it to `Transform` and `TRANSFORM_FUNCTIONS`, and add a handler to
each export format that can express it. A format without a handler rejects the feature.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nbspec.common.types import Mask
from nbspec.engine.domains import BOOLEAN, FINITE, Domain
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.values import NumericArray


@dataclass(frozen=True)
class Log:
    """The natural logarithm. The input's domain must be positive."""

    output_domain: ClassVar[Domain] = FINITE


@dataclass(frozen=True)
class Binarize:
    """1 if the number is above `threshold`, otherwise 0."""

    threshold: float
    output_domain: ClassVar[Domain] = BOOLEAN


Transform = Log | Binarize


def _apply_log(transform: Log, x: float | NumericArray) -> float | NumericArray:
    return math.log(x) if type(x) is float else np.log(x, dtype=float)


def _apply_binarize(transform: Binarize, x: float | NumericArray) -> np.bool_ | Mask:
    return x > np.float64(transform.threshold)  # a Python float would be rounded to a float32 array's type


TRANSFORM_FUNCTIONS: HandlerTable[Callable[..., Any]] = HandlerTable(
    "Python", {Log: _apply_log, Binarize: _apply_binarize}
)
"""Each function takes the transform and either one number or an array."""

"""Type aliases for arrays and class labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_] | Any  # a reduction along an axis is typed as a scalar too
Class = str | int | bool


def format_key(value: object) -> str:
    """Return a class or other scalar as a mapping key, with booleans in lowercase."""
    return str(value).lower() if isinstance(value, bool) else str(value)

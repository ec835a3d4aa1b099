"""The fast path for the text of one record."""

import math
from collections.abc import Callable

import numpy as np

from nbspec.engine.forms import Linear
from nbspec.engine.tokens import TokenInput


def build_text_scorer(input: TokenInput, form: Linear) -> Callable[[str], list[float]]:
    """Return the function from a non-missing text to its score in each class.

    `form` makes no class impossible.
    """
    coefficient = np.ascontiguousarray(form.coefficient)
    constant = form.constant.sum(axis=0) if form.constant.any() else None

    def score_text(text: str) -> list[float]:
        indices = input.find_token_indices(text)
        x = np.empty(len(indices))
        x.fill(1 / math.sqrt(len(indices) or 1) if input.normalize_length else 1)
        scores = x.dot(coefficient.take(np.array(indices, np.intp), 0))
        return (scores if constant is None else scores + constant).tolist()

    return score_text

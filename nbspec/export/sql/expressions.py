"""Predictions and probabilities as standalone SQL expressions, for use in the caller's query.

An expression cannot name a subexpression, so it repeats each one at every use. To limit their size, these
parse only the canonical form of a value, and are NULL for any other cell, including a missing or unseen one.
"""

from collections.abc import Sequence

import numpy as np

from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.engine.model import Model
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.forms import render_score
from nbspec.export.sql.inputs import CategoricalRenderer, NumericRenderer, build_input_renderers
from nbspec.export.sql.limits import MIN_POSSIBLE_SCORE
from nbspec.export.sql.syntax import (
    join_lines,
    mask_newlines,
    render_case,
    render_greatest,
    render_sum,
    unmask_newlines,
)

_MAX_EXPONENT = 690  # EXP neither overflows nor underflows within ±690


class ExpressionRenderer:
    """Renders a model's results as single expressions.

    Args:
        model: A model of VerticaPy attributes, so without thresholds, markers, parsers or text.
        columns: An SQL expression for each of `model.columns`.
        dialect: The SQL dialect.
    """

    def __init__(self, model: Model, columns: Sequence[str], dialect: Dialect) -> None:
        self.dialect = dialect
        renderers = []
        for renderer in build_input_renderers(model, dialect):
            assert isinstance(renderer, NumericRenderer | CategoricalRenderer)
            renderers.append(renderer)
        operands = dict(zip(model.columns, map(_parenthesize_expression, columns), strict=True))
        parsed_cells = [renderer.render_strict_parse(operands[renderer.column]) for renderer in renderers]
        self._validity_tests = [is_valid for is_valid, _ in parsed_cells]
        self._has_impossible_score = bool(np.isneginf(model.term.constant).any()) or any(
            renderer.form_renderer.has_impossible_score for renderer in renderers if renderer.form_renderer
        )
        self._scores = []
        for class_index, constant in enumerate(model.term.constant):
            terms = [render_score(constant, dialect)]
            for renderer, (_, value) in zip(renderers, parsed_cells, strict=True):
                if term := renderer.render_strict_term(value, class_index):
                    terms.append(f"({term})")
            self._scores.append(f"({render_sum(terms)})")

    def render_prediction(self, labels: Sequence[str]) -> str:
        """Return the predicted class, given each class's SQL literal in `labels`.

        Each score is reduced by its class index × TIE_TOLERANCE, so that the first class wins a tie.
        """
        render_double = self.dialect.render_double
        scores = [
            f"{score} - {render_double(class_index * TIE_TOLERANCE)}" if class_index else score
            for class_index, score in enumerate(self._scores)
        ]
        max_score = render_greatest([*scores, render_double(MIN_POSSIBLE_SCORE)], self.dialect)
        branches = zip(scores, map(mask_newlines, labels), strict=True)
        return self._render_if_valid(render_case(branches, operand=max_score))

    def render_probability(self, class_index: int) -> str:
        """Return a class's probability, 1 / Σ exp(other score − its score), with clipped exponents."""
        dialect, score = self.dialect, self._scores[class_index]
        odds = []
        for other_score in self._scores[:class_index] + self._scores[class_index + 1 :]:
            exponent = f"{dialect.greatest_function}({other_score} - {score}, -{_MAX_EXPONENT})"
            odds.append(f"EXP({dialect.least_function}({exponent}, {_MAX_EXPONENT}))")
        probability = f"1 / ({render_sum([dialect.render_double(1), *odds])})"
        if self._has_impossible_score:
            min_score = dialect.render_double(MIN_POSSIBLE_SCORE)
            has_possible_class = f"{render_greatest(self._scores, dialect)} > {min_score}"
            probability = render_case([(f"{score} > {min_score}", probability), (has_possible_class, "0")])
        return self._render_if_valid(probability)

    def _render_if_valid(self, result: str) -> str:
        branches = [(f"NOT COALESCE({is_valid}, FALSE)", "NULL") for is_valid in self._validity_tests]
        return unmask_newlines(join_lines(render_case(branches, result)))


def _parenthesize_expression(expression: str) -> str:
    """Parenthesise anything but an identifier. After a line comment, the parenthesis closes on a new line."""
    if expression.isidentifier():
        return expression
    return mask_newlines(f"({expression}\n)" if "--" in expression else f"({expression})")

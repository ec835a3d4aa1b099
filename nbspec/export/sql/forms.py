"""The SQL handlers of the engine's forms. No operation in their output can overflow or underflow."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Generic, TypeVar

import numpy as np

from nbspec.engine.domains import BOOLEAN, Domain
from nbspec.engine.forms import FlooredPoisson, FlooredQuadratic, Form, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.export.shared.log_gamma import LANCZOS_COEFFICIENTS, LANCZOS_SHIFT, LOG_SQRT_TWO_PI
from nbspec.export.shared.support_checks import Rejection
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.limits import IMPOSSIBLE_SCORE, MAX_MAGNITUDE, MIN_MAGNITUDE, UNPARSED_NUMBER
from nbspec.export.sql.syntax import render_case, render_search_tree

_FormType = TypeVar("_FormType", bound=Form, covariant=True)

_FlooredFormType = TypeVar("_FlooredFormType", FlooredQuadratic, FlooredPoisson)

_MAX_CONSTANT = 1e290
_MAX_COEFFICIENT = 1e80
_OVERFLOW_ERROR = Rejection(
    "its weighted parameters would overflow float64", "lower its weight, or rescale the column"
)


@dataclass(frozen=True)
class FormRenderer(ABC, Generic[_FormType]):
    """Renders one column's terms of a weighted form.

    Attributes:
        form: The weighted form.
        column_index: The column's index among the feature's columns.
        domain: The domain of the values that the form receives.
        dialect: The SQL dialect.
    """

    form: _FormType
    column_index: int
    domain: Domain
    dialect: Dialect

    @abstractmethod
    def iter_errors(self) -> Iterator[Rejection]:
        """Yield each reason why SQL cannot express the form."""

    @abstractmethod
    def render_term(self, value: str, class_index: int) -> str:
        """Return the contribution of `value` to a class's score. It is NULL if `value` is NULL.

        The result is empty if the contribution is always 0.
        """

    def render_underflow_guard(self, value: str) -> str:
        """Return `value`, adjusted so that `render_term` cannot underflow."""
        return value

    @property
    def has_impossible_score(self) -> bool:
        """Whether some term can evaluate to IMPOSSIBLE_SCORE."""
        return self.form.has_zero_probability


class QuadraticRenderer(FormRenderer[Quadratic]):
    def iter_errors(self) -> Iterator[Rejection]:
        if not (np.isfinite(self.form.scale).all() and (np.abs(self.form.constant) < _MAX_CONSTANT).all()):
            yield _OVERFLOW_ERROR

    def render_term(self, value: str, class_index: int) -> str:
        render_double = self.dialect.render_double
        constant, scale = render_double(self.form.constant[class_index]), float(self.form.scale[class_index])
        deviation = f"({value} {_render_addend(-self.form.centre[class_index], self.dialect)})"
        if self._is_well_scaled:
            return f"{constant} {_render_addend(scale, self.dialect)} * {deviation} * {deviation}"
        # Standardise before squaring, and saturate where the square would underflow or overflow.
        scale_root = math.sqrt(-scale) or 1e-170
        standardized = f"({deviation} * {render_double(scale_root)})"
        min_deviation, max_deviation = MIN_MAGNITUDE / scale_root, min(1e148 / scale_root, UNPARSED_NUMBER)
        branches = [
            (f"ABS{deviation} < {render_double(min_deviation)}", constant),
            (f"ABS{deviation} > {render_double(max_deviation)}", render_double(IMPOSSIBLE_SCORE)),
        ]
        return render_case(branches, f"{constant} - {standardized} * {standardized}")

    def render_underflow_guard(self, value: str) -> str:
        if not self._is_well_scaled or self.form.centre.all():
            return value
        return render_case([(f"ABS({value}) < {self.dialect.render_double(MIN_MAGNITUDE)}", "0")], value)

    @property
    def has_impossible_score(self) -> bool:
        return not self._is_well_scaled

    @cached_property
    def _is_well_scaled(self) -> bool:
        """Whether the direct formula is safe for 0, and from MIN_MAGNITUDE to MAX_MAGNITUDE."""
        scales, centres = np.abs(self.form.scale), np.abs(self.form.centre[self.form.centre != 0])
        has_safe_scales = ((scales > 1e-60) & (scales < 1e15)).all()
        return bool(has_safe_scales and ((centres > 1e-80) & (centres < MAX_MAGNITUDE)).all())


class LinearRenderer(FormRenderer[Linear]):
    def iter_errors(self) -> Iterator[Rejection]:
        form = self.form
        has_safe_coefficients = (np.abs(form.coefficient) < _MAX_COEFFICIENT).all()
        if not (has_safe_coefficients and (np.abs(form.constant) < _MAX_CONSTANT).all()):
            yield _OVERFLOW_ERROR
        is_count_form = self.domain.lower >= 0 and not form.impossible_if_zero.any()
        if form.has_zero_probability and self.domain != BOOLEAN and not is_count_form:
            yield Rejection(
                "it has probabilities of 0, which are supported only for flags and counts", "set `alpha` > 0"
            )

    def render_term(self, value: str, class_index: int) -> str:
        form, render_double = self.form, self.dialect.render_double
        index = self.column_index, class_index
        constant, coefficient = float(form.constant[index]), float(form.coefficient[index])
        if_positive, if_zero = form.impossible_if_positive[index], form.impossible_if_zero[index]
        if self.domain == BOOLEAN and (if_positive or if_zero):
            true_score = IMPOSSIBLE_SCORE if if_positive else constant + coefficient
            false_score = IMPOSSIBLE_SCORE if if_zero else constant
            branches = [("1", render_double(true_score)), ("0", render_double(false_score))]
            return render_case(branches, operand=value)
        if if_positive:
            impossible = render_double(IMPOSSIBLE_SCORE)
            return render_case([(f"{value} > 0", impossible), (f"{value} = 0", render_double(constant))])
        coefficient = coefficient if abs(coefficient) > 1e-200 else 0  # the product would underflow
        if not constant:
            return f"{render_double(coefficient)} * {value}"
        return f"{render_double(constant)} {_render_addend(coefficient, self.dialect)} * {value}"

    def render_underflow_guard(self, value: str) -> str:
        return _render_count_guard(value, self.dialect)


class TableRenderer(FormRenderer[Table]):
    def iter_errors(self) -> Iterator[Rejection]:
        if not (np.isneginf(self.form.rows) | (np.abs(self.form.rows) < _MAX_CONSTANT)).all():
            yield _OVERFLOW_ERROR

    def render_term(self, value: str, class_index: int) -> str:
        """`value` is a 1-based row index. The term is NULL for an index outside the table."""
        if not self.form.rows[:, class_index].any():
            return ""
        scores = self.render_scores(class_index)
        if self.dialect.array_lookup_template:
            return render_template(self.dialect.array_lookup_template, value, items=", ".join(scores))
        branches = [(str(index), score) for index, score in enumerate(scores, 1)]
        return render_search_tree(branches, operand=value)

    def render_scores(self, class_index: int) -> list[str]:
        """Return a class's score for each row of the table."""
        return [render_score(score, self.dialect) for score in self.form.rows[:, class_index]]


class _FlooredRenderer(FormRenderer[_FlooredFormType]):
    def iter_errors(self) -> Iterator[Rejection]:
        if not ((self.form.weight < 1e6).all() and (np.abs(self.form.offset) < _MAX_CONSTANT).all()):
            yield _OVERFLOW_ERROR

    def render_term(self, value: str, class_index: int) -> str:
        form, dialect = self.form, self.dialect
        floor, weight = map(dialect.render_double, (form.floor[class_index], form.weight[class_index]))
        floored = f"{dialect.greatest_function}({self._render_log_density(value, class_index)}, {floor})"
        term = f"{weight} * {floored} {_render_addend(form.offset[class_index], dialect)}"
        return render_case([(f"{value} IS NOT NULL", term)])  # GREATEST can skip NULL

    @abstractmethod
    def _render_log_density(self, value: str, class_index: int) -> str: ...


class FlooredQuadraticRenderer(_FlooredRenderer[FlooredQuadratic]):
    def iter_errors(self) -> Iterator[Rejection]:
        return islice(chain(super().iter_errors(), self._density_renderer.iter_errors()), 1)

    def render_underflow_guard(self, value: str) -> str:
        return self._density_renderer.render_underflow_guard(value)

    def _render_log_density(self, value: str, class_index: int) -> str:
        return self._density_renderer.render_term(value, class_index)

    @cached_property
    def _density_renderer(self) -> QuadraticRenderer:
        density = Quadratic(self.form.constant, self.form.scale, self.form.centre)
        return QuadraticRenderer(density, self.column_index, self.domain, self.dialect)


class FlooredPoissonRenderer(_FlooredRenderer[FlooredPoisson]):
    def render_underflow_guard(self, value: str) -> str:
        return _render_count_guard(value, self.dialect)

    def _render_log_density(self, value: str, class_index: int) -> str:
        render_double, rate = self.dialect.render_double, float(self.form.rate[class_index])
        if not rate:
            return render_case([(f"{value} > 0", render_double(IMPOSSIBLE_SCORE))], "0")
        first, *others = map(render_double, LANCZOS_COEFFICIENTS)
        series = " + ".join([first, *(f"{c} / ({value} + {shift})" for shift, c in enumerate(others, 1))])
        base, constant = f"({value} + {render_double(LANCZOS_SHIFT)})", LANCZOS_SHIFT - rate - LOG_SQRT_TWO_PI
        return (
            f"{render_double(constant)} {_render_addend(1 + math.log(rate), self.dialect)} * {value}\n"
            f"- ({value} + {render_double(0.5)}) * LN{base} - LN({series})"
        )


FORM_HANDLERS: HandlerTable[Callable[..., FormRenderer[Form]]] = HandlerTable(
    "SQL",
    {
        Quadratic: QuadraticRenderer,
        Linear: LinearRenderer,
        Table: TableRenderer,
        FlooredQuadratic: FlooredQuadraticRenderer,
        FlooredPoisson: FlooredPoissonRenderer,
    },
)


def render_score(score: float, dialect: Dialect) -> str:
    """Return the literal of a log-likelihood, with IMPOSSIBLE_SCORE for −inf."""
    return dialect.render_double(max(score, IMPOSSIBLE_SCORE))


def _render_count_guard(value: str, dialect: Dialect) -> str:
    minimum = dialect.render_double(MIN_MAGNITUDE)  # not 0, because a positive count can exclude a class
    return render_case([(f"{value} > 0 AND {value} < {minimum}", minimum)], value)


def _render_addend(value: float, dialect: Dialect) -> str:
    return f"{'-' if value < 0 else '+'} {dialect.render_double(abs(value))}"

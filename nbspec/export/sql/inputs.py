"""The SQL handlers of the engine's inputs: one renderer for each value of each feature."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

from nbspec.common.types import format_key
from nbspec.data.number_format import NumberFormat
from nbspec.engine.domains import Domain
from nbspec.engine.forms import Form, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import BinnedInput, CategoricalInput, Input, NumericInput, PairInput
from nbspec.engine.model import Model
from nbspec.engine.parsers import DateDifference, DatePart
from nbspec.engine.tokens import TokenInput
from nbspec.errors import ErrorCode, Problem, SpecError
from nbspec.export.shared.level_codes import is_integer_text
from nbspec.export.shared.support_checks import Rejection, build_feature_problem, find_forbidden_characters
from nbspec.export.sql import cells, levels
from nbspec.export.sql.dates import bind_date_difference, bind_date_part
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.forms import TableRenderer
from nbspec.export.sql.input_renderer import FORBIDDEN_PATTERN, InputRenderer, InputValue
from nbspec.export.sql.limits import MAX_MAGNITUDE, UNPARSED_NUMBER
from nbspec.export.sql.number_format import bind_formatted_number
from nbspec.export.sql.steps import CellScope
from nbspec.export.sql.syntax import render_bin_index, render_case, render_in_list
from nbspec.export.sql.token_renderer import TokenRenderer
from nbspec.export.sql.transforms import DOMAIN_HANDLERS, TRANSFORM_HANDLERS

_NumericInputType = TypeVar("_NumericInputType", bound=NumericInput, covariant=True)


def _bind_plain_number(parser: None, input: NumericInput, column: str, scope: CellScope) -> str:
    render_number = cells.render_typed_number if scope.is_typed else cells.render_number
    return scope.bind_expression(render_number(scope.render_column(column), input, scope.dialect), column)


PARSER_HANDLERS: HandlerTable[Callable[..., str]] = HandlerTable(
    "SQL",
    {
        type(None): _bind_plain_number,
        NumberFormat: bind_formatted_number,
        DatePart: bind_date_part,
        DateDifference: bind_date_difference,
    },
)
"""`handler(parser, input, column, scope)` binds a number: NULL if missing, UNPARSED_NUMBER if invalid."""


class NumericRenderer(InputRenderer[_NumericInputType]):
    def render_value(self, scope: CellScope) -> InputValue:
        input = self.input
        cell = number = PARSER_HANDLERS.get_handler(input.parser, input.feature)(
            input.parser, input, self.column, scope
        )
        if markers := list(filter(math.isfinite, input.missing_numbers)):
            literals = ", ".join(map(self.dialect.render_double, markers))
            number = render_case([(f"{cell} NOT IN ({literals})", cell)])
        is_valid, value = self._render_domain_test(number), self._render_value(cell)
        if value != number or self.dialect.raises_on_overflow:
            value = render_case([(is_valid, value)], self._render_missing_value())
        missing_test = f" OR {number} IS NULL" if input.on_missing == "error" else ""
        return InputValue([value], [cell], [f"NOT {is_valid}{missing_test}"])

    def render_strict_parse(self, column: str) -> tuple[str, str]:
        """Return the test that the expression `column` is valid and in canonical form, and its value."""
        dialect = self.dialect
        raw_text = dialect.render_text_cast(column)
        if self.input.is_boolean:
            text = dialect.render_binary_collation(f"LOWER({raw_text})")
            true_literals = [dialect.quote_string(word) for word, value in cells.FLAG_VALUES.items() if value]
            flag = render_case([(render_in_list(text, true_literals), "1")], "0")
            return render_in_list(text, map(dialect.quote_string, cells.FLAG_VALUES)), self._render_value(
                flag
            )
        cast_branches = cells.build_numeric_cast_branches(column, dialect)
        parsed = render_case([*cast_branches, cells.build_number_parsing_branch(raw_text, dialect)])
        # A validated cell is safe to cast directly, unless the cast raises on underflow.
        number = parsed if dialect.raises_on_underflow else f"CAST({column} AS {dialect.double_type})"
        return self._render_domain_test(parsed), self._render_value(number)

    def render_strict_term(self, value: str, class_index: int) -> str | None:
        """Return what `render_term` does, for the value from `render_strict_parse`."""
        return self.render_term([value], class_index)

    def _render_missing_value(self) -> str | None:
        return None

    def _get_output_domain(self) -> Domain:
        return self.input.output_domain

    @property
    def _is_multiplied(self) -> bool:
        """Whether the form multiplies the parsed number itself, whose magnitude must then be limited."""
        return self.form is not None and not self.input.transforms and not self.input.is_boolean

    def _render_domain_test(self, number: str) -> str:
        handler = DOMAIN_HANDLERS.get_handler(self.input.domain, self.input.feature)
        limit = MAX_MAGNITUDE if self._is_multiplied else UNPARSED_NUMBER
        return handler(self.input.domain, number, limit, self.dialect)

    def _render_value(self, number: str) -> str:
        """Return the value that the form receives for a valid `number`."""
        for transform in self.input.transforms:
            handler = TRANSFORM_HANDLERS.get_handler(transform, self.input.feature)
            number = handler(transform, number, self.dialect)
        if self.dialect.raises_on_underflow and self._is_multiplied and self.form_renderer:
            return self.form_renderer.render_underflow_guard(number)
        return number


class BinnedRenderer(NumericRenderer[BinnedInput]):
    @property
    def _is_multiplied(self) -> bool:
        return False

    def _render_value(self, number: str) -> str:
        """Return the 1-based bin index of a valid `number`."""
        edges = list(map(self.dialect.render_double, self.input.edges))
        return render_bin_index(super()._render_value(number), edges)

    def _render_missing_value(self) -> str | None:
        return None if self.input.missing_index is None else str(self.input.missing_index + 1)


class CategoricalRenderer(InputRenderer[CategoricalInput]):
    def iter_errors(self) -> Iterator[Rejection]:
        yield from find_forbidden_characters(self.input.levels, FORBIDDEN_PATTERN)
        yield from super().iter_errors()

    def render_value(self, scope: CellScope) -> InputValue:
        """The code of a cell that gives no evidence is outside the table, so its terms are NULL."""
        input, column = self.input, scope.render_column(self.column)
        cell = scope.bind_expression(
            levels.render_level_code(column, input, self.dialect, scope.is_typed), self.column
        )
        invalid_codes = [levels.get_invalid_code(input)]
        invalid_codes += [levels.get_missing_code(input)] * (input.on_missing == "error")
        invalid_codes += [0] * (input.on_unseen == "error")
        is_invalid = render_in_list(cell, map(str, invalid_codes))
        return InputValue([cell], [cell], [is_invalid], f"{cell} = 0" if input.on_unseen == "skip" else None)

    def render_strict_parse(self, column: str) -> tuple[str, str]:
        """Return the test that the expression `column` is a level in canonical form, and its text."""
        text = self.dialect.render_binary_collation(self.dialect.render_text_cast(column))
        return render_in_list(text, self._codes_by_literal), text

    def render_strict_term(self, text: str, class_index: int) -> str | None:
        """Return what `render_term` does, for the text from `render_strict_parse`."""
        if self.form_renderer is None:
            return None
        assert isinstance(self.form_renderer, TableRenderer)
        scores = self.form_renderer.render_scores(class_index)
        branches = [(literal, scores[code - 1]) for literal, code in self._codes_by_literal.items()]
        return render_case(branches, operand=text)

    @cached_property
    def _codes_by_literal(self) -> dict[str, int]:
        """The code of each level, by the literal of each of its spellings and of its text casts."""
        codes = levels.build_spelling_codes(self.input)
        aliases = {f"{level}.0": code for level, code in codes.items() if is_integer_text(level)}
        for word, boolean_text in levels.get_boolean_texts(list(codes), self.dialect).items():
            aliases[boolean_text] = codes[word]
        return {self.dialect.quote_string(text): code for text, code in (aliases | codes).items()}


class PairRenderer(InputRenderer[PairInput]):
    def iter_errors(self) -> Iterator[Rejection]:
        for axis_renderer in self._axis_renderers:
            yield from axis_renderer.iter_errors()
        yield from super().iter_errors()

    def render_value(self, scope: CellScope) -> InputValue:
        first, second = axes = [renderer.render_value(scope) for renderer in self._axis_renderers]
        row, column = (
            scope.bind_expression(axis.values[0], renderer.column, axis.inputs)
            for axis, renderer in zip(axes, self._axis_renderers, strict=True)
        )
        row_count, column_count = self.input.shape
        has_cell = f"{row} <= {row_count} AND {column} <= {column_count}"
        value = render_case([(has_cell, f"({row} - 1) * {column_count} + {column}")])
        inputs = [*first.inputs, *second.inputs, row, column]
        return InputValue([value], inputs, first.invalid_conditions + second.invalid_conditions)

    @cached_property
    def _axis_renderers(self) -> list[InputRenderer[Input]]:
        return [_build_renderer(axis, None, 0, self.dialect) for axis in self.input.axes]


INPUT_HANDLERS: HandlerTable[Callable[..., InputRenderer[Input]]] = HandlerTable(
    "SQL",
    {
        NumericInput: NumericRenderer,
        BinnedInput: BinnedRenderer,
        CategoricalInput: CategoricalRenderer,
        PairInput: PairRenderer,
        TokenInput: TokenRenderer,
    },
)


def _build_renderer(
    input: Input, form: Form | None, column_index: int, dialect: Dialect
) -> InputRenderer[Input]:
    return INPUT_HANDLERS.get_handler(input, input.feature)(input, form, column_index, dialect)


def _center_table(form: Form | None) -> Form | None:
    """Subtract the first class's column from a table of two classes, which halves the lookups."""
    if type(form) is Table and form.rows.shape[1] == 2 and not form.has_zero_probability:
        return Table(form.rows - form.rows[:, :1])
    return form


def build_input_renderers(model: Model, dialect: Dialect) -> list[InputRenderer[Input]]:
    """Return a renderer for each value of each feature, in order.

    Raises:
        SpecError: SQL cannot express the model. Each unsupported feature is named.
    """
    renderers = [
        _build_renderer(component.input, _center_table(component.discriminative_form), column_index, dialect)
        for component in model.term.components
        for column_index in range(component.input.value_count)
    ]
    problems = [
        build_feature_problem("SQL", renderer.input.feature, *rejection)
        for renderer in renderers
        if renderer.column_index == 0
        for rejection in renderer.iter_errors()
    ]
    problems += [
        Problem(f"SQL cannot express a class: {reason}", code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint)
        for reason, hint in find_forbidden_characters(map(format_key, model.classes), FORBIDDEN_PATTERN)
    ]
    if problems:
        raise SpecError(problems)
    return renderers

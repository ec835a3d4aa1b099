"""The PMML expressions that validate each input and compute each feature's terms."""

import math
from collections.abc import Callable

from nbspec.engine.components import TermComponent
from nbspec.engine.domains import ExtendedReals, Interval, ValueSet
from nbspec.engine.forms import FlooredForm, FlooredPoisson, FlooredQuadratic, Form, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import BinnedInput, CategoricalInput, NumericInput, PairInput, TableInput
from nbspec.engine.transforms import Binarize, Log
from nbspec.export.pmml.syntax import (
    MAX_FLOAT,
    DerivedFields,
    Element,
    Expression,
    build_call,
    build_element,
    build_field_ref,
    build_map_values,
    build_reduction,
    format_number,
)
from nbspec.export.shared.level_codes import add_boolean_case_variants, build_level_codes, is_integer_text
from nbspec.export.shared.log_gamma import LANCZOS_COEFFICIENTS, LANCZOS_SHIFT, LOG_SQRT_TWO_PI

FORMAT_NAME = "PMML"
IMPOSSIBLE_SCORE = -MAX_FLOAT

_MAX_COUNT = 1e300

# These have no square brackets, at which pypmml truncates a constant's text.
_TRIM_PATTERN = r"(?s)\A(?:\s|\xA0)*+(.*?)(?:\s|\xA0)*+\z"
_ZERO_FRACTION_PATTERN = r"\A(?:-?(0)|(-?(?!0)\d+))\.0+\z"


class TermBuilder:
    """Collects the expressions of a model's components, and adds the fields that they need to `fields`.

    Attributes:
        class_terms: For each class, the addends of its score, starting with its entry of `constant`.
        invalid_conditions: Conditions, any of which makes the row invalid.
        unseen_indicators: For each categorical feature, 1 if its level is unseen, otherwise 0.
    """

    def __init__(self, fields: DerivedFields, constant: list[float]) -> None:
        self._fields = fields
        self.class_terms: list[list[Expression]] = [[value] for value in constant]
        self.invalid_conditions: list[Expression] = []
        self.unseen_indicators: list[Expression] = []

    def add_component(self, component: TermComponent) -> None:
        """Add one feature. Raise SpecError for a type that has no handler."""
        add_input = _INPUTS.get_handler(component.input, component.name)
        add_input(self, component.input, component.discriminative_form)

    def _add_numeric_input(self, input: NumericInput, form: Form | None) -> None:
        for column_index, column in enumerate(input.columns):
            x = self._read_number(input, column)
            if form is None:
                continue
            build_term = _NUMERIC_FORMS.get_handler(form, input.feature)
            x = self._apply_transforms(input, x)
            for class_index, terms in enumerate(self.class_terms):
                term = build_term(form, input, x, column_index, class_index)
                terms.append(build_call("if", build_call("isMissing", x), 0, term))

    def _add_table_input(self, input: TableInput, form: Form | None) -> None:
        code = self._add_cell_code(input)
        if form is not None:
            build_term = _LOOKUP_FORMS.get_handler(form, input.feature)
            for class_index, terms in enumerate(self.class_terms):
                terms.append(build_term(form, code, class_index))

    # Cell codes: fields with the index of the input's cell. Without evidence, it is `cell_count` or more.

    def _add_cell_code(self, input: TableInput) -> Element:
        return _CELL_CODES.get_handler(input, input.feature)(self, input)

    def _add_level_code(self, input: CategoricalInput) -> Element:
        level_codes = add_boolean_case_variants(build_level_codes(input))
        cell = build_field_ref(input.columns[0])
        text = build_call("replace", cell, _TRIM_PATTERN, "$1")
        if any(map(is_integer_text, level_codes)):
            text = build_call("replace", text, _ZERO_FRACTION_PATTERN, "$1$2")
        level = self._fields.add_field("level", _build_if_present(cell, text), "string")
        unseen_code = input.cell_count + 1 if input.other_index is None else input.other_index
        lookup = build_map_values(
            level,
            level_codes.items(),
            dataType="integer",
            mapMissingTo=level_codes[""],
            defaultValue=unseen_code,
        )
        code = self._fields.add_field("code", lookup, "integer")
        if input.other_index is None:
            is_unseen = build_call("greaterThan", code, input.cell_count)
            self.unseen_indicators.append(build_call("if", is_unseen, 1, 0))
            if input.on_unseen == "error":
                self.invalid_conditions.append(is_unseen)
        if input.on_missing == "error":
            bounds = (
                "greaterOrEqual",
                "lessOrEqual",
            )  # in pypmml, `equal` is false for an integer and a double
            self.invalid_conditions.append(
                build_call("and", *[build_call(f, code, input.cell_count) for f in bounds])
            )
        return code

    def _add_bin_code(self, input: BinnedInput) -> Element:
        x, missing_code = (
            self._apply_transforms(input, self._read_number(input, input.columns[0])),
            len(input.edges) + 1,
        )
        if not input.edges:
            return self._fields.add_field(
                "code", build_call("if", build_call("isMissing", x), 1, 0), "integer"
            )
        bins = []
        for bin_index in range(len(input.edges) + 1):
            margins = {"leftMargin": input.edges[bin_index - 1]} if bin_index else {}
            margins |= {"rightMargin": input.edges[bin_index]} if bin_index < len(input.edges) else {}
            interval = build_element("Interval", closure="closedOpen", **margins)
            bins.append(build_element("DiscretizeBin", interval, binValue=bin_index))
        attributes = {"dataType": "integer", "mapMissingTo": missing_code}
        attributes["defaultValue"] = len(input.edges)  # an open interval may exclude +inf
        return self._fields.add_field(
            "code", build_element("Discretize", *bins, **x.attributes, **attributes), "integer"
        )

    def _add_pair_code(self, input: PairInput) -> Element:
        first, second = map(self._add_cell_code, input.axes)
        has_cell = build_call("lessThan", second, input.shape[1])
        code = build_call("+", build_call("*", first, input.shape[1]), second)
        return self._fields.add_field("code", build_call("if", has_cell, code, input.cell_count), "integer")

    def _read_number(self, input: NumericInput, column: str) -> Element:
        """Return a field with the column's number, which is missing if the cell is missing or invalid."""
        cell = build_field_ref(column)
        is_missing = build_call("isMissing", cell)
        if input.missing_numbers:
            is_missing = build_call("if", is_missing, True, build_call("isIn", cell, *input.missing_numbers))
        is_in_domain = _DOMAINS.get_handler(input.domain, input.feature)(input.domain, cell)
        is_missing = self._fields.add_field("missing", is_missing, "boolean")
        is_usable = build_call("if", is_missing, False, is_in_domain)
        x = self._fields.add_field("x", build_call("if", is_usable, cell))
        is_invalid = build_call("isMissing", x)
        if input.on_missing != "error":
            is_invalid = build_call("and", is_invalid, build_call("not", is_missing))
        self.invalid_conditions.append(is_invalid)
        return x

    def _apply_transforms(self, input: NumericInput, x: Element) -> Element:
        for transform in input.transforms:
            stem, expression = _TRANSFORMS.get_handler(transform, input.feature)(transform, x)
            x = self._fields.add_field(stem, _build_if_present(x, expression))
        return x


def _build_if_present(value: Element, expression: Element) -> Element:
    """Return `expression` guarded by a test of `value`, because most functions fail on a missing argument."""
    return build_call("if", build_call("isNotMissing", value), expression)


def _build_interval_test(domain: Interval, x: Element) -> Expression:
    tests = [build_call("lessOrEqual", build_call("abs", x), MAX_FLOAT)]
    if domain.lower > -math.inf:
        tests.append(
            build_call("greaterOrEqual" if domain.includes_lower else "greaterThan", x, domain.lower)
        )
    return build_reduction("and", tests)


def _build_value_set_test(domain: ValueSet, x: Element) -> Expression:
    """In some evaluators, -0.0 is not equal to 0."""
    tests = [build_call("equal", x if value else build_call("abs", x), value) for value in domain.values]
    return build_reduction("or", tests)


def _build_quadratic_term(
    form: Quadratic | FlooredQuadratic, input: NumericInput, x: Element, column_index: int, class_index: int
) -> Element:
    square = build_call("pow", build_call("-", x, form.centre[class_index]), 2)
    return build_call("+", form.constant[class_index], build_call("*", form.scale[class_index], square))


def _build_linear_term(
    form: Linear, input: NumericInput, x: Element, column_index: int, class_index: int
) -> Element:
    index = column_index, class_index
    term = build_call("*", x, form.coefficient[index])
    if form.constant[index]:
        term = build_call("+", form.constant[index], term)
    if form.impossible_if_positive[index]:
        term = build_call("if", build_call("greaterThan", x, 0), IMPOSSIBLE_SCORE, term)
    if form.impossible_if_zero[index]:
        magnitude = x if input.output_domain.lower >= 0 else build_call("abs", x)
        term = build_call("if", build_call("lessOrEqual", magnitude, 0), IMPOSSIBLE_SCORE, term)
    return term


def _build_floored_quadratic_term(
    form: FlooredQuadratic, input: NumericInput, x: Element, column_index: int, class_index: int
) -> Element:
    return _build_floored_term(
        form, _build_quadratic_term(form, input, x, column_index, class_index), class_index
    )


def _build_floored_poisson_term(
    form: FlooredPoisson, input: NumericInput, x: Element, column_index: int, class_index: int
) -> Element:
    """log(x!) is the Lanczos approximation. The count is capped, so that no product overflows."""
    if not (rate := form.rate[class_index]):
        log_density = build_call("if", build_call("greaterThan", x, 0), IMPOSSIBLE_SCORE, 0)
        return _build_floored_term(form, log_density, class_index)
    x = build_call("min", x, _MAX_COUNT)
    fractions = [build_call("/", c, build_call("+", x, i)) for i, c in enumerate(LANCZOS_COEFFICIENTS) if i]
    shifted = build_call("+", x, LANCZOS_SHIFT)
    power = build_call("*", build_call("+", x, 0.5), build_call("ln", shifted))
    log_series = build_call("ln", build_call("sum", *fractions, LANCZOS_COEFFICIENTS[0]))
    log_factorial = build_call("sum", build_call("-", power, shifted), log_series, LOG_SQRT_TWO_PI)
    kernel = build_call("-", build_call("*", x, math.log(rate)), rate)
    return _build_floored_term(form, build_call("-", kernel, log_factorial), class_index)


def _build_floored_term(form: FlooredForm, log_density: Element, class_index: int) -> Element:
    floored = build_call("max", log_density, form.floor[class_index])
    return build_call("+", build_call("*", form.weight[class_index], floored), form.offset[class_index])


def _build_table_term(form: Table, code: Element, class_index: int) -> Element:
    pairs = enumerate(map(format_number, form.rows[:, class_index].tolist()))
    return build_map_values(code, pairs, dataType="double", mapMissingTo=0, defaultValue=0)


_INPUTS: HandlerTable[Callable[..., None]] = HandlerTable(
    FORMAT_NAME,
    {
        NumericInput: TermBuilder._add_numeric_input,
        BinnedInput: TermBuilder._add_table_input,
        CategoricalInput: TermBuilder._add_table_input,
        PairInput: TermBuilder._add_table_input,
    },
)
_CELL_CODES: HandlerTable[Callable[..., Element]] = HandlerTable(
    FORMAT_NAME,
    {
        BinnedInput: TermBuilder._add_bin_code,
        CategoricalInput: TermBuilder._add_level_code,
        PairInput: TermBuilder._add_pair_code,
    },
)
# A domain's handler returns the condition that a number is inside it.
_DOMAINS: HandlerTable[Callable[..., Expression]] = HandlerTable(
    FORMAT_NAME,
    {Interval: _build_interval_test, ValueSet: _build_value_set_test, ExtendedReals: lambda domain, x: True},
)
# A transform's handler returns the stem of its derived field's name, and the expression.
_TRANSFORMS: HandlerTable[Callable[..., tuple[str, Element]]] = HandlerTable(
    FORMAT_NAME,
    {
        Log: lambda transform, x: ("log", build_call("ln", x)),
        Binarize: lambda transform, x: ("flag", build_call("threshold", x, transform.threshold)),
    },
)
# A form's handler returns one class's term.
_NUMERIC_FORMS: HandlerTable[Callable[..., Element]] = HandlerTable(
    FORMAT_NAME,
    {
        Quadratic: _build_quadratic_term,
        Linear: _build_linear_term,
        FlooredQuadratic: _build_floored_quadratic_term,
        FlooredPoisson: _build_floored_poisson_term,
    },
)
_LOOKUP_FORMS: HandlerTable[Callable[..., Element]] = HandlerTable(FORMAT_NAME, {Table: _build_table_term})

"""The header's arrays and statements. The .h files in this package are its templates."""

import math
from collections.abc import Callable, Iterable
from hashlib import sha256
from importlib.resources import files
from string import Template

from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.engine.domains import ExtendedReals, Interval, ValueSet
from nbspec.engine.forms import FlooredPoisson, FlooredQuadratic, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import BinnedInput, CategoricalInput, Input, NumericInput, PairInput, TableInput
from nbspec.engine.transforms import Binarize, Log
from nbspec.export.c.syntax import (
    assign_member_names,
    escape_comment,
    render_array,
    render_block,
    render_number,
    render_packed_array,
    render_string,
    render_vector,
)
from nbspec.export.shared.level_codes import build_level_codes
from nbspec.export.shared.typed_model import ComponentGroup, TypedModel

FORMAT_NAME = "C"

_FNV_OFFSET_BASIS = 2166136261
_FNV_PRIME = 16777619

# By field of Linear: the condition on x that makes a class impossible.
_IMPOSSIBILITY_CONDITIONS = {"impossible_if_positive": "x > 0", "impossible_if_zero": "x == 0"}

_DIFFERENCE_STATEMENT = "double difference = x - centre[i][k];"
_QUADRATIC_EXPRESSION = "constant[i][k] + scale[i][k] * (difference * difference)"
_FLOORED_STATEMENT = "scores[k] += weight[i][k] * fmax(log_density, log_floor[i][k]) + offset[i][k];"

FormCode = tuple[list[str], list[str]]
"""The lines that declare a form's parameters, and the statements that add it to `scores`."""


class CHeaderWriter:
    """Renders `typed_model` as a header in which every name starts with `prefix`."""

    def __init__(self, typed_model: TypedModel, prefix: str) -> None:
        self._typed_model = typed_model
        self._prefix = prefix
        self._member_names = assign_member_names(typed_model.columns)
        self._class_count_macro = f"{prefix.upper()}_CLASSES"
        self._class_loop = f"for (int k = 0; k < {self._class_count_macro}; k++)"

    def render_header(self) -> str:
        """Return the header's text. Raise SpecError for a type that has no handler."""
        typed_model, level_columns = self._typed_model, self._typed_model.level_columns
        blocks = [_INPUTS.get_handler(group.input, group.name)(self, group) for group in typed_model.groups]
        first_column = typed_model.columns[0]
        example_value = render_string("a level") if first_column in level_columns else 1
        substitutions = {
            "example_assignment": f"{self._member_names[first_column]} = {example_value}",
            "class_count": str(len(typed_model.class_names)),
            "member_declarations": _indent_lines(
                f"{'const char *' if column in level_columns else 'double '}{name};"
                + self._render_member_comment(column)
                for column, name in self._member_names.items()
            ),
            "missing_assignments": _indent_lines(
                f"row.{name} = {'NULL' if column in level_columns else 'NAN'};"
                for column, name in self._member_names.items()
            ),
            "class_names": _indent_lines(
                render_array("char *const names[]", map(render_string, typed_model.class_names))
            ),
            "level_functions": self._render_template("levels") if level_columns else "",
            "term_blocks": _indent_lines(line for lines in blocks for line in render_block("", lines)),
            "initial_scores": render_vector(typed_model.model.term.constant),
            "threshold_statements": ""
            if typed_model.thresholds is None
            else self._render_template("thresholds", thresholds=render_vector(typed_model.thresholds)),
        }
        # The guard depends on the content, so a second model of the same name is an error, not skipped.
        digest = sha256("".join(substitutions.values()).encode()).hexdigest()[:8]
        include_guard = f"{self._prefix}_{digest}_h".upper()
        return self._render_template("header", include_guard=include_guard, **substitutions)

    def _render_member_comment(self, column: str) -> str:
        if description := self._typed_model.descriptions.get(column):
            return f" /* {escape_comment(description)} */"
        return "" if self._member_names[column] == column else f" /* {render_string(column)} */"

    def _render_template(self, name: str, **substitutions: str) -> str:
        template = Template((files(__package__) / f"{name}.h").read_text("utf-8"))
        return template.substitute(
            substitutions,
            model=self._prefix,
            MODEL=self._prefix.upper(),
            tie_tolerance=render_number(TIE_TOLERANCE),
        )

    # Inputs: each handler returns the lines of one block that validates its columns and adds their terms.

    def _render_numeric_input(self, group: ComponentGroup[NumericInput]) -> list[str]:
        """Return one loop over the group's columns."""
        input = group.input
        offsets = [f"offsetof({self._prefix}_row, {self._member_names[column]})" for column in group.columns]
        declarations, statements = self._render_form(_NUMERIC_FORMS, group)
        loop_body = [
            "double x;",
            "memcpy(&x, (const char *)row + offsets[i], sizeof x);",
            f"if ({_render_is_missing(input)}) {'return -1' if input.on_missing == 'error' else 'continue'};",
            f"if ({_render_is_invalid(input) or 0}) return -1;",
            *(_render_transforms(input) + statements if statements else []),
        ]
        return [
            *render_array("size_t offsets[]", offsets),
            *declarations,
            *render_block(f"for (size_t i = 0; i < {len(offsets)}; i++)", loop_body),
        ]

    def _render_table_input(self, group: ComponentGroup[TableInput]) -> list[str]:
        declarations, statements = self._render_form(_LOOKUP_FORMS, group)
        lookup = render_block("if (code >= 0)", statements) if statements else ["(void)code;"]
        return [*declarations, *self._render_cell_code(group.input), *lookup]

    # Cell codes: each handler declares `code`, the index of the input's cell, or -1 for no evidence.

    def _render_cell_code(self, input: TableInput) -> list[str]:
        return _CELL_CODES.get_handler(input, input.feature)(self, input)

    def _render_level_code(self, input: CategoricalInput) -> list[str]:
        level_codes, member = build_level_codes(input), self._member_names[input.columns[0]]
        slots = _build_hash_table(list(level_codes))
        entries = (
            f"{{{render_string(level)}, {len(level.encode())}, {code}}}"
            for level, code in level_codes.items()
        )
        on_unseen = {"error": "return -1", "skip": "unseen++", "other": f"code = {input.other_index}"}
        on_missing = "return -1" if input.on_missing == "error" else "code = -1"
        return [
            *render_array(f"{self._prefix}_level_ levels[]", entries),
            *render_packed_array("int32_t slots[]", slots),
            f"int32_t code = {self._prefix}_code_(row->{member}, levels, slots, {len(slots) - 1});",
            f"if (code < 0) {on_unseen[input.on_unseen]};",
            *([f"if (code == {input.cell_count}) {on_missing};"] if input.missing_index is None else []),
        ]

    def _render_bin_code(self, input: BinnedInput) -> list[str]:
        """Return a branchless binary search of the edges."""
        is_missing, is_invalid = _render_is_missing(input), _render_is_invalid(input)
        search = [
            *_render_transforms(input),
            *render_array("double edges[]", map(render_number, input.edges)),
            f"for (int32_t left = {len(input.edges) + 1}; left > 1; left -= left / 2)",
            "    code += (edges[code + left / 2 - 1] <= x) * (left / 2);",
        ]
        present = [
            *([f"if ({is_invalid}) return -1;"] if is_invalid else []),
            "code = 0;",
            *(search if input.edges else []),
        ]
        return [
            f"double x = row->{self._member_names[input.columns[0]]};",
            f"int32_t code = {input.missing_index or -1};",
            *([f"if ({is_missing}) return -1;"] if input.on_missing == "error" else []),
            *render_block(f"if (!({is_missing}))", present),
        ]

    def _render_pair_code(self, input: PairInput) -> list[str]:
        first, second = (
            render_block("", [*self._render_cell_code(axis), f"{name} = code;"])
            for axis, name in zip(input.axes, ("first", "second"), strict=True)
        )
        code = f"int32_t code = first < 0 || second < 0 ? -1 : first * {input.shape[1]} + second;"
        return ["int32_t first, second;", *first, *second, code]

    # Forms: a numeric form reads `x` of column `i`, and a lookup form reads `code`.

    def _render_form(
        self, handlers: HandlerTable[Callable[..., FormCode]], group: ComponentGroup[Input]
    ) -> FormCode:
        return ([], []) if group.form is None else handlers.get_handler(group.form, group.name)(self, group)

    def _render_quadratic_form(self, group: ComponentGroup[NumericInput]) -> FormCode:
        loop_body = [
            _DIFFERENCE_STATEMENT,
            f"scores[k] += {_QUADRATIC_EXPRESSION};",
        ]
        declarations = self._render_parameters(group, ["constant", "scale", "centre"])
        return declarations, render_block(self._class_loop, loop_body)

    def _render_linear_form(self, group: ComponentGroup[NumericInput]) -> FormCode:
        has_constant = group.stack_parameter("constant").any()
        field_names = ["coefficient", "constant"] if has_constant else ["coefficient"]
        declarations = self._render_parameters(group, field_names)
        constant = "constant[i][k] + " if has_constant else ""
        statements = [f"{self._class_loop} scores[k] += {constant}x * coefficient[i][k];"]
        for array_name, condition in _IMPOSSIBILITY_CONDITIONS.items():
            if (mask := group.stack_parameter(array_name)).any():
                rows = ("{" + ", ".join(map(str, row)) + "}" for row in mask.astype(int).tolist())
                declarations += render_array(f"char {array_name}[][{self._class_count_macro}]", rows)
                statements.append(
                    f"{self._class_loop} if ({condition} && {array_name}[i][k]) scores[k] = -HUGE_VAL;"
                )
        return declarations, statements

    def _render_floored_quadratic_form(self, group: ComponentGroup[NumericInput]) -> FormCode:
        loop_body = [
            _DIFFERENCE_STATEMENT,
            f"double log_density = {_QUADRATIC_EXPRESSION};",
            _FLOORED_STATEMENT,
        ]
        field_names = ["constant", "scale", "centre", "floor", "weight", "offset"]
        return self._render_parameters(group, field_names), render_block(self._class_loop, loop_body)

    def _render_floored_poisson_form(self, group: ComponentGroup[NumericInput]) -> FormCode:
        log_density = "double log_density = (x > 0 ? x * log(rate[i][k]) : 0) - rate[i][k] - log_factorial;"
        loop = render_block(self._class_loop, [log_density, _FLOORED_STATEMENT])
        declarations = self._render_parameters(group, ["rate", "floor", "weight", "offset"])
        return declarations, ["double log_factorial = lgamma(x + 1);", *loop]

    def _render_table_form(self, group: ComponentGroup[Input]) -> FormCode:
        return self._render_parameters(group, ["rows"]), [f"{self._class_loop} scores[k] += rows[code][k];"]

    def _render_parameters(self, group: ComponentGroup[Input], field_names: list[str]) -> list[str]:
        """Return a double array for each of the form's `field_names`."""
        lines = []
        for name in field_names:
            rows = map(render_vector, group.stack_parameter(name).tolist())
            array_name = "log_floor" if name == "floor" else name  # math.h declares floor
            lines += render_array(f"double {array_name}[][{self._class_count_macro}]", rows)
        return lines


def _render_is_missing(input: NumericInput) -> str:
    return " || ".join(["isnan(x)", *[f"x == {render_number(marker)}" for marker in input.missing_numbers]])


def _render_is_invalid(input: NumericInput) -> str:
    return _DOMAINS.get_handler(input.domain, input.feature)(input.domain)


def _render_transforms(input: NumericInput) -> list[str]:
    return [
        f"x = {_TRANSFORMS.get_handler(transform, input.feature)(transform)};"
        for transform in input.transforms
    ]


def _render_outside_interval(domain: Interval) -> str:
    is_too_low = f"x {'<' if domain.includes_lower else '<='} {domain.lower:.17g} || "
    return f"{is_too_low if domain.lower > -math.inf else ''}fabs(x) > DBL_MAX"


def _render_outside_value_set(domain: ValueSet) -> str:
    tests = [f"x != {value:.17g}" for value in domain.values]
    return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)


def _build_hash_table(levels: list[str]) -> list[int]:
    """Return the slots that levels.h searches: FNV-1a with linear probing, at most half full."""
    slots = [-1] * (2 << len(levels).bit_length())
    for level_index, level in enumerate(levels):
        hash_value = _FNV_OFFSET_BASIS
        for byte in level.encode():
            hash_value = (hash_value ^ byte) * _FNV_PRIME & 0xFFFF_FFFF
        hash_value ^= hash_value >> 16
        while slots[hash_value % len(slots)] >= 0:
            hash_value += 1
        slots[hash_value % len(slots)] = level_index
    return slots


def _indent_lines(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


_INPUTS: HandlerTable[Callable[..., list[str]]] = HandlerTable(
    FORMAT_NAME,
    {
        NumericInput: CHeaderWriter._render_numeric_input,
        BinnedInput: CHeaderWriter._render_table_input,
        CategoricalInput: CHeaderWriter._render_table_input,
        PairInput: CHeaderWriter._render_table_input,
    },
)
_CELL_CODES: HandlerTable[Callable[..., list[str]]] = HandlerTable(
    FORMAT_NAME,
    {
        BinnedInput: CHeaderWriter._render_bin_code,
        CategoricalInput: CHeaderWriter._render_level_code,
        PairInput: CHeaderWriter._render_pair_code,
    },
)
# A domain's handler returns the condition that `x`, which is not missing, is outside it, or "" for none.
_DOMAINS: HandlerTable[Callable[..., str]] = HandlerTable(
    FORMAT_NAME,
    {
        Interval: _render_outside_interval,
        ValueSet: _render_outside_value_set,
        ExtendedReals: lambda domain: "",
    },
)
# A transform's handler returns an expression of `x`.
_TRANSFORMS: HandlerTable[Callable[..., str]] = HandlerTable(
    FORMAT_NAME,
    {
        Log: lambda transform: "log(x)",
        Binarize: lambda transform: f"x > {render_number(transform.threshold)}",
    },
)
_NUMERIC_FORMS: HandlerTable[Callable[..., FormCode]] = HandlerTable(
    FORMAT_NAME,
    {
        Quadratic: CHeaderWriter._render_quadratic_form,
        Linear: CHeaderWriter._render_linear_form,
        FlooredQuadratic: CHeaderWriter._render_floored_quadratic_form,
        FlooredPoisson: CHeaderWriter._render_floored_poisson_form,
    },
)
_LOOKUP_FORMS: HandlerTable[Callable[..., FormCode]] = HandlerTable(
    FORMAT_NAME, {Table: CHeaderWriter._render_table_form}
)

"""The nodes that score rows.

Numbers have shape (columns, rows) and scores (classes, rows), so that each operator's inner loop is long.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbspec.engine.domains import BOOLEAN, EXTENDED_REALS, FINITE, POSITIVE, ExtendedReals, Interval, ValueSet
from nbspec.engine.forms import FlooredPoisson, FlooredQuadratic, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import BinnedInput, CategoricalInput, NumericInput, PairInput, TableInput
from nbspec.engine.transforms import Binarize, Log
from nbspec.export.onnx.graph import DOUBLE, INT64, GraphBuilder
from nbspec.export.onnx.outputs import add_outputs
from nbspec.export.onnx.spellings import list_level_spellings
from nbspec.export.shared.log_gamma import LANCZOS_COEFFICIENTS, LANCZOS_SHIFT, LOG_SQRT_TWO_PI
from nbspec.export.shared.typed_model import ComponentGroup, TypedModel

FORMAT_NAME = "ONNX"

# The classes of a quadratic form are split into blocks of about this many squares per row, to bound memory.
_MAX_SQUARES_PER_ROW = 64

# For these (domain, transforms), a quadratic form of an invalid number is NaN or −inf in every class.
_SELF_VALIDATING_INPUTS = ((FINITE, ()), (POSITIVE, (Log(),)))


class ScorerBuilder:
    """Adds the nodes that compute a model's outputs to `graph`. A `str` argument is a tensor's name."""

    def __init__(self, graph: GraphBuilder, typed_model: TypedModel) -> None:
        self._graph = graph
        self._typed_model = typed_model
        self._row_count = graph.add_node("Shape", typed_model.columns[0])
        self._terms: list[str] = []  # (classes, rows)
        self._table_terms: list[str] = []  # (rows, classes)
        self._invalid_masks: list[str] = []  # (rows,)
        self._unseen_indicators: list[str] = []  # (rows,), 0 or 1

    def add_model(self) -> None:
        """Add every node. Raise SpecError for a type that has no handler."""
        add_node, add_reduction = self._graph.add_node, self._graph.add_reduction
        for group in self._typed_model.groups:
            _INPUTS.get_handler(group.input, group.name)(self, group)
        if self._table_terms:
            self._terms.append(add_node("Transpose", add_reduction("Add", *self._table_terms)))
        terms = self._terms or [add_node("Expand", 0.0, self._row_count)]
        unseen_indicators = self._unseen_indicators or [add_node("Expand", 0, self._row_count)]
        add_node("Identity", add_reduction("Add", *unseen_indicators), output="n_unseen")
        constant = self._typed_model.model.term.constant[:, None]
        scores = add_node("Add", add_reduction("Add", *terms), constant)
        add_outputs(self._graph, self._typed_model, scores, self._invalid_masks)

    # Inputs

    def _add_numeric_input(self, group: ComponentGroup[NumericInput]) -> None:
        """Masking costs more than the arithmetic, so a batch with no missing value takes a fast path."""
        graph, input = self._graph, group.input
        x = self._stack_columns(group.columns)

        def add_masked_term() -> str:
            return self._add_numeric_term(group, *self._fill_missing(input, x))

        if group.form is None:
            self._invalid_masks += self._build_invalid_masks(input, *self._fill_missing(input, x))
        elif input.missing_numbers:
            self._terms.append(add_masked_term())
        else:
            has_missing = graph.add_node("IsNaN", graph.add_node("ReduceSum", x, keepdims=0))
            term = graph.add_if_node(has_missing, add_masked_term, lambda: self._add_numeric_term(group, x))
            self._terms.append(term)

    def _add_numeric_term(self, group: ComponentGroup[NumericInput], x: str, is_missing: str = "") -> str:
        """Return the group's term, which is NaN or −inf for every class in an invalid row."""
        add_node, input = self._graph.add_node, group.input
        add_form = _NUMERIC_FORMS.get_handler(group.form, group.name)
        is_self_validating = (
            type(group.form) is Quadratic and (input.domain, input.transforms) in _SELF_VALIDATING_INPUTS
        )
        invalid_masks = self._build_invalid_masks(input, x, is_missing, check_domain=not is_self_validating)
        presence = is_missing and add_node("Cast", add_node("Not", is_missing), to=DOUBLE)
        term = add_form(self, group, self._apply_transforms(input, x), presence)
        if not invalid_masks:
            return term
        is_invalid = self._graph.add_reduction("Or", *invalid_masks)
        return add_node("Add", term, add_node("Where", is_invalid, np.nan, 0.0))

    def _add_table_input(self, group: ComponentGroup[TableInput]) -> None:
        index = self._add_cell_index(group.input)
        if group.form is not None:
            add_form = _LOOKUP_FORMS.get_handler(group.form, group.name)
            self._table_terms.append(add_form(self, group.form, index))

    # Cell indices, of shape (rows,). `cell_count` and `cell_count + 1` mean no evidence.

    def _add_cell_index(self, input: TableInput) -> str:
        return _CELL_INDICES.get_handler(input, input.feature)(self, input)

    def _add_level_index(self, input: CategoricalInput) -> str:
        add_node, codes, unseen_code = (
            self._graph.add_node,
            list_level_spellings(input),
            input.cell_count + 1,
        )
        index = add_node(
            "LabelEncoder",
            input.columns[0],
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=unseen_code if input.other_index is None else input.other_index,
        )
        if input.other_index is None:
            is_unseen = add_node("Equal", index, unseen_code)
            self._unseen_indicators.append(add_node("Cast", is_unseen, to=INT64))
            if input.on_unseen == "error":
                self._invalid_masks.append(is_unseen)
        if input.on_missing == "error":
            self._invalid_masks.append(add_node("Equal", index, input.cell_count))
        return index

    def _add_bin_index(self, input: BinnedInput) -> str:
        """Add a binary search of the edges, which appends one bit to the bin index per step.

        In onnxruntime, GatherElements and arithmetic are 5 times as fast as Gather and Where.
        """
        add_node, bit_count = self._graph.add_node, len(input.edges).bit_length()
        x = self._stack_columns(list(input.columns))
        if input.domain == EXTENDED_REALS and not input.transforms:
            is_missing = self._find_missing(input, x)
        else:
            x, is_missing = self._fill_missing(input, x)
        self._invalid_masks += self._build_invalid_masks(input, x, is_missing)
        x = self._apply_transforms(input, x)
        lower_edges = np.full((1, 1 << bit_count), np.nan)  # x >= NaN is false
        lower_edges[0, 1 : len(input.edges) + 1] = input.edges
        index = ""
        for bit in reversed(range(bit_count)):
            pivots = lower_edges[:, 1 << bit :: 2 << bit]
            pivot = add_node("GatherElements", pivots, index, axis=1) if index else pivots
            is_reached = add_node("Cast", add_node("GreaterOrEqual", x, pivot), to=INT64)
            index = self._graph.add_reduction("Add", index, index, is_reached) if index else is_reached
        missing_index = add_node("Mul", add_node("Cast", is_missing, to=INT64), len(input.edges) + 1)
        return add_node("Squeeze", add_node("Max", index or 0, missing_index), [0])

    def _add_pair_index(self, input: PairInput) -> str:
        """Each axis maps to its addend of the flat index, or to `cell_count` if it gives no evidence."""
        addends = []
        for axis, stride in zip(input.axes, (input.shape[1], 1), strict=True):
            table = np.append(np.arange(axis.cell_count, dtype=np.int64) * stride, input.cell_count)
            addends.append(self._graph.add_node("GatherElements", table, self._add_cell_index(axis)))
        return self._graph.add_node("Min", self._graph.add_node("Add", *addends), input.cell_count)

    def _stack_columns(self, columns: list[str]) -> str:
        add_node = self._graph.add_node
        rows = [add_node("Unsqueeze", column, [0]) for column in columns]
        return add_node("Concat", *rows, axis=0) if len(rows) > 1 else rows[0]

    def _find_missing(self, input: NumericInput, x: str) -> str:
        add_node = self._graph.add_node
        masks = [add_node("IsNaN", x), *[add_node("Equal", x, marker) for marker in input.missing_numbers]]
        return self._graph.add_reduction("Or", *masks)

    def _fill_missing(self, input: NumericInput, x: str) -> tuple[str, str]:
        """Return `x` with the input's fill value for each missing value, and the mask of missing values."""
        is_missing = self._find_missing(input, x)
        return self._graph.add_node("Where", is_missing, float(input.fill_value), x), is_missing

    def _apply_transforms(self, input: NumericInput, x: str) -> str:
        for transform in input.transforms:
            x = _TRANSFORMS.get_handler(transform, input.feature)(self._graph, transform, x)
        return x

    def _build_invalid_masks(
        self, input: NumericInput, x: str, is_missing: str, check_domain: bool = True
    ) -> list[str]:
        """Return masks of shape (rows,), any of which marks a row as invalid."""
        masks = (
            [self._graph.add_any_reduction(is_missing)] if is_missing and input.on_missing == "error" else []
        )
        if check_domain:
            masks += _DOMAINS.get_handler(input.domain, input.feature)(self._graph, input.domain, x)
        return masks

    # Forms. `presence` is 1 where a value is present and 0 where it is missing; "" means none is missing.

    def _add_quadratic_form(self, group: ComponentGroup[NumericInput], x: str, presence: str) -> str:
        add_node = self._graph.add_node
        scale, centre = group.stack_parameter("scale").T, group.stack_parameter("centre").T
        block_count = min(len(scale), -(-scale.size // _MAX_SQUARES_PER_ROW))
        blocks = []
        for class_indices in np.array_split(np.arange(len(scale)), block_count):
            difference = self._zero_missing(add_node("Sub", x, centre[class_indices, :, None]), presence)
            blocks.append(
                add_node("MatMul", scale[class_indices, None], add_node("Mul", difference, difference))
            )
        term = add_node("Squeeze", add_node("Concat", *blocks, axis=0) if len(blocks) > 1 else blocks[0], [1])
        return self._add_constant_term(group, term, presence)

    def _add_linear_form(self, group: ComponentGroup[NumericInput], x: str, presence: str) -> str:
        """Impossible classes are masked after the product, in which 0 × −inf would be NaN."""
        add_node, input = self._graph.add_node, group.input
        if input.transforms or input.fill_value != 0:
            x = self._zero_missing(x, presence)

        def add_positive_weights() -> str:
            return x if input.output_domain.lower >= 0 else add_node("Max", x, 0.0)

        def add_zero_weights() -> str:
            if input.output_domain == BOOLEAN:
                return add_node("Sub", presence or 1.0, x)
            return self._zero_missing(add_node("Cast", add_node("Equal", x, 0.0), to=DOUBLE), presence)

        term = add_node("MatMul", group.stack_parameter("coefficient").T, x)
        for field_name, add_weights in (
            ("impossible_if_positive", add_positive_weights),
            ("impossible_if_zero", add_zero_weights),
        ):
            if (mask := group.stack_parameter(field_name)).any():
                violations = add_node("MatMul", mask.T.astype(float), add_weights())
                term = add_node("Where", add_node("Greater", violations, 0.0), -np.inf, term)
        return self._add_constant_term(group, term, presence)

    def _add_constant_term(self, group: ComponentGroup[NumericInput], term: str, presence: str) -> str:
        """Return `term` plus the form's `constant` for each value that is present."""
        add_node, constant = self._graph.add_node, group.stack_parameter("constant").T
        if not constant.any():
            return term
        addend = add_node("MatMul", constant, presence) if presence else constant.sum(axis=1, keepdims=True)
        return add_node("Add", term, addend)

    def _add_floored_quadratic_form(self, group: ComponentGroup[NumericInput], x: str, presence: str) -> str:
        add_node = self._graph.add_node
        constant, scale, centre = _stack_by_class(group, "constant", "scale", "centre")
        difference = add_node("Sub", x, centre)
        log_density = add_node(
            "Add", add_node("Mul", add_node("Mul", difference, difference), scale), constant
        )
        return self._add_floored_term(group, log_density, presence)

    def _add_floored_poisson_form(self, group: ComponentGroup[NumericInput], x: str, presence: str) -> str:
        add_node, (rate,) = self._graph.add_node, _stack_by_class(group, "rate")
        with np.errstate(divide="ignore"):
            product = add_node("Where", add_node("Greater", x, 0.0), add_node("Mul", x, np.log(rate)), 0.0)
        log_density = self._graph.add_reduction("Sub", product, rate, _add_log_factorial(self._graph, x))
        return self._add_floored_term(group, log_density, presence)

    def _add_floored_term(self, group: ComponentGroup[NumericInput], log_density: str, presence: str) -> str:
        """`log_density` has shape (classes, columns, rows). Where it overflows to NaN, the floor applies."""
        add_node = self._graph.add_node
        floor, weight, offset = _stack_by_class(group, "floor", "weight", "offset")
        floored = add_node("Where", add_node("Greater", log_density, floor), log_density, floor)
        terms = self._zero_missing(add_node("Add", add_node("Mul", floored, weight), offset), presence)
        return add_node("ReduceSum", terms, [1], keepdims=0)

    def _add_table_form(self, form: Table, index: str) -> str:
        """The table gets two more rows of zeros, for a missing value and for an unseen level."""
        return self._graph.add_node("Gather", np.pad(form.rows, [(0, 2), (0, 0)]), index)

    def _zero_missing(self, x: str, presence: str) -> str:
        return self._graph.add_node("Mul", x, presence) if presence else x


def _stack_by_class(group: ComponentGroup[NumericInput], *field_names: str) -> list[NDArray[Any]]:
    """Return each field of the group's forms with shape (classes, columns, 1)."""
    return [group.stack_parameter(name).T[:, :, None] for name in field_names]


def _add_log_factorial(graph: GraphBuilder, x: str) -> str:
    """Return log(x!) by the Lanczos approximation."""
    add_node = graph.add_node
    fractions = [
        add_node("Div", c, add_node("Add", x, float(i))) for i, c in enumerate(LANCZOS_COEFFICIENTS) if i
    ]
    series = graph.add_reduction("Add", *fractions, LANCZOS_COEFFICIENTS[0])
    shifted = add_node("Add", x, LANCZOS_SHIFT)
    power = add_node("Mul", add_node("Add", x, 0.5), add_node("Log", shifted))
    return graph.add_reduction(
        "Add", add_node("Sub", power, shifted), add_node("Log", series), LOG_SQRT_TWO_PI
    )


def _build_interval_masks(graph: GraphBuilder, domain: Interval, x: str) -> list[str]:
    minimum, maximum = (graph.add_node(name, x, axes=[0], keepdims=0) for name in ("ReduceMin", "ReduceMax"))
    comparison = "Less" if domain.includes_lower and domain.lower > -np.inf else "LessOrEqual"
    return [
        graph.add_node(comparison, minimum, float(domain.lower)),
        graph.add_node("Equal", maximum, np.inf),
    ]


def _build_value_set_masks(graph: GraphBuilder, domain: ValueSet, x: str) -> list[str]:
    is_member = graph.add_reduction(
        "Or", *[graph.add_node("Equal", x, float(value)) for value in domain.values]
    )
    return [graph.add_any_reduction(graph.add_node("Not", is_member))]


def _add_log(graph: GraphBuilder, transform: Log, x: str) -> str:
    return graph.add_node("Log", x)


def _add_binarize(graph: GraphBuilder, transform: Binarize, x: str) -> str:
    return graph.add_node("Cast", graph.add_node("Greater", x, float(transform.threshold)), to=DOUBLE)


_INPUTS: HandlerTable[Callable[..., None]] = HandlerTable(
    FORMAT_NAME,
    {
        NumericInput: ScorerBuilder._add_numeric_input,
        BinnedInput: ScorerBuilder._add_table_input,
        CategoricalInput: ScorerBuilder._add_table_input,
        PairInput: ScorerBuilder._add_table_input,
    },
)
_CELL_INDICES: HandlerTable[Callable[..., str]] = HandlerTable(
    FORMAT_NAME,
    {
        BinnedInput: ScorerBuilder._add_bin_index,
        CategoricalInput: ScorerBuilder._add_level_index,
        PairInput: ScorerBuilder._add_pair_index,
    },
)
# A domain's handler returns masks of the rows with a number outside it.
_DOMAINS: HandlerTable[Callable[..., list[str]]] = HandlerTable(
    FORMAT_NAME,
    {
        Interval: _build_interval_masks,
        ValueSet: _build_value_set_masks,
        ExtendedReals: lambda graph, domain, x: [],
    },
)
_TRANSFORMS: HandlerTable[Callable[..., str]] = HandlerTable(
    FORMAT_NAME, {Log: _add_log, Binarize: _add_binarize}
)
_NUMERIC_FORMS: HandlerTable[Callable[..., str]] = HandlerTable(
    FORMAT_NAME,
    {
        Quadratic: ScorerBuilder._add_quadratic_form,
        Linear: ScorerBuilder._add_linear_form,
        FlooredQuadratic: ScorerBuilder._add_floored_quadratic_form,
        FlooredPoisson: ScorerBuilder._add_floored_poisson_form,
    },
)
_LOOKUP_FORMS: HandlerTable[Callable[..., str]] = HandlerTable(
    FORMAT_NAME, {Table: ScorerBuilder._add_table_form}
)

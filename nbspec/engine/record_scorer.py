"""The fast path for one record: pure Python, except where many numbers outweigh NumPy's call overhead."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeVar, cast

import numpy as np

from nbspec.common.types import Floats
from nbspec.data.cells import InvalidCellError
from nbspec.engine.components import TermComponent
from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.engine.domains import EXTENDED_REALS, Interval, ValueSet
from nbspec.engine.forms import FlooredForm, Form, Linear, Quadratic, Table
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import BinnedInput, CategoricalInput, Input, NumericInput, PairInput
from nbspec.engine.readers import READERS, group_inputs
from nbspec.engine.terms import Term
from nbspec.engine.token_scorer import build_text_scorer
from nbspec.engine.tokens import TokenInput

Record = Mapping[str, Any]
"""Cells by column name, as parsed from JSON."""

Item = TypeVar("Item")

_Step = Callable[[Record], list[float]]
"""Returns the class scores of one value of a record. Raises InvalidCellError."""

_MAX_CLASSES = 128
_MIN_COMPENSATED_SUM_COLUMNS = 100
_MAX_LIST_TABLE_CELLS = 1 << 14
_MIN_VECTOR_VALUES = 8
_MAX_VECTOR_CELLS = 1 << 13  # BLAS runs a smaller product on one thread
_MAX_VECTOR_MAGNITUDE = 1e75  # three factors below this cannot overflow, so NumPy cannot warn
_PLAIN_NUMBER_TYPES = frozenset([float, int])
_match_integer = re.compile(r"0|-?[1-9][0-9]{0,8}").fullmatch


class RecordScorer:
    """Scores common records of common models. For any other, the caller falls back to the term's plan."""

    def __init__(self, term: Term) -> None:
        self._columns = frozenset(term.columns)
        self._constant = term.constant.tolist()
        self._sum: Callable[[Iterable[float]], float] = (
            sum if len(term.columns) < _MIN_COMPENSATED_SUM_COLUMNS else math.fsum
        )
        self._steps: list[_Step] | None = None
        if (
            not term.functions
            and len(term.classes) <= _MAX_CLASSES
            and all(map(_is_supported, term.components))
        ):
            zeros = [0.0] * len(term.classes)
            groups = group_inputs(
                [component.input for component in term.components],
                [type(component.discriminative_form).__name__ for component in term.components],
            )
            self._steps = [
                step
                for group in groups
                for step in _build_group_steps([term.components[index] for index in group], zeros)
            ]

    def compute_scores(self, record: Record) -> list[float] | None:
        """Return the score of each class, or None if the record is invalid or needs the plan."""
        if self._steps is None or type(record) is not dict:
            return None
        if not (self._columns.issuperset(record) or record.keys() >= self._columns):
            return None  # an unknown key may be a column name in another case
        try:
            scores = list(map(self._sum, zip(self._constant, *[step(record) for step in self._steps])))  # noqa: B905
        except (InvalidCellError, OverflowError, ValueError):
            return None
        return scores if math.isfinite(max(scores)) and sum(scores) < math.inf else None


def compute_softmax(scores: Sequence[float]) -> list[float]:
    max_score = max(scores)
    exponentials = [math.exp(score - max_score) for score in scores]
    total = sum(exponentials)
    return [exponential / total for exponential in exponentials]


def find_argmax(scores: Sequence[float]) -> int:
    """Return the first index whose score is within `TIE_TOLERANCE` of the maximum."""
    min_score = max(scores) - TIE_TOLERANCE
    return next(index for index, score in enumerate(scores) if score >= min_score)


def _is_supported(component: TermComponent) -> bool:
    """Return whether the fast path applies. Raise SpecError for an input type that the plan rejects."""
    READERS.get_handler(component.input, component.name)
    form = component.form
    return not (isinstance(form, FlooredForm) or (isinstance(form, Linear) and form.has_zero_probability))


def _build_group_steps(components: list[TermComponent], zeros: list[float]) -> list[_Step]:
    """Return the steps of components that share their input settings and form type.

    Many plain numbers become one vectorised step, which runs the separate steps unless all are valid.
    """
    steps = [step for component in components for step in _iter_steps(component, zeros)]
    input = components[0].input
    if not (
        type(input) is NumericInput
        and _is_plain(input)
        and _MIN_VECTOR_VALUES <= len(steps) <= _MAX_VECTOR_CELLS // len(zeros)
        and (score_vector := _build_vector_scorer([item.discriminative_form for item in components]))
    ):
        return steps
    get_cells = itemgetter(*[name for component in components for name in component.input.columns])
    domain = input.domain
    members = frozenset(domain.values) if isinstance(domain, ValueSet) else None

    def score_cells(record: Record) -> list[float]:
        try:
            cells = get_cells(record)
        except KeyError:
            cells = (None,)
        if _PLAIN_NUMBER_TYPES.issuperset(map(type, cells)) and (
            members.issuperset(cells)
            if members
            else math.hypot(*cells) < _MAX_VECTOR_MAGNITUDE
            and (domain.lower == -math.inf or domain.test_membership(min(cells)))
        ):
            return score_vector(np.array(cells, float)).tolist()
        return list(map(math.fsum, zip(*[step(record) for step in steps], strict=True)))

    return [score_cells]


def _build_vector_scorer(forms: Sequence[Any]) -> Callable[[Floats], Floats] | None:
    """Return the function from the values of `forms` to class scores, or None if it could overflow."""
    if isinstance(forms[0], Linear):
        constant = np.concatenate([form.constant for form in forms]).sum(axis=0)
        coefficient = np.concatenate([form.coefficient for form in forms], dtype=float)
        if np.abs(coefficient).max() < _MAX_VECTOR_MAGNITUDE:
            return lambda x: x.dot(coefficient) + constant
    elif isinstance(forms[0], Quadratic):
        constant = np.sum([form.constant for form in forms], axis=0)
        scale = np.stack([form.scale for form in forms], axis=1)
        centre = np.stack([form.centre for form in forms], axis=1)
        ones = np.ones(len(forms))
        if np.abs([scale, centre]).max() < _MAX_VECTOR_MAGNITUDE:
            return lambda x: (np.square(x - centre) * scale).dot(ones) + constant
    return None


def _iter_steps(component: TermComponent, zeros: list[float]) -> Iterator[_Step]:
    """Yield a step for each value. Cells are validated even if the form is equal for every class."""
    input, form = component.input, component.discriminative_form
    if isinstance(form, Table):
        yield _build_table_step(input, form, zeros)
        return
    is_combined = isinstance(input, PairInput) or input.value_count < len(input.columns)
    for index in range(input.value_count):
        score_value = (lambda value: zeros) if form is None else _build_value_scorer(input, form, index)
        yield _build_value_step(input, None if is_combined else input.columns[index], score_value, zeros)


def _build_value_step(
    input: Input, column: str | None, score_value: Callable[[Any], list[float]], zeros: list[float]
) -> _Step:
    """`column` is None if the value combines all the columns of `input`."""
    parse_cell, parse_record = input.parse_cell, input.parse_record
    min_plain_value = math.inf
    if type(input) is NumericInput and _is_plain(input) and isinstance(input.domain, Interval):
        min_plain_value = input.domain.lower

    def score_cell(record: Record) -> list[float]:
        if column is None:
            value = parse_record(record)
        elif not (type(value := record.get(column)) is float and min_plain_value < value < math.inf):
            value = parse_cell(value)
        return zeros if value is None else score_value(value)

    return score_cell


def _is_plain(input: NumericInput) -> bool:
    """Return whether a valid float is the input's number as it is."""
    return not (input.parser or input.transforms or input.missing_numbers)


def _build_value_scorer(input: Input, form: Form, value_index: int) -> Callable[[Any], list[float]]:
    if isinstance(input, TokenInput) and isinstance(form, Linear):
        return build_text_scorer(input, form)
    return _VALUE_SCORERS.get_handler(form, input.feature)(form, value_index)


def _build_quadratic_scorer(form: Quadratic, value_index: int) -> Callable[[float], list[float]]:
    parameters = list(zip(form.constant.tolist(), form.scale.tolist(), form.centre.tolist(), strict=True))
    return lambda x: [
        constant + scale * ((x - centre) * (x - centre)) for constant, scale, centre in parameters
    ]


def _build_linear_scorer(form: Linear, value_index: int) -> Callable[[float], list[float]]:
    constants, coefficients = form.constant[value_index].tolist(), form.coefficient[value_index].tolist()
    parameters = list(zip(constants, coefficients, strict=True))
    return lambda x: [constant + coefficient * x for constant, coefficient in parameters]


_VALUE_SCORERS: HandlerTable[Callable[..., Callable[[float], list[float]]]] = HandlerTable(
    "Python", {Quadratic: _build_quadratic_scorer, Linear: _build_linear_scorer}
)


def _build_table_step(input: Input, form: Table, zeros: list[float]) -> _Step:
    if form.rows.size < _MAX_LIST_TABLE_CELLS:
        return _build_lookup(input, [*form.rows.tolist(), zeros])
    rows, read_index = form.rows, _build_lookup(input, range(len(form.rows) + 1))
    return lambda record: rows[index].tolist() if (index := read_index(record)) < len(rows) else zeros


def _build_lookup(input: Input, items: Sequence[Item]) -> Callable[[Record], Item]:
    """Return the function from a record to the item of its cell. The last item is for no evidence."""

    def look_up_any(record: Record) -> Item:
        return items[-1 if (index := input.parse_record(record)) is None else cast(int, index)]

    column = input.columns[0]
    if type(input) is CategoricalInput:
        by_level: dict[str | int, Item] = {
            level: items[index] for level, index in input.level_indices.items()
        }
        by_level |= {int(level): by_level[level] for level in input.level_indices if _match_integer(level)}
        return lambda record: (
            by_level[cell]
            if (type(cell := record.get(column)) is str or type(cell) is int) and cell in by_level
            else look_up_any(record)
        )
    if type(input) is BinnedInput and _is_plain(input) and input.domain == EXTENDED_REALS:
        edges = input.edges

        def look_up_bin(record: Record) -> Item:
            cell = record.get(column)
            if type(cell) is float and cell == cell:
                return items[bisect_right(edges, cell)]
            return items[bisect_right(edges, float(cell))] if type(cell) is int else look_up_any(record)

        return look_up_bin
    if type(input) is PairInput:
        height, width = input.shape
        matrix = [[*items[row * width : (row + 1) * width], items[-1]] for row in range(height)]
        read_row = _build_lookup(input.axes[0], [*matrix, [items[-1]] * (width + 1)])
        read_column_index = _build_lookup(input.axes[1], range(width + 1))
        return lambda record: read_row(record)[read_column_index(record)]
    return look_up_any

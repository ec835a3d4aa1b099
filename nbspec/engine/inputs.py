"""Inputs: how a feature's cells become values, and which cells are missing, unseen or invalid.

An input is data that states the rules. `parse_cell` applies them to one cell, a reader applies them to a
batch (for both fitting and scoring), and an exporter translates them.
"""

import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar, cast

from nbspec.data.cells import (
    BOOLEANS,
    InvalidCellError,
    is_number,
    normalize_text,
    to_level,
    to_number,
    to_text,
)
from nbspec.engine.cell_labels import MISSING_LABEL, OTHER_LABEL, list_bin_labels
from nbspec.engine.domains import BOOLEAN, EXTENDED_REALS, FINITE, NOT_BOOLEAN_MESSAGE, Domain
from nbspec.engine.parsers import PARSER_STEPS, CellFormat, Parser, ParserSteps
from nbspec.engine.transforms import TRANSFORM_FUNCTIONS, Transform
from nbspec.engine.values import NumericArray

Numeric = TypeVar("Numeric", float, NumericArray)

FLAG_WORDS = {
    **dict.fromkeys(["true", "yes", "y", "t"], 1.0),
    **dict.fromkeys(["false", "no", "n", "f"], 0.0),
}

_NON_NUMERIC_FLAG_WORDS = FLAG_WORDS.keys() - BOOLEANS.keys()  # a numeric missing marker never matches these
_FLOAT_CASTABLE_TYPES = (float, bool)
_match_infinity = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE | re.ASCII).fullmatch


def build_missing_cell_error() -> InvalidCellError:
    return InvalidCellError("is missing, and `on_missing` is error", "fill it in, or set `on_missing: skip`")


@dataclass(frozen=True, kw_only=True)
class Input(ABC):
    """The settings of every input.

    Attributes:
        feature: The feature's name.
        columns: All the columns that it reads.
        missing_values: Missing-value markers, as levels.
        on_missing: "skip"; "error" to make a row with a missing value invalid; or, for a table, "level" to
            give missing values a cell.
    """

    feature: str
    columns: tuple[str, ...]
    missing_values: frozenset[str] = frozenset()
    on_missing: str = "skip"

    @abstractmethod
    def parse_cell(self, cell: object) -> float | str | None:
        """Return the cell's value, or None if it contributes nothing. Raise InvalidCellError."""

    @property
    def value_count(self) -> int:
        """The number of values per row: 1 if the columns are combined, otherwise one for each column."""
        return len(self.columns)

    def parse_record(self, record: Mapping[str, object]) -> float | str | None:
        """Return the value of an input whose `value_count` is 1, as `parse_cell` does."""
        return self.parse_cell(record.get(self.columns[0]))

    def _validate_missing_allowed(self) -> None:
        if self.on_missing == "error":
            raise build_missing_cell_error()


@dataclass(frozen=True, kw_only=True)
class NumericInput(Input):
    """A number in `domain`, with `transforms` applied in order.

    `parser` derives the number from formatted text or dates; None reads a plain number. A `DateDifference`
    combines two columns, and `parse_cell` then takes a pair of cells.

    If the domain is `BOOLEAN`, the words in `FLAG_WORDS` are also accepted.
    """

    domain: Domain = FINITE
    transforms: tuple[Transform, ...] = ()
    parser: Parser | None = None

    @cached_property
    def parser_steps(self) -> ParserSteps:
        return PARSER_STEPS.get_handler(self.parser, self.feature)(self.parser)

    @property
    def is_derived(self) -> bool:
        """Whether the number is computed from dates, so that no cell holds it."""
        return self.parser is not None and self.parser_steps.combine is not None

    @property
    def value_count(self) -> int:
        return 1 if self.is_derived else len(self.columns)

    @property
    def output_domain(self) -> Domain:
        """The domain of the transformed values."""
        return self.transforms[-1].output_domain if self.transforms else self.domain

    @cached_property
    def is_boolean(self) -> bool:
        """Whether cells are flags, which may be written as words."""
        return self.domain == BOOLEAN

    @cached_property
    def fill_value(self) -> float:
        """A valid number that replaces missing and invalid values before the transforms run."""
        return self.domain.fill_value

    @cached_property
    def missing_numbers(self) -> tuple[float, ...]:
        """The missing-value markers that are numbers, sorted. They do not apply to a derived number."""
        if self.is_derived:
            return ()
        return tuple(sorted({float(marker) for marker in self.missing_values if is_number(marker)}))

    @cached_property
    def decimal_comma_missing_numbers(self) -> tuple[float, ...]:
        """The additional markers that are numbers in a file with a decimal comma."""
        markers = (marker.replace(",", ".") for marker in self.missing_values if "," in marker)
        return tuple(map(float, filter(is_number, markers)))

    def parse_number(self, cell: object, decimal_mark: str = ".", cell_format: CellFormat = None) -> float:
        """Return the cell as a number (a date as seconds) or, if missing, NaN. The domain is unchecked."""
        may_be_marker = self.missing_values and (isinstance(cell, str | bool) or self.is_derived)
        if may_be_marker and to_level(cell) in self.missing_values:
            return math.nan
        if self.is_boolean and isinstance(cell, str | bytes):
            word = (to_text(cell) or "").lower()
            if word in _NON_NUMERIC_FLAG_WORDS:
                return FLAG_WORDS[word]
        try:
            x = to_number(cell, decimal_mark) if cell_format is None else cell_format.parse_cell(cell)
        except InvalidCellError:
            if self.is_boolean:
                hint = "make the feature categorical, or add the value to `missing_values`"
                raise InvalidCellError(NOT_BOOLEAN_MESSAGE, hint) from None
            if self.domain == EXTENDED_REALS and not self.is_derived and _match_infinity(to_text(cell) or ""):
                return float(to_text(cell) or "")
            raise
        return math.nan if x in self.missing_numbers else x

    def build_domain_error(self, x: float) -> InvalidCellError:
        """Return the error for a cell whose number `x` is outside the domain."""
        error = self.domain.build_error(x)
        return (
            InvalidCellError(f"gives {x:g}, which {error.message}", error.hint) if self.is_derived else error
        )

    def apply_transforms(self, x: Numeric) -> Numeric:
        """Transform one valid number, or an array of them."""
        for function in self._transform_functions:
            x = function(x)
        return x

    def parse_record(self, record: Mapping[str, object]) -> float | None:
        cells = tuple(map(record.get, self.columns))
        return self.parse_cell(cells if cells[1:] else cells[0])

    def parse_cell(self, cell: Any) -> float | None:
        if self.parser is not None:
            cell_formats, combine = self.parser_steps
            cells = zip(cell if cell_formats[1:] else (cell,), cell_formats, strict=True)
            numbers = [self.parse_number(item, ".", cell_format) for item, cell_format in cells]
            x = float(combine(*numbers)) if combine and not math.isnan(sum(numbers)) else sum(numbers)
        elif type(cell) in _FLOAT_CASTABLE_TYPES and not self.missing_values:
            x = float(cell)
        else:
            x = self.parse_number(cell)
        if x != x:
            self._validate_missing_allowed()
            return None
        if not self.domain.test_membership(x):
            raise self.build_domain_error(x)
        return self.apply_transforms(x) if self.transforms else x

    @cached_property
    def _transform_functions(self) -> list[Callable[[Numeric], Numeric]]:
        return [
            partial(TRANSFORM_FUNCTIONS.get_handler(transform, self.feature), transform)
            for transform in self.transforms
        ]


@dataclass(frozen=True, kw_only=True)
class BinnedInput(NumericInput):
    """A bin index: the count of `edges` that are at or below the transformed number.

    With `on_missing="level"`, missing values have one more cell, after the last bin.
    """

    edges: tuple[float, ...]
    domain: Domain = EXTENDED_REALS

    @cached_property
    def missing_index(self) -> int | None:
        """The cell of a missing value, or None if that gives no evidence."""
        return len(self.edges) + 1 if self.on_missing == "level" else None

    @cached_property
    def cell_count(self) -> int:
        """The number of rows in the input's table."""
        return len(self.edges) + 1 + (self.on_missing == "level")

    @cached_property
    def cell_labels(self) -> tuple[str, ...]:
        """A readable label for each cell."""
        return (*list_bin_labels(self.edges, self.parser), MISSING_LABEL)[: self.cell_count]

    def parse_cell(self, cell: object) -> int | None:
        x = super().parse_cell(cell)
        return self.missing_index if x is None else bisect_right(self.edges, x)


@dataclass(frozen=True, kw_only=True)
class CategoricalInput(Input):
    """The index of the equal level in `levels`, or else of the only one equal after `normalize_text`.

    Attributes:
        on_unseen: What any other level does. "skip" gives no evidence, and "error" makes the row invalid.
            "other", for the axis of a pair, gives it the cell after `levels`.
        on_missing: With "level", the missing cell is the level "" or, on an axis, follows the other cell.
    """

    levels: tuple[str, ...] = ()
    on_unseen: str = "skip"

    @cached_property
    def other_index(self) -> int | None:
        """The cell of a level that is not in `levels`, or None if such a level is unseen."""
        return len(self.levels) if self.on_unseen == "other" else None

    @cached_property
    def missing_index(self) -> int | None:
        """The cell of a missing value, or None if that gives no evidence."""
        if self.on_missing != "level":
            return None
        return self.level_indices.get("") if self.other_index is None else self.other_index + 1

    @cached_property
    def cell_count(self) -> int:
        """The number of rows in the input's table."""
        return len(self.levels) if self.other_index is None else (self.missing_index or self.other_index) + 1

    @cached_property
    def cell_labels(self) -> tuple[str, ...]:
        """A readable label for each cell."""
        labels = [level or MISSING_LABEL for level in self.levels]
        return (*labels, OTHER_LABEL, MISSING_LABEL)[: self.cell_count]

    def parse_level(self, cell: object) -> str | None:
        """Return the cell as a level, whether or not it is in `levels`, or None if it is missing."""
        level = to_level(cell)
        if level is None or level in self.missing_values:
            self._validate_missing_allowed()
            return None
        return level

    def parse_cell(self, cell: object) -> int | None:
        if type(cell) is str and cell in self.level_indices:
            return self.level_indices[cell]
        level = self.parse_level(cell)
        if level is None:
            return self.missing_index
        index = self.level_indices.get(level)
        if index is None:
            index = self._normalized_level_indices.get(normalize_text(level), self.other_index)
        if index is None and self.on_unseen == "error":
            raise InvalidCellError(
                "is not a known level, and `on_unseen` is error", "refit with it, or set `on_unseen: skip`"
            )
        return index

    def is_unseen(self, cell: object) -> bool:
        """Return whether a valid cell is present and matches no level."""
        return self.parse_cell(cell) is None and self.parse_level(cell) is not None

    @cached_property
    def level_indices(self) -> dict[str, int]:
        """The index of each level that is not a missing-value marker."""
        return {level: index for index, level in enumerate(self.levels) if level not in self.missing_values}

    @cached_property
    def _normalized_level_indices(self) -> dict[str, int]:
        """Indices by case-folded level, for the levels that remain distinct after folding."""
        keys = {level: normalize_text(level) for level in self.level_indices}
        key_counts = Counter(keys.values())
        return {key: self.level_indices[level] for level, key in keys.items() if key_counts[key] == 1}


@dataclass(frozen=True, kw_only=True)
class PairInput(Input):
    """The row-major index of a cell in the table of two `axes`. Each axis has its own missing-value rules."""

    axes: tuple[BinnedInput | CategoricalInput, BinnedInput | CategoricalInput]
    missing_index: ClassVar[None] = None

    @property
    def value_count(self) -> int:
        return 1

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.axes[0].cell_count, self.axes[1].cell_count

    @cached_property
    def cell_count(self) -> int:
        """The number of rows in the input's table."""
        return math.prod(self.shape)

    @cached_property
    def cell_labels(self) -> tuple[str, ...]:
        """A readable label for each cell."""
        first, second = self.axes
        return tuple(f"{a} & {b}" for a in first.cell_labels for b in second.cell_labels)

    def parse_record(self, record: Mapping[str, object]) -> int | None:
        first, second = (axis.parse_record(record) for axis in self.axes)
        return (
            None if first is None or second is None else cast(int, first) * self.shape[1] + cast(int, second)
        )

    def parse_cell(self, cell: Any) -> int | None:
        """Return the index for `cell`, which is a sequence with one cell for each of `columns`."""
        return self.parse_record(dict(zip(self.columns, cell, strict=True)))


TableInput = BinnedInput | CategoricalInput | PairInput
"""An input whose value is a cell index. Readers give `cell_count` for a row without evidence."""

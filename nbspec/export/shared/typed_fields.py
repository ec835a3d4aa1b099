"""The inputs of a typed export. It parses no text, so a parsed number is a field with a name of its own."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import NamedTuple

from nbspec.data.number_format import NumberFormat
from nbspec.engine.domains import Domain, ValueSet
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import Input, NumericInput, PairInput
from nbspec.engine.parsers import DATE_PART_VALUES, DateDifference, DatePart
from nbspec.errors import quote_value

_DATE_PART_RANGES = {"month": "1 to 12", "weekday": "1 (Monday) to 7 (Sunday)", "hour": "0 to 23"}


@dataclass(frozen=True)
class DerivedField:
    """A number that the caller computes from `column`, as `description` says."""

    name: str
    column: str
    description: str


class _Derivation(NamedTuple):
    """What a parser computes. Parsers with equal `key`s compute the same number from the same column."""

    suffix: str
    description: str
    key: Hashable
    domain: Domain | None = None


class FieldMapper:
    """Replaces each input's parser with a derived field, whose name is none of `reserved_names`."""

    def __init__(self, format_name: str, reserved_names: Collection[str]) -> None:
        self._derivations: HandlerTable[Callable[..., _Derivation]] = HandlerTable(
            format_name,
            {NumberFormat: _describe_number, DatePart: _describe_part, DateDifference: _describe_difference},
        )
        self._used_names = set(reserved_names)
        self.fields: dict[Hashable, DerivedField] = {}

    def map_input(self, input: Input) -> Input:
        """Return an input that reads plain values from fields. Raise SpecError for an unknown parser."""
        if isinstance(input, PairInput):
            first, second = map(self.map_input, input.axes)
            return replace(input, axes=(first, second), columns=first.columns + second.columns)  # type: ignore[arg-type]
        if not isinstance(input, NumericInput) or input.parser is None:
            return input
        describe = self._derivations.get_handler(input.parser, input.feature)
        names = []
        for column in input.columns[: input.value_count]:
            derivation = describe(input.parser, input.columns)
            names.append(self._add_field(column, derivation).name)
        return replace(
            input,
            parser=None,
            columns=tuple(names),
            domain=derivation.domain or input.domain,
            missing_values=frozenset() if input.is_derived else input.missing_values,
        )

    def _add_field(self, column: str, derivation: _Derivation) -> DerivedField:
        key = column, derivation.suffix, derivation.key
        if key not in self.fields:
            stem = f"{column}_{derivation.suffix}"
            candidates = chain([stem], (f"{stem}_{number}" for number in count(2)))
            name = next(name for name in candidates if name not in self._used_names)
            self._used_names.add(name)
            self.fields[key] = DerivedField(name, column, f"{quote_value(column)} {derivation.description}")
        return self.fields[key]


def _describe_number(parser: NumberFormat, columns: tuple[str, ...]) -> _Derivation:
    bounds = "; for <x, pass a number just below x" if parser.censored else ""
    if "%" in parser.unit:
        return _Derivation("fraction", f"as a fraction: 0.125 for 12.5%{bounds}", parser.decimal)
    return _Derivation("number", f"as a number, without units or separators{bounds}", parser.decimal)


def _describe_part(parser: DatePart, columns: tuple[str, ...]) -> _Derivation:
    """Any other number, such as a timestamp or 0 for January, makes the row invalid."""
    domain = ValueSet(tuple(map(float, DATE_PART_VALUES[parser.part])))
    return _Derivation(parser.part, f"as its {parser.part}, {_DATE_PART_RANGES[parser.part]}", parser, domain)


def _describe_difference(parser: DateDifference, columns: tuple[str, ...]) -> _Derivation:
    description = f"as the calendar days since {quote_value(columns[1])}"
    return _Derivation(f"days_since_{columns[1]}", description, parser)

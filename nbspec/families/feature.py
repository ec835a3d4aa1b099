"""A feature's settings, with defaults resolved. `nbspec.definition` builds it from the spec."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from nbspec.data.cells import to_level
from nbspec.data.dates import DateFormat
from nbspec.data.number_format import NumberFormat
from nbspec.engine.parsers import DATE_PART_VALUES, DateDifference, DatePart, Parser
from nbspec.families.read_only import ReadOnlyFields
from nbspec.families.statistics import Parameters, protect_arrays


class InputArguments(TypedDict):
    """The constructor arguments that all engine inputs share."""

    feature: str
    columns: tuple[str, ...]
    missing_values: frozenset[str]
    on_missing: str


class NumericArguments(InputArguments):
    """The constructor arguments that all numeric inputs share."""

    parser: Parser | None


@dataclass(frozen=True, eq=False)
class Feature(ReadOnlyFields):
    """One feature of a spec.

    Attributes:
        columns: All the columns that it reads.
        raw_settings: The feature's mapping in the spec, in long form and without parameters or statistics.
        settings: The value of every feature setting: explicit, inherited from the spec, or the default.
        statistics_settings: The normalised settings that affect statistics. Equal values mean equal counts.
        axes: The two axes of a pair, as categorical features with the pair's name.
        fixed_parameters: The parameters that the spec gives, or None if the feature is learned.
    """

    name: str
    type: str
    columns: tuple[str, ...]
    raw_settings: Mapping[str, Any]
    settings: Mapping[str, Any]
    statistics_settings: Mapping[str, Any]
    axes: tuple["Feature", ...] = ()
    fixed_parameters: Parameters | None = None

    def __post_init__(self) -> None:
        if self.fixed_parameters is not None:
            object.__setattr__(self, "fixed_parameters", protect_arrays(self.fixed_parameters))

    @property
    def description(self) -> str | None:
        return self.settings["description"]

    @property
    def weight(self) -> float:
        return self.settings["weight"]

    @property
    def alpha(self) -> float:
        return float(self.settings["alpha"])

    @property
    def missing_values(self) -> tuple[str | float | bool, ...]:
        return tuple(self.settings["missing_values"])

    @property
    def on_missing(self) -> str:
        return self.settings["on_missing"]

    @property
    def on_unseen(self) -> str:
        return self.settings["on_unseen"]

    @cached_property
    def edges(self) -> tuple[float, ...] | None:
        """The bin edges, which may be empty, or None. A date part defaults to one bin for each value."""
        edges, date = self.settings["edges"], self.settings["date"]
        if edges is None and date and "part" in date and self.type == "categorical":
            edges = DATE_PART_VALUES[date["part"]][1:]
        return None if edges is None else tuple(map(float, edges))

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels of an axis, in cell order."""
        return tuple(self.statistics_settings["levels"] or ())

    @cached_property
    def table_shape(self) -> tuple[int, ...]:
        """The cell count of each axis of a pair, or of a feature or axis whose settings fix it; else ()."""
        if self.axes:
            return tuple(count for axis in self.axes for count in axis.table_shape)
        if self.edges is None and not self.levels:
            return ()
        return (len(self.edges or self.levels) + 1 + (self.on_missing == "level"),)

    @cached_property
    def parser(self) -> Parser | None:
        """How the number is derived from the column. Raises ValueError if a format is invalid."""
        if (options := self.settings["number_format"]) is not None:
            return NumberFormat(**{**options, "unit": tuple(options["unit"])})
        if (date := self.settings["date"]) is None:
            return None
        date_format = DateFormat(date.get("format"))
        if "part" in date:
            return DatePart(date_format, date["part"])
        return DateDifference(date_format, DateFormat(date.get("since_format")))

    @property
    def min_density(self) -> float | None:
        return self.settings["min_density"]

    @property
    def monotonic(self) -> Mapping[str, str] | None:
        """One class key with "increasing" or "decreasing", or None."""
        return self.settings["monotonic"]

    @property
    def edge_labels(self) -> tuple[str, ...]:
        """The edges as the spec writes them: `2`, not `2.0`."""
        return tuple(map(str, self.settings["edges"] or ()))

    @property
    def binarize(self) -> float | None:
        return self.statistics_settings["binarize"]

    @property
    def tokens(self) -> Mapping[str, Any] | None:
        """Every tokenizer option, normalised, or None if the feature does not read text."""
        return self.settings["tokens"]

    @property
    def complement(self) -> bool:
        return self.settings["complement"]

    @property
    def is_vector_valued(self) -> bool:
        """Whether it has `columns` or `tokens`, so that its parameters are a table and not one vector."""
        return "columns" in self.raw_settings or "tokens" in self.raw_settings

    @property
    def is_table(self) -> bool:
        """Whether its term is a lookup by level, bin or pair of cells."""
        return self.type in ("categorical", "pair")

    @property
    def is_shared_multinomial(self) -> bool:
        """Whether it is one column of the multinomial that single-column features share."""
        return self.type == "multinomial" and not self.is_vector_valued

    @property
    def input_arguments(self) -> InputArguments:
        return {
            "feature": self.name,
            "columns": self.columns,
            "missing_values": frozenset(self.statistics_settings["missing_values"]),
            "on_missing": self.settings["on_missing"],
        }

    @property
    def numeric_arguments(self) -> NumericArguments:
        return {**self.input_arguments, "parser": self.parser}


def to_level_set(values: Iterable[object]) -> frozenset[str]:
    """Return the levels of `values`, without those that are empty."""
    return frozenset(level for level in map(to_level, values) if level is not None)

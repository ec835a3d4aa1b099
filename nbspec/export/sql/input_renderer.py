"""The interface of an input's SQL handler."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from nbspec.engine.domains import NON_NEGATIVE, Domain
from nbspec.engine.forms import Form
from nbspec.engine.inputs import Input
from nbspec.export.shared.support_checks import Rejection, find_forbidden_characters
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.forms import FORM_HANDLERS, FormRenderer
from nbspec.export.sql.steps import CellScope

_InputType = TypeVar("_InputType", bound=Input, covariant=True)

FORBIDDEN_PATTERN = "\0"


class InputValue(NamedTuple):
    """The SQL expressions that the query derives from an input's parsed cells.

    Attributes:
        values: The value for the form, whose terms are NULL if the cell is missing or unseen. For text,
            each class's term instead.
        inputs: The bound names that the expressions refer to.
        invalid_conditions: Conditions, any of which makes the row invalid.
        unseen_condition: Whether the value is unseen, or None if it never is.
    """

    values: list[str]
    inputs: list[str]
    invalid_conditions: list[str]
    unseen_condition: str | None = None


@dataclass(frozen=True)
class InputRenderer(ABC, Generic[_InputType]):
    """Renders the parsing, validation and terms of one value of a feature.

    Attributes:
        input: The feature's input.
        form: The weighted form, or None if it is the same for every class. The cell is still validated.
        column_index: The value's index, below `input.value_count`.
        dialect: The SQL dialect.
    """

    input: _InputType
    form: Form | None
    column_index: int
    dialect: Dialect

    @property
    def column(self) -> str:
        """The name of the value's first column."""
        return self.input.columns[self.column_index]

    @cached_property
    def form_renderer(self) -> FormRenderer[Form] | None:
        """The renderer of `form`. Raises SpecError if the form has no handler."""
        if self.form is None:
            return None
        renderer_type = FORM_HANDLERS.get_handler(self.form, self.input.feature)
        return renderer_type(self.form, self.column_index, self._get_output_domain(), self.dialect)

    def iter_errors(self) -> Iterator[Rejection]:
        """Yield each reason why SQL cannot express the feature."""
        yield from find_forbidden_characters(self.input.missing_values, FORBIDDEN_PATTERN)
        if self.form_renderer:
            yield from self.form_renderer.iter_errors()

    @abstractmethod
    def render_value(self, scope: CellScope) -> InputValue:
        """Bind the parsed cells in `scope`, and return them validated and transformed."""

    def render_term(self, names: list[str], class_index: int) -> str | None:
        """Return the contribution to a class's score, if any. `names` are those of `InputValue.values`."""
        return self.form_renderer.render_term(names[0], class_index) if self.form_renderer else None

    def _get_output_domain(self) -> Domain:
        return NON_NEGATIVE  # a row index or a count

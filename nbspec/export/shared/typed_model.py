"""A view of a model for formats in which each column has one type: float64 or string."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from nbspec.common.types import Floats, format_key
from nbspec.engine.components import TermComponent
from nbspec.engine.forms import Form
from nbspec.engine.inputs import CategoricalInput, Input, NumericInput
from nbspec.engine.model import Model
from nbspec.engine.readers import group_inputs
from nbspec.errors import quote_value
from nbspec.export.shared.support_checks import (
    Rejection,
    find_forbidden_characters,
    list_leaf_inputs,
    validate_supported,
)
from nbspec.export.shared.typed_fields import FieldMapper

_Input = TypeVar("_Input", bound=Input, covariant=True)


@dataclass(frozen=True)
class ComponentGroup(Generic[_Input]):
    """Components with the same input settings and the same type of form, which are exported together."""

    components: list[TermComponent]

    @property
    def name(self) -> str:
        """The first feature's name, for error messages."""
        return self.components[0].name

    @property
    def input(self) -> _Input:
        return cast(_Input, self.components[0].input)

    @property
    def form(self) -> Form | None:
        """The first component's weighted form. None if the group only validates its columns."""
        return self.components[0].discriminative_form

    @property
    def columns(self) -> list[str]:
        return [column for component in self.components for column in component.input.columns]

    def stack_parameter(self, field_name: str) -> NDArray[np.float64 | np.bool_]:
        """Return one field of all the forms, as an array of shape (columns, classes)."""
        return np.vstack(
            [getattr(component.discriminative_form, field_name) for component in self.components]
        )


class TypedModel:
    """A model whose inputs read typed fields: its plain columns, and the numbers that its parsers derive.

    Attributes:
        components: The model's components, with fields in place of columns.
        columns: The names of the fields, in the order of the model's columns.
        descriptions: What the caller must pass in each derived field.
        level_columns: The string fields. All others are float64.
    """

    def __init__(self, model: Model, format_name: str) -> None:
        self.model, self.format_name = model, format_name
        mapper = FieldMapper(format_name, model.columns)
        self.components = [
            replace(item, input=mapper.map_input(item.input)) for item in model.term.components
        ]
        self.descriptions = {field.name: field.description for field in mapper.fields.values()}
        inputs = [input for component in self.components for input in list_leaf_inputs(component.input)]
        self.level_columns = {input.columns[0] for input in inputs if isinstance(input, CategoricalInput)}
        positions = {column: index for index, column in enumerate(model.columns)}
        positions |= {field.name: positions[field.column] for field in mapper.fields.values()}
        names = dict.fromkeys(name for input in inputs for name in input.columns)
        self.columns = sorted(names, key=positions.__getitem__)

    def validate_supported(
        self, result_names: Collection[str] = (), forbidden_pattern: str | None = None
    ) -> None:
        """Raise SpecError for text, a column of two types or in `result_names`, or a forbidden character."""
        inputs_by_id = {
            id(original): mapped.input
            for original, mapped in zip(self.model.term.components, self.components, strict=True)
        }

        def iter_errors(component: TermComponent) -> Iterator[Rejection]:
            for input in list_leaf_inputs(inputs_by_id[id(component)]):
                for column in input.columns:
                    name = quote_value(column)
                    if column in result_names:
                        yield Rejection(f"its column {name} has the name of a result", "rename the column")
                    if column in self.level_columns and not isinstance(input, CategoricalInput):
                        hint = "give each feature a separate column"
                        yield Rejection(f"another feature reads {name} as a level", hint)
                yield from find_forbidden_characters(input.columns, forbidden_pattern)

        validate_supported(self.model, self.format_name, iter_errors, forbidden_pattern)

    @cached_property
    def class_names(self) -> list[str]:
        return [format_key(label) for label in self.model.classes]

    @cached_property
    def thresholds(self) -> Floats | None:
        """An array of shape (classes,), with NaN for a class without one. None if no class has one."""
        thresholds = self.model.thresholds
        if not isinstance(thresholds, Mapping) or not thresholds:
            assert not thresholds, "Model expands a single threshold to every class"
            return None
        return np.array([thresholds.get(label, np.nan) for label in self.model.classes], float)

    @cached_property
    def groups(self) -> list[ComponentGroup[Input]]:
        """Every component: first the plain numeric ones in groups, then each other one alone."""
        components = self.components
        numeric = [component for component in components if type(component.input) is NumericInput]
        index_groups = group_inputs(
            [component.input for component in numeric],
            [cast(Hashable, type(component.discriminative_form)) for component in numeric],
        )
        members = [[numeric[index] for index in indices] for indices in index_groups]
        members += [[component] for component in components if type(component.input) is not NumericInput]
        return list(map(ComponentGroup, members))


def find_unused_prefix(prefix: str, names: Collection[str]) -> str:
    """Return `prefix`, extended with underscores until none of `names` starts with it."""
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix

"""Terms: log-likelihoods that can be added and scaled, and that compile to one plan."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.formatting import format_values
from nbspec.common.types import Class, Floats
from nbspec.data.sources import DataSource
from nbspec.engine.components import FunctionComponent, TermComponent
from nbspec.engine.plan import Plan
from nbspec.engine.readers import build_read_request
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import SpecError


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A log-likelihood. Calling it on data returns an array of shape (rows, classes).

    Terms support addition, subtraction, and multiplication and division by a number.

    Attributes:
        classes: The class of each result column.
        constant: The part that does not depend on the data, of shape (classes,).
        components: The compiled features.
        functions: The user-defined functions.
        layout: The column order of the models that the term came from, so that it can read their arrays.
        settings: The `input` key of the first such model, so that it can read that model's files.
    """

    classes: tuple[Class, ...]
    constant: Floats
    components: tuple[TermComponent, ...] = ()
    functions: tuple[FunctionComponent, ...] = ()
    layout: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    __array_ufunc__ = None  # makes NumPy scalars defer to __rmul__

    @classmethod
    def from_function(cls, name: str, classes: Iterable[Class], fn: Callable[..., ArrayLike]) -> "Term":
        """Return a user-defined term.

        Args:
            name: The term's name in `Model.terms` and in explanations.
            classes: The class of each column that `fn` returns.
            fn: Receives the data as it was passed, and returns log-likelihoods of shape (rows, classes).
        """
        classes = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
        if not classes or len(set(classes)) < len(classes):
            raise SpecError(f"`classes` must be non-empty and distinct, not [{format_values(classes)}]")
        function = FunctionComponent(name, fn, np.arange(len(classes)))
        return cls(classes, np.zeros(len(classes)), functions=(function,))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that are read, in the order of an unlabelled array."""
        columns = tuple(chain.from_iterable(component.input.columns for component in self.components))
        if columns == self.layout:
            return self.layout
        used_columns = dict.fromkeys(columns)
        return tuple(name for name in dict.fromkeys([*self.layout, *used_columns]) if name in used_columns)

    def __call__(self, data: DataSource) -> Floats:
        return self._joint_plan.score_data(data, _validate_no_overflow).T

    @cached_property
    def _joint_plan(self) -> Plan:
        return build_plan(self, joint=True)

    def __add__(self, other: "Term | int") -> "Term":
        if not isinstance(other, Term):
            return self if isinstance(other, Real) and other == 0 else NotImplemented
        other = other._reorder_classes(self.classes)
        has_same_layout = other.layout is self.layout or not other.layout
        return Term(
            self.classes,
            self.constant + other.constant,
            self.components + other.components,
            self.functions + other.functions,
            self.layout if has_same_layout else tuple(dict.fromkeys(self.layout + other.layout)),
            self.settings or other.settings,
        )

    __radd__ = __add__

    def __mul__(self, factor: float) -> "Term":
        if not isinstance(factor, Real):
            return NotImplemented
        factor = float(factor)
        if not math.isfinite(factor):
            raise SpecError(f"a term can be scaled only by a finite number, not {factor}")
        forms = (component.weighted_form for component in self.components)
        if factor < 0 and (np.isinf(self.constant).any() or any(form.has_zero_probability for form in forms)):
            raise SpecError(
                "a term that makes a class impossible cannot be negated", hint="fit it with alpha above 0"
            )
        return replace(
            self,
            constant=self.constant * factor if factor else np.zeros(len(self.classes)),
            components=tuple(replace(item, weight=item.weight * factor) for item in self.components),
            functions=tuple(replace(item, weight=item.weight * factor) for item in self.functions),
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Term":
        return self * (1 / divisor)

    def __neg__(self) -> "Term":
        return self * -1

    def __sub__(self, other: "Term") -> "Term":
        return self + other * -1

    def _reorder_classes(self, classes: tuple[Class, ...]) -> "Term":
        if classes is self.classes:
            return self
        indices = {repr(label): index for index, label in enumerate(self.classes)}  # repr, because True == 1
        if indices.keys() != set(map(repr, classes)):
            both = f"[{format_values(classes)}] and [{format_values(self.classes)}]"
            raise SpecError(f"terms must have the same classes, not {both}")
        order = np.array([indices[repr(label)] for label in classes])
        return replace(
            self,
            classes=classes,
            constant=self.constant[order],
            components=tuple(component.reorder_classes(order) for component in self.components),
            functions=tuple(function.reorder_classes(order) for function in self.functions),
        )

    def __reduce__(self) -> tuple[type["Term"], tuple[object, ...]]:
        return Term, tuple(getattr(self, attribute.name) for attribute in fields(self))

    def __repr__(self) -> str:
        names = [item.name for item in self.components] + [item.name for item in self.functions]
        return f"<Term of {format_values(names) or 'the prior'} over {format_values(self.classes)}>"


def build_plan(term: Term, joint: bool) -> Plan:
    """Compile `term`. If `joint` is False, the plan omits what is equal for every class."""
    request = build_read_request([item.input for item in term.components], term.columns, term.settings)
    request = replace(request, max_rows=max(256, 2**19 // (len(term.classes) + 4)))
    layouts = [names for names in (term.columns, term.layout) if names] if term.components else [()]
    return Plan(term.constant, term.components, term.functions, request, layouts, joint)


def _validate_no_overflow(scores: Floats, collector: RowErrorCollector) -> Floats:
    if scores.size and not scores.max() < np.inf:
        overflow_rows = np.flatnonzero(~(scores < np.inf).all(axis=0))
        collector.record_errors(overflow_rows, "its values are too large to score in float64")
    return scores

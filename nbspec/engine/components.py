"""The components of a term: one for each feature or user-defined function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from numpy.typing import ArrayLike

from nbspec.common.types import Floats, Indices
from nbspec.engine.forms import Form
from nbspec.engine.inputs import Input


@dataclass(frozen=True, eq=False)
class TermComponent:
    """weight × (form(x) + log_base_measure(x)), where x holds the values of `input`.

    `log_base_measure` is equal for every class, so only joint log-likelihoods evaluate it. It must be 0 at
    x = 0, which represents a missing value.

    `source` is the feature that the component was compiled from. Only `Model.to_spec` reads it.
    `description` replaces the name in reason codes.
    """

    input: Input
    form: Form
    weight: float = 1.0
    log_base_measure: Callable[[Floats], Floats] | None = None
    source: object = None
    description: str | None = None

    @property
    def name(self) -> str:
        return self.input.feature

    @cached_property
    def weighted_form(self) -> Form:
        if self.weight == 1:
            return self.form
        return self.form.multiply_by(self.weight) if self.weight else self.form.zeros_like()

    @cached_property
    def discriminative_form(self) -> Form | None:
        """The weighted form, or None if it is equal for every class. The input is validated in both cases."""
        return None if not self.weight or self.form.is_uniform else self.weighted_form

    def reorder_classes(self, class_indices: Indices) -> "TermComponent":
        return replace(self, form=self.form.reorder_classes(class_indices))


@dataclass(frozen=True, eq=False)
class FunctionComponent:
    """weight × function(data)[:, class_indices], for a user-defined `function`."""

    name: str
    function: Callable[..., ArrayLike]
    class_indices: Indices
    weight: float = 1.0

    def reorder_classes(self, class_indices: Indices) -> "FunctionComponent":
        return replace(self, class_indices=self.class_indices[class_indices])

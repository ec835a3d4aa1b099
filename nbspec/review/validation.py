"""Validation of a spec beyond parsing: warnings, staleness, consistency and its `examples`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbspec.common.formatting import format_count
from nbspec.common.types import format_key
from nbspec.definition.fitted import Fitted
from nbspec.errors import DataError, ErrorCode, Problem, SpecError, quote_value
from nbspec.families import FAMILIES
from nbspec.review.terminal import PreformattedDisplay
from nbspec.spec import Spec, load, locate_problems


@dataclass(frozen=True, repr=False)
class ValidationResult(PreformattedDisplay):
    """The result of `validate_spec`, which is true if `errors` is empty.

    `summary` describes a valid spec, as in "fitted on 344 rows; 2 examples passed".
    """

    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    summary: str = ""

    @property
    def is_valid(self) -> bool:
        return not self.errors

    def __bool__(self) -> bool:
        return self.is_valid

    def __repr__(self) -> str:
        return "\n".join(map(str, [*self.warnings, *(self.errors or [f"valid ({self.summary})"])]))


def validate_spec(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str], *, fitted: bool = False
) -> ValidationResult:
    """Check a spec and run its `examples`, as `nbspec validate` does.

    Args:
        spec: A `Spec`, a mapping, or the path of a spec file.
        fitted: Whether a spec that still needs a fit is invalid.

    Returns:
        The errors and warnings; nothing is raised. A stale or inconsistent fit is an error.
    """
    warnings: tuple[Problem, ...] = ()
    try:
        if not isinstance(spec, Spec):
            spec = Spec.from_dict(spec) if isinstance(spec, Mapping) else load(spec)
        warnings = tuple(locate_problems(spec, list(spec.declaration.find_warnings())))
        if not (spec.fitted or spec.declaration.is_frozen):
            if not fitted:
                return ValidationResult((), warnings, "not fitted yet")
            problem = Problem(
                "this spec is not fitted", code=ErrorCode.NOT_FITTED, hint="run `nbspec fit` on it"
            )
            return ValidationResult(tuple(locate_problems(spec, [problem])), warnings)
        failures = list(_iter_inconsistencies(spec.fitted)) if spec.fitted else []
        if failures := failures or list(_iter_example_failures(spec)):
            return ValidationResult(tuple(locate_problems(spec, failures)), warnings)
    except SpecError as error:
        return ValidationResult(error.problems, warnings)
    summary = f"fitted on {format_count(spec.fitted.rows.sum(), 'row')}" if spec.fitted else "frozen"
    if examples := spec.declaration.examples:
        summary += f"; {format_count(len(examples), 'example')} passed"
    return ValidationResult((), warnings, summary)


def _iter_inconsistencies(fitted: Fitted) -> Iterator[Problem]:
    """Yield the statistics that no set of rows could give together, as after a merge of lines."""
    hint = "if the file was merged as text or edited, restore it, or fit it again"
    for name, entry in fitted.features.items():
        if not FAMILIES[entry.feature.type].validate_increment(
            entry.feature, entry.statistics, fitted.rows, fitted.rows
        ):
            message = f"the statistics of {quote_value(name)} count more rows than `rows` has in some class"
            yield Problem(message, ("fitted", "features", name), at_key=True, hint=hint)
    if (ledger := fitted.ledger) and not (ledger.is_empty or ledger.age):
        # Removals cancel weights that were each rounded to 12 digits.
        magnitude = (
            abs(ledger.older_rows) + sum(abs(entry.rows) for entry in ledger.batches) + fitted.rows.sum()
        )
        if abs(ledger.total_rows - fitted.rows.sum()) > 1e-9 * magnitude:
            listed = format_count(ledger.total_rows, "row")
            message = f"`ledger` lists {listed}, but `rows` adds up to {fitted.rows.sum():,.15g}"
            yield Problem(message, ("fitted", "rows"), hint=hint)


def _iter_example_failures(spec: Spec) -> Iterator[Problem]:
    model = spec.compile()
    for index, example in enumerate(spec.declaration.examples):
        path, title = ("examples", index), f"example {index + 1}"
        try:
            actual, probabilities = model.predict_one(example.row), model.predict_proba_one(example.row)
        except DataError as error:
            yield Problem(f"{title} cannot be scored: {error.reason}", (*path, "row"))
            continue
        expected = example.prediction
        if (actual is None) != (expected is None) or (
            actual != expected and format_key(actual) != format_key(expected)
        ):
            outcome = (
                "no prediction"
                if actual is None
                else f"{quote_value(actual)} (probability {probabilities[actual]:.4g})"
            )
            message = f"{title} expects {quote_value(expected)}, but gets {outcome}"
            yield Problem(message, (*path, "prediction"))
        elif actual is not None and probabilities[actual] < (example.min_probability or 0):
            message = f"{title} gives {quote_value(actual)} a probability of only {probabilities[actual]:.6g}"
            yield Problem(message, (*path, "min_probability"))

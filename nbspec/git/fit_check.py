"""Checking that a stored fit is what some data gives, as `nbspec fit --check` does."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.data.sources import DataSource
from nbspec.fitting.fit import ErrorPolicy
from nbspec.fitting.stable_values import has_same_statistics
from nbspec.spec import Spec

if TYPE_CHECKING:  # a check that passes does not import the diff
    from nbspec.review.diff import Diff


@dataclass(frozen=True, repr=False)
class FitCheck:
    """A spec as it is stored, and after a refit. It is true if `is_current`, and prints what would change."""

    stored: Spec
    refitted: Spec

    @cached_property
    def is_current(self) -> bool:
        """Whether the stored counts are those of the refit, and the stored model is not stale.

        The calibration is not compared, because updates and merges approximate it.
        """
        stored, refitted, declaration = self.stored.fitted, self.refitted.fitted, self.stored.declaration
        if refitted is stored:
            return True
        if not stored or not refitted or stored.find_stale_settings(declaration):
            return False
        return bool(stored.calibration) == bool(refitted.calibration) and has_same_statistics(
            declaration, refitted, stored
        )

    @cached_property
    def diff(self) -> "Diff":
        """The changes from the stored spec to the refit."""
        from nbspec.review.diff import diff_specs

        return diff_specs(self.stored, self.refitted)

    def __bool__(self) -> bool:
        return self.is_current

    def __repr__(self) -> str:
        if self.is_current:
            return "The stored fit is what this data gives."
        if self.diff.state.before:
            return f"The whole fit would be written: {self.diff.state.before}"
        if not self.diff.changed:
            return "The stored counts would change, but not the probabilities."
        from nbspec.review.diff import format_diff_text

        return format_diff_text(self.diff).removesuffix("\n")


def check_fit(
    spec: Spec,
    data: DataSource,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    update: bool = False,
    on_error: ErrorPolicy = "stop",
    allow_repeats: bool = False,
    account: Account | None = None,
) -> FitCheck:
    """Refit `spec` and compare the result with its stored fit, within rounding error. Nothing is written.

    With `update`, the rows are added to the stored fit, so the check passes if it already holds them.
    The other arguments are those of `Spec.fit`.
    """
    refit = spec.update if update else spec.fit
    return FitCheck(
        spec, refit(data, y, sample_weight, on_error=on_error, allow_repeats=allow_repeats, account=account)
    )

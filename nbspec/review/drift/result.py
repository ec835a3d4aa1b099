"""The result of a drift check. Field names are the keys of `nbspec drift --json`."""

from dataclasses import asdict, dataclass
from typing import Any

from nbspec.common.formatting import format_count
from nbspec.review.terminal import PreformattedDisplay


@dataclass(frozen=True)
class Change:
    """A statistic in the fit and in the data: the `share` of the `level`, or a moment, which has no level."""

    statistic: str
    level: str | None
    fit: float
    data: float


@dataclass(frozen=True, kw_only=True)
class FeatureDrift:
    """One feature's drift. A value is None where it does not apply, or the spec does not record it.

    Attributes:
        psi: The population stability index, shrunk to 0 where sampling noise explains it.
        raw_psi: The index before that shrinkage.
        missing_rate, fit_missing_rate: The fraction of missing values in the data, and in the fit.
        unseen_rate: The fraction of rows with an unknown level or, for text, of tokens that are unknown.
        fit_unseen_rate: Its Good-Turing estimate for new rows from the fit's distribution.
        moved: The largest contributions to the index, in descending order.
        statistics: The moments, or the shares of the most frequent cells.
    """

    psi: float | None = 0.0
    raw_psi: float | None = 0.0
    missing_rate: float
    fit_missing_rate: float | None = None
    unseen_rate: float | None = None
    fit_unseen_rate: float | None = None
    moved: tuple[Change, ...] = ()
    statistics: tuple[Change, ...] = ()


@dataclass(frozen=True)
class ClassDrift:
    """A class's prior, its mean probability in the data, and its fraction of the predictions."""

    prior: float
    mean_probability: float
    predicted: float


@dataclass(frozen=True, repr=False)
class DriftReport(PreformattedDisplay):
    """The drift of `rows` rows. `features` is in descending order of PSI. `str` formats it as tables."""

    title: str
    rows: int
    features: dict[str, FeatureDrift]
    classes: dict[str, ClassDrift]
    max_psi: float | None = None

    @property
    def exceeded(self) -> list[str]:
        """The features whose PSI is above `max_psi`."""
        limit = self.max_psi
        return (
            []
            if limit is None
            else [name for name, drift in self.features.items() if (drift.psi or 0) > limit]
        )

    @property
    def passed(self) -> bool:
        """Whether no feature's PSI is above `max_psi`."""
        return not self.exceeded

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `nbspec drift --json` prints."""
        value = {key: item for key, item in asdict(self).items() if key != "title"}
        return value | {"exceeded": self.exceeded}

    def to_html(self) -> str:
        """Return the self-contained page that `nbspec drift --html` writes."""
        from nbspec.review.drift.rendering import render_drift_page  # which imports this module

        return render_drift_page(self)

    def __str__(self) -> str:
        from nbspec.review.drift.rendering import format_drift

        return format_drift(self).rstrip("\n")

    def __repr__(self) -> str:
        name, drift = next(iter(self.features.items()))
        return f"<DriftReport of {format_count(self.rows, 'row')}: PSI {drift.psi or 0:.3f} in {name!r}>"

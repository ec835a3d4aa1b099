"""The options of the scorecard export. This module imports no NumPy, as the command's help loads it."""

from dataclasses import dataclass

from nbspec.export.options import ExportOptions, declare_option


@dataclass(frozen=True, kw_only=True)
class ScorecardOptions(ExportOptions):
    """The scaling of points: `base_points` at `base_odds` to 1 against `positive`, and `pdo` per doubling."""

    positive: str | int | None = declare_option("the event's class.  [default: the rarer one]", None, "CLASS")
    base_points: float = declare_option("the points at the base odds.  [default: 600]", 600.0, "X")
    base_odds: float = declare_option("the odds against the positive class.  [default: 50]", 50.0, "X")
    pdo: float = declare_option("the points that double the odds.  [default: 20]", 20.0, "X")

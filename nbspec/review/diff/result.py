"""The result of comparing two specs. Field names are the keys of `nbspec diff --json`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from nbspec.common.types import Class
from nbspec.definition.settings_diff import SettingChange
from nbspec.review.terminal import PreformattedDisplay

Value = TypeVar("Value", covariant=True)

RARE_LABEL = "(rare)"
CHANGE_TOLERANCE = 1e-12
"""The relative difference, or Hellinger distance, up to which a change is rounding error."""


@dataclass(frozen=True)
class BeforeAfter(Generic[Value]):
    """One quantity in the old and in the new spec."""

    before: Value
    after: Value


@dataclass(frozen=True)
class SetDifference:
    """The names in only the new spec, and those in only the old one."""

    added: tuple[Class, ...] = ()
    removed: tuple[Class, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)


@dataclass(frozen=True)
class LevelDifference(SetDifference):
    """Levels or tokens. Those with too few rows are not in `added` and `removed`, but only counted."""

    rare_added: int = 0
    rare_removed: int = 0

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.rare_added or self.rare_removed)


@dataclass(frozen=True)
class ScoreChange:
    """What a table's cell, or a feature's offset, adds to a class's log odds. A rare level's cell is None."""

    feature: str
    cell: str | None
    class_: Class
    before: float
    after: float


@dataclass(frozen=True)
class BatchChanges:
    """The counts of ledger entries in only one fit, the net change in rows, and the old rows' decay."""

    added: int
    removed: int
    rows: float
    decay: float


@dataclass(frozen=True)
class ClassChange:
    """A class's row count, prior and calibration offset; None on a side that has no such value."""

    class_: Class
    rows: BeforeAfter[float | None]
    prior: BeforeAfter[float | None]
    offset: BeforeAfter[float | None]


@dataclass(frozen=True)
class ParameterChange:
    """One parameter in the data's units. `level` is a level, bin or name; a side that lacks it has None."""

    class_: Class
    parameter: str
    level: str | None
    before: float | None
    after: float | None


@dataclass(frozen=True)
class DistributionShift:
    """`distance` is the maximum Hellinger distance over classes; `shifts` are its largest nameable terms."""

    feature: str
    distance: float
    shifts: tuple[ParameterChange, ...]


@dataclass(frozen=True)
class PredictionChange:
    """The rows with one pair of predictions. None means an abstention, or the side that `invalid` names."""

    before: Class | None
    after: Class | None
    invalid: str | None
    rows: int


@dataclass(frozen=True)
class ChangedRow:
    """A row whose prediction changed, at a 1-based `line` of a text file or else at a 0-based `row`."""

    file: str | None
    line: int | None
    row: int | None
    before: Class | None
    after: Class | None
    invalid: str | None
    probability: BeforeAfter[float | None]
    label: str | None
    values: dict[str, str | None]


@dataclass(frozen=True)
class PredictionComparison:
    """Both models on the same rows. `accuracy` and `log_loss` cover the `labelled` rows, if there are any."""

    rows: int
    flipped: int
    flips: tuple[PredictionChange, ...]
    examples: tuple[ChangedRow, ...]
    labelled: int
    accuracy: BeforeAfter[float] | None
    log_loss: BeforeAfter[float] | None


@dataclass(frozen=True)
class Diff(PreformattedDisplay):
    """The differences between two specs. `str` formats them as tables.

    Attributes:
        state: Each side's compile error, or None. With an error, only the declarations are compared.
        declaration: The settings that changed.
        features: The features that were added or removed.
        classes: The classes that were added or removed.
        priors: The classes whose row count, prior or offset changed.
        levels: By feature, the levels, tokens or columns that were added or removed.
        calibration: By feature, the calibration weights that changed.
        moved: The features whose distribution changed, in descending order of distance.
        scores: The largest changes in corrected tables, pair tables and offsets, grouped by feature.
        batches: How the training data differs, if both fits have a ledger and the ledgers differ.
        data: The comparison of predictions, if data was given.
    """

    state: BeforeAfter[str | None]
    declaration: tuple[SettingChange, ...]
    features: SetDifference
    classes: SetDifference = SetDifference()
    priors: tuple[ClassChange, ...] = ()
    levels: dict[str, LevelDifference] = field(default_factory=dict)
    calibration: dict[str, BeforeAfter[float | None]] = field(default_factory=dict)
    moved: tuple[DistributionShift, ...] = ()
    scores: tuple[ScoreChange, ...] = ()
    batches: BatchChanges | None = None
    data: PredictionComparison | None = None

    @property
    def changed(self) -> bool:
        """Whether the specs differ by more than formatting and rounding."""
        sections = (
            self.declaration,
            self.features,
            self.priors,
            self.levels,
            self.calibration,
            self.moved,
            self.scores,
        )
        return any(sections) or self.state.before != self.state.after

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `nbspec diff --json` prints."""
        value = asdict(self, dict_factory=lambda items: {key.rstrip("_"): item for key, item in items})
        declaration = [change._asdict() for change in self.declaration]
        return {"changed": self.changed, **value, "declaration": declaration}

    def __str__(self) -> str:
        from nbspec.review.diff.rendering import format_diff_text  # which imports this module

        return format_diff_text(self).rstrip("\n")

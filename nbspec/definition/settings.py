"""The table of settings, from which defaults, staleness, merge checks, diffs and freezing are derived.

To add a setting, add it to the JSON Schema and to this table; a test holds the two equal.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from nbspec.common.types import Class
from nbspec.data.cells import WHITESPACE, to_level
from nbspec.engine.tokens import normalize_unicode
from nbspec.errors import KeyPath
from nbspec.families.feature import to_level_set
from nbspec.families.read_only import ReadOnlyDict, ReadOnlyList

RawSettings = Mapping[str, Any]
"""A mapping of a spec that has passed the schema."""


class Affects(Enum):
    """The earliest stage whose result depends on a setting."""

    STATISTICS = auto()
    """`fitted` copies the setting, and a change makes the fit stale."""
    PARAMETERS = auto()
    """The model changes, without a refit."""
    PREDICTION = auto()
    """The same parameters give other scores or predictions."""
    METADATA = auto()
    """The model does not change. A diff reports the setting, and a merge ignores it."""
    STRUCTURE = auto()
    """The key organises the file, and is not compared as a value."""


@dataclass(frozen=True)
class Setting:
    """One key of a spec, of a feature, or of a nested mapping.

    Attributes:
        default: The value when the key is absent.
        normalize: Maps values that mean the same to one JSON value. It is not called on None.
        families: The families that accept the key, or None for all.
        condition: Whether the key has an effect, given the feature's mapping.
        is_inherited: Whether a feature's default is the top-level key of the same name.
        is_type_sensitive: Whether values that Python finds equal, such as 1 and True, differ.
        keep_in_frozen: False if freezing folds the setting into the parameters or the features.
        min_version: The lowest format version that has the key.
        version_2_values: The values that need format version 2, although the key does not.
        version_2_default: The default in a declaration of version 2, if it differs. It is made explicit
            there, so that `fitted` records it.
        statistics_values: The values that affect statistics, although the key's other values do not.
        children: The keys of a nested mapping.
    """

    key: str
    affects: Affects
    default: Any = None
    normalize: Callable[[Any], Any] = lambda value: value
    families: tuple[str, ...] | None = None
    condition: Callable[[RawSettings], bool] | None = None
    is_inherited: bool = False
    is_type_sensitive: bool = False
    keep_in_frozen: bool = True
    min_version: int = 1
    version_2_values: tuple[Any, ...] = ()
    version_2_default: Any = None
    statistics_values: tuple[Any, ...] = ()
    children: Mapping[str, "Setting"] = field(default_factory=dict)

    def normalize_value(self, value: Any) -> Any:
        """Return the canonical form of a raw value, or None for None."""
        return None if value is None else self.normalize(value)

    def get_normalized(self, raw_settings: RawSettings) -> Any:
        """Return the canonical form of this setting in `raw_settings`, or of its default."""
        return self.normalize_value(raw_settings.get(self.key, self.default))

    def is_equal(self, first: Any, second: Any) -> bool:
        """Return whether two normalised values mean the same."""
        return first == second and not (self.is_type_sensitive and repr(first) != repr(second))

    def affects_statistics(self, value: Any) -> bool:
        return self.affects is Affects.STATISTICS or value in self.statistics_values

    def is_applicable(self, raw_settings: RawSettings) -> bool:
        """Return whether the setting can have an effect on the feature with this long-form mapping."""
        if self.families is not None and raw_settings["type"] not in self.families:
            return False
        return self.condition is None or self.condition(raw_settings)


def parse_classes(values: Iterable[Class | float]) -> tuple[Class, ...]:
    """Return class labels. The schema counts 1.0 as an integer, so floats are converted."""
    return tuple(int(value) if isinstance(value, float) else value for value in values)


def _normalize_levels(values: list[object]) -> list[str]:
    return ReadOnlyList(sorted(to_level_set(values))) if values else _EMPTY_LIST


def _normalize_relabel(relabel: RawSettings) -> RawSettings:
    return dict(sorted({label.strip(WHITESPACE): name for label, name in relabel.items()}.items()))


def _normalize_children(table: Mapping[str, Setting], options: RawSettings) -> RawSettings:
    """Return every option that is set or has a default, normalised."""
    values = {key: setting.get_normalized(options) for key, setting in table.items()}
    return ReadOnlyDict({key: value for key, value in values.items() if value is not None})


def _normalize_number_format(options: RawSettings) -> RawSettings:
    decimal = "," if options.get("thousands") == "." else "."
    return _normalize_children(NUMBER_FORMAT_SETTINGS, {"decimal": decimal, **options})


def _normalize_date(options: RawSettings) -> RawSettings:
    since_format = options.get("format") if "since" in options else None
    return _normalize_children(DATE_SETTINGS, {"since_format": since_format, **options})


def _normalize_units(units: str | list[str]) -> list[str]:
    return ReadOnlyList(sorted({units} if isinstance(units, str) else set(units)))


def _normalize_axis_levels(levels: list[object]) -> list[str]:
    return ReadOnlyList(to_level(level) or "" for level in levels)


def _normalize_tokens(options: RawSettings) -> RawSettings:
    normalized = _normalize_children(TOKEN_SETTINGS, options)
    stop_words = {normalize_unicode(word, normalized["lowercase"]) for word in normalized["stop_words"]}
    return ReadOnlyDict(normalized, stop_words=ReadOnlyList(sorted(stop_words)))


def _normalize_number(value: float) -> float:
    return int(value) if float(value).is_integer() else value


def _normalize_empty(value: object) -> object:
    return value or None


def _index_by_key(*settings: Setting) -> dict[str, Setting]:
    return {setting.key: setting for setting in settings}


_EMPTY_LIST: list[str] = ReadOnlyList()
_COUNT_FAMILIES = ("bernoulli", "multinomial")
_DENSITY_FAMILIES = ("gaussian", "lognormal", "poisson")
_COLUMN_FAMILIES = (*_DENSITY_FAMILIES, "categorical", *_COUNT_FAMILIES)

TOKEN_SETTINGS = _index_by_key(
    Setting("lowercase", Affects.STATISTICS, True),
    Setting("min_length", Affects.STATISTICS, 2, int),
    Setting("stop_words", Affects.STATISTICS, _EMPTY_LIST),
    Setting("max_ngram", Affects.STATISTICS, 1, int),
    Setting("binary", Affects.STATISTICS, False),
    Setting("min_count", Affects.STATISTICS, 1, int),
    Setting("min_rows", Affects.STATISTICS, 1, int, keep_in_frozen=False, version_2_default=2),
    Setting("keep_identifiers", Affects.STATISTICS, False, keep_in_frozen=False),
    Setting("word_rules", Affects.STATISTICS, 1, int, min_version=2, version_2_default=2),
    Setting("words", Affects.STATISTICS, True, min_version=2),
    Setting("char_ngrams", Affects.STATISTICS, None, lambda v: ReadOnlyList(map(int, v)), min_version=2),
    Setting("char_scope", Affects.STATISTICS, "word", min_version=2),
    Setting("normalize_length", Affects.STATISTICS, False, min_version=2),
)

NUMBER_FORMAT_SETTINGS = _index_by_key(
    Setting("unit", Affects.STATISTICS, _EMPTY_LIST, _normalize_units),
    Setting("thousands", Affects.STATISTICS),
    Setting("decimal", Affects.STATISTICS),
    Setting("censored", Affects.STATISTICS, False),
)

DATE_SETTINGS = _index_by_key(
    *(Setting(key, Affects.STATISTICS) for key in ("format", "part", "since", "since_format"))
)

# These describe data files and not the model, which scores the same rows alike from any file.
INPUT_SETTINGS = _index_by_key(
    Setting("delimiter", Affects.METADATA),
    Setting("decimal", Affects.METADATA),
    Setting("quote", Affects.METADATA),
    Setting("encoding", Affects.METADATA, "utf-8"),
    Setting("skip_rows", Affects.METADATA, 0),
    Setting("column_names", Affects.METADATA),
    Setting("sheet", Affects.METADATA),
    Setting("escape", Affects.METADATA),
    Setting("non_data_rows", Affects.METADATA),
    Setting("row_names", Affects.METADATA),
)

# In the order in which `fitted`, frozen specs and diffs list them.
SPEC_SETTINGS = _index_by_key(
    Setting("$schema", Affects.STRUCTURE),
    Setting("nbspec", Affects.STRUCTURE),
    Setting("name", Affects.METADATA, normalize=_normalize_empty),
    Setting("description", Affects.METADATA, normalize=_normalize_empty),
    Setting("metadata", Affects.METADATA, normalize=_normalize_empty),
    Setting("target", Affects.STATISTICS),
    Setting("relabel", Affects.STATISTICS, ReadOnlyDict(), _normalize_relabel, is_type_sensitive=True),
    Setting("sample_weight", Affects.STATISTICS, keep_in_frozen=False),
    Setting("missing_values", Affects.STATISTICS, _EMPTY_LIST, _normalize_levels),
    Setting("input", Affects.METADATA, ReadOnlyDict(), _normalize_empty, children=INPUT_SETTINGS),
    Setting("classes", Affects.PARAMETERS, None, lambda v: sorted(parse_classes(v)), is_type_sensitive=True),
    Setting("prior", Affects.PARAMETERS, "empirical"),
    Setting("alpha", Affects.PARAMETERS, 1, _normalize_number, keep_in_frozen=False),
    Setting("on_missing", Affects.PREDICTION, "skip", keep_in_frozen=False),
    Setting("on_unseen", Affects.PREDICTION, "skip", keep_in_frozen=False),
    Setting("var_smoothing", Affects.PARAMETERS, "auto", keep_in_frozen=False),
    Setting("ddof", Affects.PARAMETERS, 0, keep_in_frozen=False),
    Setting("calibrate", Affects.PARAMETERS, False, keep_in_frozen=False),
    Setting("thresholds", Affects.PREDICTION, normalize=_normalize_empty),
    Setting("features", Affects.STRUCTURE),
    Setting("examples", Affects.METADATA, _EMPTY_LIST, _normalize_empty),
    Setting("fitted", Affects.STRUCTURE, keep_in_frozen=False),
)

# A feature's other keys are its family's `parameter_keys`. `column` defaults to the feature's name.
FEATURE_SETTINGS = _index_by_key(
    Setting("type", Affects.STATISTICS, version_2_values=("pair",)),
    Setting("columns", Affects.STATISTICS, None, lambda v: ReadOnlyList(sorted(v)), _COUNT_FAMILIES),
    Setting(
        "column",
        Affects.STATISTICS,
        families=_COLUMN_FAMILIES,
        condition=lambda feature: "columns" not in feature,
    ),
    Setting("axes", Affects.STATISTICS, families=("pair",)),
    Setting(
        "number_format",
        Affects.STATISTICS,
        None,
        _normalize_number_format,
        _COLUMN_FAMILIES,
        min_version=2,
        children=NUMBER_FORMAT_SETTINGS,
    ),
    Setting(
        "date",
        Affects.STATISTICS,
        None,
        _normalize_date,
        (*_DENSITY_FAMILIES, "categorical"),
        min_version=2,
        children=DATE_SETTINGS,
    ),
    Setting("levels", Affects.STATISTICS, None, _normalize_axis_levels, families=()),  # only on an axis
    Setting("edges", Affects.STATISTICS, families=("categorical",)),
    Setting("binarize", Affects.STATISTICS, None, float, ("bernoulli",)),
    Setting("tokens", Affects.STATISTICS, None, _normalize_tokens, _COUNT_FAMILIES, children=TOKEN_SETTINGS),
    Setting("missing_values", Affects.STATISTICS, _EMPTY_LIST, _normalize_levels, is_inherited=True),
    Setting("weight", Affects.PARAMETERS, 1),
    Setting(
        "on_missing",
        Affects.PREDICTION,
        "skip",
        is_inherited=True,
        version_2_values=("level",),
        statistics_values=("level",),
    ),
    Setting("min_density", Affects.PARAMETERS, families=_DENSITY_FAMILIES, min_version=2),
    Setting("monotonic", Affects.PARAMETERS, families=("categorical",), keep_in_frozen=False, min_version=2),
    Setting(
        "complement",
        Affects.PARAMETERS,
        False,
        families=("multinomial",),
        condition=lambda feature: "columns" in feature or "tokens" in feature,
    ),
    Setting(
        "on_unseen",
        Affects.PREDICTION,
        "skip",
        families=("categorical",),
        condition=lambda feature: "edges" not in feature and "date" not in feature,
        is_inherited=True,
    ),
    Setting(
        "alpha",
        Affects.PARAMETERS,
        1,
        _normalize_number,
        ("poisson", "categorical", *_COUNT_FAMILIES),
        is_inherited=True,
        keep_in_frozen=False,
    ),
    Setting("description", Affects.METADATA),
)

AXIS_KEYS = ("column", "number_format", "date", "levels", "edges", "missing_values", "on_missing")

# The keys that hold numbers, in a feature or in `fitted.calibration`, and that version 1 lacks.
VERSION_2_PARAMETER_KEYS = frozenset(["scores", "offset", "counts", "smoothing", "total"])
_VERSION_2_CALIBRATION_KEYS = ("offsets", "corrections")


def select_settings(table: Mapping[str, Setting], *stages: Affects) -> list[Setting]:
    """Return the settings of `table` that affect one of `stages`, in table order."""
    return [setting for setting in table.values() if setting.affects in stages]


def select_statistics_settings(table: Mapping[str, Setting], raw_settings: RawSettings) -> dict[str, Any]:
    """Return the items of `raw_settings` that affect statistics, which `fitted` copies, in table order."""
    return {
        key: raw_settings[key]
        for key, setting in table.items()
        if key in raw_settings and setting.affects_statistics(raw_settings[key])
    }


def get_scoring_keys() -> tuple[str, ...]:
    """Return the top-level keys of a frozen spec that a reader needs to score a record."""
    return tuple(
        key
        for key, setting in SPEC_SETTINGS.items()
        if key in ("nbspec", "features")
        or (setting.keep_in_frozen and setting.affects in (Affects.PARAMETERS, Affects.PREDICTION))
    )


def get_min_version(raw_settings: RawSettings) -> int:
    """Return the lowest format version that has every key of a spec's mapping."""
    return max((version for _, version in iter_version_requirements(raw_settings)), default=1)


def iter_version_requirements(raw_settings: RawSettings) -> Iterator[tuple[KeyPath, int]]:
    """Yield the path and minimum format version of each key of a spec that version 1 lacks."""
    yield from _iter_requirements(SPEC_SETTINGS, raw_settings, ())
    for name, feature in raw_settings.get("features", {}).items():
        if not isinstance(feature, str):
            yield from _iter_requirements(FEATURE_SETTINGS, feature, ("features", name))
            yield from ((("features", name, key), 2) for key in feature if key in VERSION_2_PARAMETER_KEYS)
    calibration = raw_settings.get("fitted", {}).get("calibration", {})
    yield from (
        (("fitted", "calibration", key), 2) for key in _VERSION_2_CALIBRATION_KEYS if key in calibration
    )


def _iter_requirements(
    table: Mapping[str, Setting], raw_settings: RawSettings, path: KeyPath
) -> Iterator[tuple[KeyPath, int]]:
    for key, value in raw_settings.items():
        if setting := table.get(key):
            if setting.min_version > 1 or value in setting.version_2_values:
                yield (*path, key), max(setting.min_version, 2)
            if setting.children:
                yield from _iter_requirements(setting.children, value, (*path, key))

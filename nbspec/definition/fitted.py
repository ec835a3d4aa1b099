"""The `fitted` part of a spec, and whether it still matches the declaration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.common.types import Class, Floats, format_key
from nbspec.data.cells import to_level
from nbspec.definition.calibration import Calibration
from nbspec.definition.declaration import Declaration
from nbspec.definition.features import FeatureParser
from nbspec.definition.ledger import DIGEST_BYTES, Ledger, LedgerEntry
from nbspec.definition.serialization import VectorParser, serialize_arrays
from nbspec.definition.settings import (
    FEATURE_SETTINGS,
    SPEC_SETTINGS,
    Affects,
    RawSettings,
    parse_classes,
    select_settings,
    select_statistics_settings,
)
from nbspec.errors import ErrorCode, KeyPath, Problem, quote_value
from nbspec.families.feature import Feature
from nbspec.families.read_only import ReadOnlyDict, ReadOnlyFields, to_mutable, to_read_only
from nbspec.families.statistics import NamedTable, Statistics, map_vectors, protect_arrays, select_classes


@dataclass(frozen=True, eq=False)
class FeatureStatistics(ReadOnlyFields):
    """A feature's sufficient statistics, and the feature as it was declared when they were computed."""

    feature: Feature
    statistics: Statistics

    def __post_init__(self) -> None:
        object.__setattr__(self, "statistics", protect_arrays(self.statistics))

    def to_dict(self, classes: Sequence[Class]) -> dict[str, Any]:
        """Return the feature's entry in `fitted.features`."""
        settings = to_mutable(select_statistics_settings(FEATURE_SETTINGS, self.feature.raw_settings))
        if "columns" in settings:
            settings["columns"].sort()
        return settings | serialize_arrays(self.statistics, classes, self.feature)


@dataclass(frozen=True, eq=False)
class Fitted(ReadOnlyFields):
    """The result of a fit. Its arrays and mappings are read-only.

    Attributes:
        settings: The top-level settings under which the statistics were computed.
        classes: The order of the last axis of every array.
        rows: The total row weight of each class, of shape (classes,).
        features: The statistics of each learned feature, by name.
        ledger: The batches that the fit holds; None if it was saved without them. An empty ledger stands for
            one batch that is identified by its statistics, which spares a fit of an array any hashing.
    """

    settings: RawSettings
    classes: tuple[Class, ...]
    rows: Floats
    features: Mapping[str, FeatureStatistics]
    calibration: Calibration | None = None
    ledger: Ledger | None = None

    def __post_init__(self) -> None:
        self.rows.setflags(write=False)
        object.__setattr__(self, "settings", to_read_only(self.settings))
        object.__setattr__(self, "features", ReadOnlyDict(self.features))

    @classmethod
    def from_mapping(cls, mapping: RawSettings, problems: list[Problem]) -> "Fitted":
        """Parse a `fitted` mapping that has passed the schema, and append further errors to `problems`."""
        classes, problem_count = parse_classes(mapping["classes"]), len(problems)
        settings = to_read_only(select_statistics_settings(SPEC_SETTINGS, mapping))
        feature_parser, vector_parser = FeatureParser(settings), VectorParser(classes, problems)
        rows = vector_parser.parse_vector(mapping["rows"], ("fitted", "rows"))
        if len(problems) == problem_count and not 0 < sum(rows.tolist()) < float("inf"):
            problems.append(Problem("the sum of `rows` must be finite and > 0", ("fitted", "rows")))
        features = {}
        for name, entry in mapping.get("features", {}).items():
            feature, raw_arrays = feature_parser.parse_feature(name, entry)
            statistics = vector_parser.parse_arrays(feature, raw_arrays, ("fitted", "features", name))
            features[name] = FeatureStatistics(feature, statistics)
        if calibration := mapping.get("calibration"):
            fitted_features = {name: entry.feature for name, entry in features.items()}
            calibration = Calibration.from_mapping(calibration, fitted_features, vector_parser)
        ledger = Ledger.from_mapping(mapping["ledger"], problems) if mapping.get("ledger") else None
        return cls(settings, classes, rows, features, calibration, ledger)

    @cached_property
    def statistics_digest(self) -> int:
        """A hash of the statistics to 24 significant bits, which does not depend on the order of the rows."""
        from hashlib import blake2b

        levels = [to_level(name) or "" for name in self.classes]
        order = sorted(np.flatnonzero(self.rows).tolist(), key=levels.__getitem__)
        names, arrays = [levels[index] for index in order], [self.rows]
        for name, entry in sorted(self.features.items()):
            for _, value in sorted(entry.statistics.items()):
                if isinstance(value, NamedTable):
                    table = value.drop_zero_rows()
                    names += table.names
                    value = table.vectors
                names.append(name)
                arrays.append(value)
        bits = (np.vstack(arrays)[:, order] + 0.0).view(np.uint64)
        rounded = (bits + np.uint64(1 << 27)) >> np.uint64(28)
        content = "\0".join(names).encode(errors="replace") + rounded.astype("<u8").tobytes()
        return int.from_bytes(blake2b(content, digest_size=DIGEST_BYTES).digest())

    def resolve_ledger(self) -> Ledger:
        """Return the ledger. If it is absent or empty, return one whose only batch is the whole fit."""
        if self.ledger and not self.ledger.is_empty:
            return self.ledger
        return Ledger((LedgerEntry(float(self.rows.sum()), self.statistics_digest),))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON value of `fitted`."""
        mapping = {
            **to_mutable(self.settings),
            "classes": list(self.classes),
            **serialize_arrays({"rows": self.rows}, self.classes),
            "features": {name: entry.to_dict(self.classes) for name, entry in self.features.items()},
        }
        if self.calibration:
            features = {name: entry.feature for name, entry in self.features.items()}
            mapping["calibration"] = self.calibration.to_dict(self.classes, features)
        if self.ledger:
            mapping["ledger"] = self.resolve_ledger().to_dict()
        return mapping

    def reorder_classes(self, classes: Sequence[Class]) -> "Fitted":
        """Return the fit over `classes`, matched by their mapping keys. A new class has no rows."""
        if list(map(repr, classes)) == list(map(repr, self.classes)):
            return self
        indices = {format_key(name): index for index, name in enumerate(self.classes)}
        reorder = partial(select_classes, positions=[indices.get(format_key(name), -1) for name in classes])
        features = {
            name: FeatureStatistics(entry.feature, map_vectors(entry.statistics, reorder))
            for name, entry in self.features.items()
        }
        calibration = self.calibration and self.calibration.reorder_classes(reorder)
        return Fitted(self.settings, tuple(classes), reorder(self.rows), features, calibration, self.ledger)

    def find_setting_changes(self, declaration: Declaration) -> Iterator[tuple[str, KeyPath]]:
        """Yield each reason why the statistics do not match `declaration`, with its path there."""
        changed_keys = [
            setting.key
            for setting in select_settings(SPEC_SETTINGS, Affects.STATISTICS)
            if not setting.is_equal(*map(setting.get_normalized, (self.settings, declaration.raw_settings)))
        ]
        for key in changed_keys:
            yield _format_change(key, self.settings, declaration.raw_settings), (key,)
        if declaration.classes and set(map(repr, declaration.classes)) != set(map(repr, self.classes)):
            yield (
                f"`classes` has changed since the fit, which had {format_values(self.classes)}",
                ("classes",),
            )
        for feature in declaration.learned_features:
            path = ("features", feature.name)
            if (entry := self.features.get(feature.name)) is None:
                yield f"{quote_value(feature.name)} was not in the fit", path
            elif entry.feature is not feature:
                changed_key = _find_changed_key(entry.feature, feature)
                if changed_key and changed_key not in changed_keys:
                    change = _format_change(changed_key, entry.feature.raw_settings, feature.raw_settings)
                    yield f"{quote_value(feature.name)}: {change}", path

    def find_stale_settings(self, declaration: Declaration) -> list[Problem]:
        """Return the errors that prevent scoring `declaration` with this fit."""
        causes = list(self.find_setting_changes(declaration))
        if declaration.calibrate and not causes:
            if self.calibration:
                causes += self.calibration.find_setting_changes(declaration)
            else:
                causes.append(("`calibrate` is on, but the fit has no calibration", ("calibrate",)))
        hint = "refit it with `nbspec fit`"
        return [
            Problem(f"the model is stale: {cause}", path, at_key=True, code=ErrorCode.STALE_FIT, hint=hint)
            for cause, path in causes
        ]


def _find_changed_key(old: Feature, new: Feature) -> str | None:
    for key, value in new.statistics_settings.items():
        if not FEATURE_SETTINGS[key].is_equal(old.statistics_settings[key], value):
            return key
    return None


def _format_change(key: str, old: RawSettings, new: RawSettings) -> str:
    before, after = (quote_value(settings[key]) if key in settings else "not set" for settings in (old, new))
    return f"`{key}` is {after}, but was {before} in the fit"

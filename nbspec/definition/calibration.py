"""The `calibration` part of a fit, and whether it still matches the declaration."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

import numpy as np

from nbspec.common.types import Class, Floats
from nbspec.definition.declaration import Declaration
from nbspec.definition.serialization import VectorParser, serialize_arrays, serialize_cells
from nbspec.definition.settings import (
    FEATURE_SETTINGS,
    SPEC_SETTINGS,
    Affects,
    RawSettings,
    select_settings,
)
from nbspec.errors import KeyPath, Problem, quote_value
from nbspec.families.feature import Feature
from nbspec.families.read_only import ReadOnlyDict, ReadOnlyFields, to_mutable, to_read_only
from nbspec.families.statistics import ArrayOrTable, NamedTable, get_vectors, map_vectors, protect_arrays

_PATH = ("fitted", "calibration")
_TOLERANCES = {"weights": 2.1e-6, "offsets": 2.1e-6, "corrections": 1.1e-4}
_SPEC_KEYS = ("var_smoothing", "ddof")  # `alpha` is inherited, and calibration does not depend on `prior`


@dataclass(frozen=True, eq=False)
class Calibration(ReadOnlyFields):
    """What a calibration learned. The first four attributes affect scores; updates need the others.

    Attributes:
        offset: Added to every row's scores, of shape (classes,). Only earlier releases learned one.
        weights: The factor of each learned feature's term.
        offsets: For a feature that is not a table, what each value, count or token adds to the scores.
        corrections: For a table feature, what is added to each weighted cell. It is shaped like the counts.
        rows: The effective number of independent rows of each class; None if it was not recorded.
        information: The Fisher information of the calibrated rows, Σ p(1 − p) for two classes.
        precisions: The Fisher information of each weight.
        variances: The prior variance of each feature's corrections.
        settings: The result of `get_calibration_settings` at the fit; None if it was not recorded.
    """

    offset: Floats
    weights: Mapping[str, float]
    offsets: Mapping[str, Floats] = field(default_factory=dict)
    corrections: Mapping[str, ArrayOrTable] = field(default_factory=dict)
    rows: Floats | None = None
    information: float = 0.0
    precisions: Mapping[str, float] = field(default_factory=dict)
    variances: Mapping[str, float] = field(default_factory=dict)
    settings: RawSettings | None = None

    def __post_init__(self) -> None:
        for vector in (self.offset, self.rows):
            if vector is not None:
                vector.setflags(write=False)
        for name in ("offsets", "corrections"):
            object.__setattr__(self, name, protect_arrays(getattr(self, name)))
        for name in ("weights", "precisions", "variances"):
            object.__setattr__(self, name, ReadOnlyDict(getattr(self, name)))
        object.__setattr__(self, "settings", to_read_only(self.settings))

    @classmethod
    def from_mapping(
        cls, mapping: RawSettings, features: Mapping[str, Feature], parser: VectorParser
    ) -> "Calibration":
        """Parse a mapping that has passed the schema. Further errors go to `parser.problems`."""
        vectors = {
            key: parser.parse_vector(mapping[key], (*_PATH, key))
            for key in ("offset", "rows")
            if key in mapping
        }
        by_feature: dict[str, dict[str, Any]] = {"offsets": {}, "corrections": {}}
        for key, parsed in by_feature.items():
            for name, value in mapping.get(key, {}).items():
                path, feature = (*_PATH, key, name), features.get(name)
                if feature is None or feature.is_table != (key == "corrections"):
                    message = f"{quote_value(name)} is not a fitted feature that can have {key}"
                    parser.problems.append(Problem(message, path, at_key=True))
                elif feature.is_table:
                    parsed[name] = parser.parse_cells(feature, value, path)
                else:
                    parsed[name] = parser.parse_vector(value, path)
        rows = vectors.get("rows")
        return cls(
            offset=vectors.get("offset", np.zeros(len(parser.class_indices))),
            weights=mapping["weights"],
            offsets=by_feature["offsets"],
            corrections=by_feature["corrections"],
            rows=rows,
            information=mapping.get("information", 0.0),
            precisions=mapping.get("precisions", {}),
            variances=mapping.get("variances", {}),
            settings=mapping.get("settings", None if rows is None else {}),
        )

    def to_dict(self, classes: Sequence[Class], features: Mapping[str, Feature]) -> dict[str, Any]:
        """Return the JSON value of `calibration`, without its empty keys."""
        has_offset = self.rows is None or self.offset.any()
        mapping = {
            "settings": to_mutable(self.settings),
            **serialize_arrays({} if self.rows is None else {"rows": self.rows}, classes),
            "information": self.information,
            "offset": has_offset and (self.offset + 0.0).tolist(),
            "weights": dict(self.weights),
            "precisions": dict(self.precisions),
            "variances": dict(self.variances),
            "offsets": {name: (vector + 0.0).tolist() for name, vector in self.offsets.items()},
            "corrections": {
                name: serialize_cells(features[name], cells, classes)
                for name, cells in self.corrections.items()
            },
        }
        return {key: value for key, value in mapping.items() if value or key == "weights"}

    def reorder_classes(self, reorder: Callable[[Floats], Floats]) -> "Calibration":
        """Return the calibration with `reorder` applied to the class axis of every array."""
        return replace(
            self,
            offset=reorder(self.offset),
            offsets=map_vectors(self.offsets, reorder),
            corrections=map_vectors(self.corrections, reorder),
            rows=None if self.rows is None else reorder(self.rows),
        )

    def is_close(self, other: "Calibration") -> bool:
        """Return whether `other`, with the same classes, differs only in how its last digits were rounded."""
        if self.settings != other.settings or (self.rows is None) != (other.rows is None):
            return False
        first, second = self._list_scoring_values(), other._list_scoring_values()
        return first.keys() == second.keys() and all(
            np.shape(value) == np.shape(second[key])
            and np.allclose(value, second[key], 1e-5, _TOLERANCES[key[0]])
            for key, value in first.items()
        )

    def _list_scoring_values(self) -> dict[tuple[str, ...], Floats | float]:
        values: dict[tuple[str, ...], Floats | float] = {("offsets",): self.offset}
        for key in _TOLERANCES:
            for name, value in getattr(self, key).items():
                table = value.sort_rows() if isinstance(value, NamedTable) else None
                values[key, name, *(table.names if table else ())] = table.vectors if table else value
        return values

    def find_setting_changes(self, declaration: Declaration) -> Iterator[tuple[str, KeyPath]]:
        """Yield each reason why the calibration does not match `declaration`, with its path there."""
        if self.weights.keys() != {feature.name for feature in declaration.learned_features}:
            yield "`calibrate` is on, but the fit has no calibration of these features", ("calibrate",)
        elif (self.offsets or self.corrections) and declaration.version < 2:
            yield "the calibration has offsets or corrections, which need `nbspec: 2`", ("nbspec",)
        elif self.settings is not None and self.settings != (
            current := get_calibration_settings(declaration)
        ):
            for key in _SPEC_KEYS:
                if self.settings.get(key) != current.get(key):
                    yield f"`{key}` has changed since the calibration", (key,)
            old, new = self.settings.get("features", {}), current.get("features", {})
            for name in {**old, **new}:
                before, after = old.get(name, {}), new.get(name, {})
                for key in [key for key in {**before, **after} if before.get(key) != after.get(key)][:1]:
                    subject = "its parameters have" if key == "given" else f"`{key}` has"
                    yield f"{quote_value(name)}: {subject} changed since the calibration", ("features", name)


def get_calibration_settings(declaration: Declaration) -> dict[str, Any]:
    """Return the settings that change the calibrated terms but not the counts, where they are not default.

    A feature with given parameters is represented by a digest of its settings and parameters.
    """
    settings = {
        key: value
        for key in _SPEC_KEYS
        if (value := declaration.get_setting(key)) != SPEC_SETTINGS[key].default
    }
    parameter_settings = select_settings(FEATURE_SETTINGS, Affects.PARAMETERS)
    features = {}
    for feature in declaration.features:
        changed = {
            setting.key: to_mutable(value)
            for setting in parameter_settings
            if (value := feature.settings.get(setting.key)) not in (None, setting.default)
        }
        if feature.fixed_parameters is not None:
            changed["given"] = _compute_digest(feature)
        if changed:
            features[feature.name] = changed
    return settings | ({"features": features} if features else {})


def _compute_digest(feature: Feature) -> str:
    digest = blake2b(repr(sorted(feature.columns)).encode(), digest_size=6)
    for _, value in sorted((feature.fixed_parameters or {}).items()):
        digest.update(np.sort(get_vectors(value), axis=None).astype("<f8").tobytes())
    return f"x{digest.hexdigest()}"

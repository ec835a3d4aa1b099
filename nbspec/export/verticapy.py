"""Export a model as JSON that holds the constructor arguments of VerticaPy's NaiveBayes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from nbspec.common.types import format_key
from nbspec.data.cells import BOOLEANS, is_number
from nbspec.definition.settings import (
    FEATURE_SETTINGS,
    SPEC_SETTINGS,
    Affects,
    RawSettings,
    Setting,
)
from nbspec.errors import ErrorCode, Problem, SpecError, quote_value
from nbspec.export.options import NoOptions
from nbspec.export.shared.support_checks import build_feature_problem, validate_spec_transforms
from nbspec.families.feature import to_level_set
from nbspec.spec import Spec, attach_source_locations

ATTRIBUTE_TYPES = ("gaussian", "multinomial", "bernoulli", "categorical")

# Allow lists of the keys of a frozen spec. Any other key must be metadata, or have its default value.
_SUPPORTED_SPEC_KEYS = {"target", "relabel", "missing_values", "classes", "prior"}
_SUPPORTED_FEATURE_KEYS = {"type", "column", "columns", "missing_values", "on_missing", "on_unseen", "weight"}
_SUPPORTED_FEATURE_KEYS |= {"mean", "variance", "probability"}
_SQL_HINT = "export to sql with the dialect vertica"


def export_verticapy(spec: Spec, options: NoOptions) -> str:
    """Return `build_constructor_arguments(spec)` as JSON."""
    return json.dumps(build_constructor_arguments(spec), ensure_ascii=False, indent=2) + "\n"


def build_constructor_arguments(spec: Spec) -> dict[str, Any]:
    """Return `attributes`, `prior` and `classes`. There is one attribute for each column of each feature.

    Raises:
        SpecError: VerticaPy cannot express the spec. Each unsupported setting is named.
    """
    frozen = spec.freeze().to_dict()
    with attach_source_locations(spec):
        if problems := list(_iter_problems(spec, frozen)):
            raise SpecError(problems)
        validate_spec_transforms(spec, "VerticaPy")
    classes = frozen["classes"]
    attributes = [
        {"type": feature["type"], **dict(zip(classes, class_parameters, strict=True))}
        for feature in frozen["features"].values()
        for class_parameters in _list_column_parameters(feature, len(classes))
    ]
    return {"attributes": attributes, "prior": frozen["prior"], "classes": classes}


def _iter_problems(spec: Spec, frozen: RawSettings) -> Iterator[Problem]:
    def build_problem(subject: str, hint: str, *path: str) -> Problem:
        message = f"VerticaPy cannot express {subject}"
        return Problem(message, path, at_key=bool(path), code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint)

    declared_weights = {feature.name: feature.weight for feature in spec.declaration.features}
    for name, feature in frozen["features"].items():
        for reason in _iter_feature_errors(feature, declared_weights[name]):
            yield build_feature_problem("VerticaPy", name, reason)
    if any(feature["weight"] != declared_weights[name] for name, feature in frozen["features"].items()):
        yield build_problem("calibration", f"set `calibrate: false`, or {_SQL_HINT}", "calibrate")
    for key in _iter_unsupported_keys(frozen, SPEC_SETTINGS, _SUPPORTED_SPEC_KEYS):
        yield build_problem(f"`{key}`", f"remove it, or {_SQL_HINT}", key)
    if "type" in map(format_key, frozen["classes"]):
        yield build_problem('a class named "type"', "rename it with `relabel`")


def _iter_unsupported_keys(
    raw_settings: RawSettings, table: Mapping[str, Setting], supported_keys: set[str]
) -> Iterator[str]:
    """Yield each key outside `supported_keys` that can change a score, including keys not in `table`."""
    for key in raw_settings:
        setting = table.get(key)
        has_no_effect = setting and (
            setting.affects in (Affects.METADATA, Affects.STRUCTURE)
            or setting.get_normalized(raw_settings) == setting.get_normalized({})
        )
        if key not in supported_keys and not has_no_effect:
            yield key


def _iter_feature_errors(feature: RawSettings, declared_weight: float) -> Iterator[str]:
    if feature["type"] not in ATTRIBUTE_TYPES:
        yield f"its type is {feature['type']}"
        return
    for key in _iter_unsupported_keys(feature, FEATURE_SETTINGS, _SUPPORTED_FEATURE_KEYS):
        yield f"it has `{key}`"
    if declared_weight != 1:
        yield f"its weight is {declared_weight:g}, not 1"
    if feature["on_missing"] not in ("skip", "error"):
        yield f"it has `on_missing: {feature['on_missing']}`"
    # VerticaPy gives no result for a missing value, but it would read these markers as values.
    markers = to_level_set(feature["missing_values"])
    if feature["type"] != "categorical":
        conflicts = {marker for marker in markers if is_number(marker) or marker in BOOLEANS}
    else:
        conflicts = (
            set() if "edges" in feature else set(markers & to_level_set(feature.get("probability", ())))
        )
    if conflicts:
        yield f"it has {quote_value(min(conflicts))} in `missing_values`"


def _list_column_parameters(feature: RawSettings, class_count: int) -> list[list[Any]]:
    """Return VerticaPy's parameters of a frozen feature, indexed by column and then by class."""
    if feature["type"] == "gaussian":
        moments = zip(feature["mean"], feature["variance"], strict=True)
        return [[{"mu": mean, "sigma_sq": variance} for mean, variance in moments]]
    table = feature["probability"]
    if feature["type"] == "categorical":
        return [[{level: vector[index] for level, vector in table.items()} for index in range(class_count)]]
    return [table[column] for column in feature["columns"]] if "columns" in feature else [table]

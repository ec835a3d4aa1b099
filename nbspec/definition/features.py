"""Building Features from their mappings, with the defaults of the settings table."""

from collections.abc import Iterator
from typing import Any

from nbspec.definition.settings import AXIS_KEYS, FEATURE_SETTINGS, Affects, RawSettings, Setting
from nbspec.engine.parsers import DateDifference, DatePart
from nbspec.errors import KeyPath, Problem
from nbspec.families.feature import Feature
from nbspec.families.read_only import ReadOnlyDict, ReadOnlyList, to_read_only


class FeatureParser:
    """Parses the features of one spec, or of one `fitted` mapping. Defaults are resolved once."""

    def __init__(self, spec_settings: RawSettings) -> None:
        self._is_version_2 = spec_settings.get("nbspec", 1) >= 2
        self._defaults = {
            key: spec_settings.get(key, setting.default) if setting.is_inherited else setting.default
            for key, setting in FEATURE_SETTINGS.items()
        }
        self._statistics_defaults = {
            key: _get_statistics_value(setting, self._defaults[key])
            for key, setting in FEATURE_SETTINGS.items()
            if setting.affects is Affects.STATISTICS or setting.statistics_values
        }

    def parse_feature(self, name: str, mapping: RawSettings | str) -> tuple[Feature, dict[str, Any]]:
        """Return the feature, and the items of `mapping` that are parameters or statistics.

        `mapping` is the long form, or the name of a family.
        """
        explicit_settings, raw_arrays = {}, {}
        settings, statistics_settings = self._defaults.copy(), self._statistics_defaults.copy()
        long_form: RawSettings = {"type": mapping} if isinstance(mapping, str) else mapping
        for key, value in long_form.items():
            if (setting := FEATURE_SETTINGS.get(key)) is None:
                raw_arrays[key] = value
                continue
            if setting.children and self._is_version_2:
                value = _add_version_2_defaults(setting, value)
            explicit_settings[key] = value = to_read_only(value)
            settings[key] = setting.normalize(value) if setting.children else value
            if key in statistics_settings:
                statistics_settings[key] = _get_statistics_value(setting, value)
        axes: tuple[Feature, ...] = ()
        if settings["axes"]:
            inherited = {"type": "categorical"} | {
                key: settings[key] for key in ("missing_values", "on_missing")
            }
            axes = tuple(self.parse_feature(name, inherited | axis)[0] for axis in settings["axes"])
            settings["axes"] = ReadOnlyList(_select_axis_keys(axis.settings) for axis in axes)
            statistics_settings["axes"] = ReadOnlyList(
                _select_axis_keys(axis.statistics_settings) for axis in axes
            )
            columns = tuple(dict.fromkeys(axes[0].columns + axes[1].columns))
        elif not (columns := tuple(settings["columns"] or ())):
            settings["column"] = statistics_settings["column"] = settings["column"] or name
            since = settings["date"] and settings["date"].get("since")
            columns = (settings["column"], since) if since else (settings["column"],)
        mappings = ReadOnlyDict(explicit_settings), ReadOnlyDict(settings), ReadOnlyDict(statistics_settings)
        return Feature(name, settings["type"], columns, *mappings, axes), raw_arrays


def validate_formats(feature: Feature, path: KeyPath) -> Iterator[Problem]:
    """Yield the errors in the `number_format` or `date` of the feature at `path`, and of its axes."""
    for index, axis in enumerate(feature.axes):
        yield from validate_formats(axis, (*path, "axes", index))
    path = (*path, "date" if feature.settings["date"] else "number_format")
    try:
        parser = feature.parser
    except ValueError as error:
        yield Problem(str(error), path)
        return
    if isinstance(parser, DateDifference):
        if feature.columns[0] == feature.columns[1]:
            yield Problem("`since` must name another column", (*path, "since"))
        if not all(
            item.format is None or (item.has_year and item.has_month)
            for item in (parser.format, parser.since_format)
        ):
            yield Problem("`since` needs formats with a year and a month", path)
    elif isinstance(parser, DatePart):
        date_format = parser.format
        has_part = {
            "month": date_format.has_month,
            "weekday": date_format.has_date,
            "hour": date_format.has_time,
        }
        if date_format.format is not None and not has_part[parser.part]:
            yield Problem(f"this `format` does not determine the {parser.part}", (*path, "format"))


def _get_statistics_value(setting: Setting, value: Any) -> Any:
    return setting.normalize_value(value) if setting.affects_statistics(value) else None


def _add_version_2_defaults(setting: Setting, options: RawSettings) -> RawSettings:
    children = setting.children.items()
    defaults = {
        key: child.version_2_default for key, child in children if child.version_2_default is not None
    }
    return {**options, **{key: value for key, value in defaults.items() if key not in options}}


def _select_axis_keys(settings: RawSettings) -> RawSettings:
    return ReadOnlyDict({key: settings[key] for key in AXIS_KEYS if settings[key] is not None})

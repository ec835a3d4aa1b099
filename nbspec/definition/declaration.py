"""The user-written part of a spec: typed access to its settings, and validation beyond the schema."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from nbspec.common.formatting import format_suggestion, format_values
from nbspec.common.types import Class, Floats, format_key
from nbspec.data.cells import WHITESPACE, to_level
from nbspec.definition.features import FeatureParser, validate_formats
from nbspec.definition.serialization import VectorParser
from nbspec.definition.settings import (
    FEATURE_SETTINGS,
    SPEC_SETTINGS,
    RawSettings,
    get_min_version,
    parse_classes,
    select_statistics_settings,
)
from nbspec.document.document import to_json_value
from nbspec.document.schema import VERSION, validate_schema
from nbspec.errors import ErrorCode, KeyPath, Problem, SpecError, quote_value
from nbspec.families import FAMILIES
from nbspec.families.feature import Feature, to_level_set
from nbspec.families.read_only import ReadOnlyDict, ReadOnlyFields, to_mutable, to_read_only

_MINIMAL_SPEC = {"nbspec": VERSION, "features": {"x": "gaussian"}}


class Example(NamedTuple):
    """A row with its expected prediction, and the minimum probability of that class, if any."""

    row: Mapping[str, str | float | bool | None]
    prediction: Class | None
    min_probability: float | None = None


@dataclass(frozen=True, eq=False)
class Declaration(ReadOnlyFields):
    """A spec without `fitted`.

    Attributes:
        raw_settings: The read-only mapping. Other packages use the typed properties, which apply defaults.
        classes: The declared classes, or None if the fit infers them.
        prior: "empirical", "uniform", or an array of shape (classes,).
    """

    raw_settings: RawSettings
    features: tuple[Feature, ...]
    classes: tuple[Class, ...] | None
    prior: Floats | str

    def __post_init__(self) -> None:
        if not isinstance(self.prior, str):
            self.prior.setflags(write=False)

    @classmethod
    def from_mapping(cls, mapping: RawSettings, problems: list[Problem]) -> "Declaration":
        """Parse a mapping that has passed the schema, and append further errors to `problems`."""
        raw_settings = to_read_only({key: value for key, value in mapping.items() if key != "fitted"})
        return cls._from_features(raw_settings, _parse_features(raw_settings, problems), problems)

    @classmethod
    def from_settings(cls, mapping: RawSettings) -> "Declaration":
        """Parse a generated mapping that is known to satisfy the schema. Raise SpecError on other errors."""
        problems: list[Problem] = []
        declaration = cls.from_mapping(mapping, problems)
        if problems:
            raise SpecError(problems)
        return declaration

    @classmethod
    def _from_features(
        cls, raw_settings: RawSettings, features: tuple[Feature, ...], problems: list[Problem]
    ) -> "Declaration":
        classes = parse_classes(raw_settings["classes"]) if "classes" in raw_settings else None
        declaration = cls(raw_settings, features, classes, _parse_prior(raw_settings, problems))
        if classes:
            declaration.resolve_thresholds(classes, problems)
        problems += declaration._validate_columns()
        problems += declaration._validate_labels()
        problems += declaration._validate_feature_groups()
        problems += declaration.validate_monotonic(classes)
        return declaration

    def with_settings(self, **settings: object) -> "Declaration":
        """Return a copy with these top-level settings; None removes one. Raise SpecError if invalid.

        The format version is raised if a setting needs it.
        """
        changes = to_json_value({key: value for key, value in settings.items() if value is not None})
        if problems := validate_schema(_MINIMAL_SPEC | changes):
            raise SpecError(problems)
        retained = {
            key: value for key, value in self.raw_settings.items() if settings.get(key, 0) is not None
        }
        mapping = retained | changes
        raw_settings = to_read_only(mapping | {"nbspec": max(mapping["nbspec"], get_min_version(mapping))})
        if any(key in ("nbspec", "features", "classes") or key in FEATURE_SETTINGS for key in settings):
            return self.from_settings(raw_settings)
        declaration = self._from_features(raw_settings, self.features, problems)
        if problems:
            raise SpecError(problems)
        return declaration

    def select_features(self, names: Collection[str]) -> "Declaration":
        """Return a copy with only the features in `names`, in their declared order, and no examples."""
        selected_names = set(names)
        features = tuple(feature for feature in self.features if feature.name in selected_names)
        raw_features = ReadOnlyDict({f.name: self.raw_settings["features"][f.name] for f in features})
        retained = {key: value for key, value in self.raw_settings.items() if key != "examples"}
        return replace(self, raw_settings=ReadOnlyDict(retained, features=raw_features), features=features)

    def to_dict(self) -> dict[str, Any]:
        """Return a mutable copy of the mapping."""
        return to_mutable(self.raw_settings)

    def get_setting(self, key: str) -> Any:
        """Return the read-only JSON value of a top-level setting, or its default."""
        return self.raw_settings.get(key, SPEC_SETTINGS[key].default)

    @cached_property
    def learned_features(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.fixed_parameters is None)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the features read, in the order of an unlabelled array."""
        if len(self.features) == 1:  # its columns are distinct, and hashing a million of them is slow
            return self.features[0].columns
        return tuple(dict.fromkeys(chain.from_iterable(feature.columns for feature in self.features)))

    @property
    def version(self) -> int:
        """The format version."""
        return int(self.get_setting("nbspec") or 1)

    @property
    def name(self) -> str | None:
        return self.get_setting("name")

    @property
    def description(self) -> str | None:
        return self.get_setting("description")

    @property
    def target(self) -> str | None:
        return self.get_setting("target")

    @property
    def relabel(self) -> Mapping[str, Class]:
        return self.get_setting("relabel")

    @property
    def sample_weight(self) -> str | None:
        return self.get_setting("sample_weight")

    @property
    def missing_values(self) -> frozenset[str]:
        """The levels of the top-level missing-value markers."""
        return to_level_set(self.get_setting("missing_values"))

    @property
    def input_settings(self) -> RawSettings:
        """The keys of `input` that the spec sets."""
        return self.get_setting("input")

    @property
    def var_smoothing(self) -> float | str:
        return self.get_setting("var_smoothing")

    @property
    def ddof(self) -> float:
        return self.get_setting("ddof")

    @property
    def calibrate(self) -> bool:
        return self.get_setting("calibrate")

    @property
    def examples(self) -> tuple[Example, ...]:
        return tuple(Example(**example) for example in self.get_setting("examples"))

    @property
    def statistics_settings(self) -> RawSettings:
        """The top-level settings that affect statistics, as `fitted` copies them."""
        return select_statistics_settings(SPEC_SETTINGS, self.raw_settings)

    @property
    def is_frozen(self) -> bool:
        """Whether the spec can score without a fit."""
        is_empirical = isinstance(self.prior, str) and self.prior == "empirical"
        return not (self.learned_features or is_empirical or self.calibrate)

    def resolve_thresholds(
        self, classes: tuple[Class, ...], problems: list[Problem]
    ) -> Mapping[Class, float] | float | None:
        """Return `thresholds` keyed by class label, and append unknown classes to `problems`."""
        thresholds = self.get_setting("thresholds")
        if not isinstance(thresholds, dict):
            return thresholds
        parser = VectorParser(classes, problems)
        indices = {name: parser.get_class_index(name, ("thresholds",)) for name in thresholds}
        return ReadOnlyDict(
            {classes[index]: thresholds[name] for name, index in indices.items() if index is not None}
        )

    def validate_monotonic(self, classes: tuple[Class, ...] | None) -> list[Problem]:
        """Return the `monotonic` settings that cannot hold. `classes` is None if they are not known yet."""
        problems: list[Problem] = []
        monotonic_features = [feature for feature in self.features if feature.monotonic]
        readers = defaultdict(list)
        for feature in self.features if monotonic_features else ():
            for column in feature.columns if feature.weight else ():
                readers[column].append(feature)
        for feature in monotonic_features:
            path = ("features", feature.name, "monotonic")
            if classes and len(classes) != 2:
                problems.append(
                    Problem(f"`monotonic` needs 2 classes, not {len(classes):,}", path, at_key=True)
                )
            elif classes:
                VectorParser(classes, problems).get_class_index(next(iter(feature.monotonic or ())), path)
            for other in dict.fromkeys(other for column in feature.columns for other in readers[column]):
                if other is not feature:
                    message = f"`monotonic` cannot hold while {quote_value(other.name)} reads the same column"
                    problems.append(Problem(message, path, at_key=True, hint="remove one of the two"))
        return problems

    def find_warnings(self) -> Iterator[Problem]:
        """Yield the settings that are valid but probably unintended."""
        for feature in self.features:
            for problem in FAMILIES[feature.type].find_warnings(feature, self.classes or ()):
                path = ("features", feature.name, *problem.path)
                yield replace(problem, message=f"warning: {problem.message}", path=path)

    def _validate_columns(self) -> Iterator[Problem]:
        target = self.target
        for feature in self.features:
            if target in feature.columns:
                message = (
                    f"{quote_value(feature.name)} reads the target column {quote_value(target)}; remove it"
                )
                yield Problem(message, ("features", feature.name), at_key=True)
        if target and target == self.sample_weight:
            yield Problem("`sample_weight` cannot be the target column", ("sample_weight",))
        delimiter = self.input_settings.get("delimiter")
        if delimiter and delimiter == self.input_settings.get("quote", '"'):
            yield Problem("`delimiter` and `quote` must differ", ("input", "delimiter"))
        for index, example in enumerate(self.examples):
            known_columns = {*self.columns, target, self.sample_weight}
            for column in (column for column in example.row if column not in known_columns):
                hint = format_suggestion(column, self.columns)
                message = f"no feature reads the column {quote_value(column)}{hint}"
                yield Problem(message, ("examples", index, "row", column), at_key=True)

    def _validate_labels(self) -> Iterator[Problem]:
        if not self.classes:
            return
        class_keys = set(map(format_key, self.classes))
        if len({key.strip(WHITESPACE) for key in class_keys}) < len(class_keys):
            message = "two classes differ only in outer spaces, which are trimmed from labels"
            yield Problem(message, ("classes",))
        for label, name in self.relabel.items():
            if format_key(name) not in class_keys and to_level(name) not in class_keys:
                message = f"{quote_value(name)} is not a class; the classes are {format_values(self.classes)}"
                yield Problem(message, ("relabel", label))

    def _validate_feature_groups(self) -> Iterator[Problem]:
        for name, family in FAMILIES.items():
            features = [feature for feature in self.learned_features if feature.type == name]
            for feature, message in family.validate_feature_group(features):
                path = ("features", feature.name)
                yield Problem(f"{quote_value(feature.name)}: {message}", path, at_key=True)


def _parse_features(raw_settings: RawSettings, problems: list[Problem]) -> tuple[Feature, ...]:
    classes = parse_classes(raw_settings.get("classes", ()))
    feature_parser, vector_parser = FeatureParser(raw_settings), VectorParser(classes, problems)
    features = []
    for name, mapping in raw_settings.get("features", {}).items():
        feature, raw_parameters = feature_parser.parse_feature(name, mapping)
        if feature.settings["date"] or feature.settings["number_format"] or feature.axes:
            problems += validate_formats(feature, ("features", name))
        if raw_parameters.keys() == {"offset"}:
            message = "`offset` needs the feature's other parameters"
            problems.append(Problem(message, ("features", name, "offset"), at_key=True))
        if raw_parameters and not classes:
            problems.append(_build_classes_problem(("features", name, next(iter(raw_parameters)))))
        parameters = vector_parser.parse_arrays(
            feature, raw_parameters if classes else {}, ("features", name)
        )
        features.append(replace(feature, fixed_parameters=parameters) if raw_parameters else feature)
    return tuple(features)


def _parse_prior(raw_settings: RawSettings, problems: list[Problem]) -> Floats | str:
    default, problem_count = SPEC_SETTINGS["prior"].default, len(problems)
    if isinstance(value := raw_settings.get("prior", default), str):
        return value
    if "classes" not in raw_settings:
        problems.append(_build_classes_problem(("prior",)))
        return default
    prior = VectorParser(parse_classes(raw_settings["classes"]), problems).parse_vector(value, ("prior",))
    if len(problems) == problem_count and abs(prior.sum() - 1) > 1e-6 + 1e-15:
        problems.append(Problem(f"the prior must sum to 1, not {prior.sum():.9g}", ("prior",)))
    return prior


def _build_classes_problem(path: KeyPath) -> Problem:
    message = "vectors written by hand need `classes` at the top level, which gives their order"
    return Problem(message, path, at_key=True, code=ErrorCode.MISSING_CLASSES)

"""Import a PMML NaiveBayesModel as a spec with fixed parameters.

As the standard specifies, `threshold` replaces the probability of a zero count, and is a floor on densities.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from nbspec.common.account import Account
from nbspec.common.formatting import format_values
from nbspec.common.types import Class
from nbspec.data.cells import BOOLEANS, is_number
from nbspec.errors import Problem, SpecError, quote_value
from nbspec.families.statistics import MAX_CELLS
from nbspec.interop.pmml_elements import PmmlElement, parse_xml, read_half_open_interval
from nbspec.spec import Spec

_NON_MODEL_TAGS = ("Header", "MiningBuildTask", "DataDictionary", "TransformationDictionary", "Extension")
_FAMILY_BY_TAG = {"GaussianDistribution": "gaussian", "PoissonDistribution": "poisson"}

_ProbabilityTable = dict[str, list[float]]  # by level, one probability per class


def read_pmml(content: bytes, file: str, account: Account) -> Spec:
    """Return the spec for a PMML document.

    Args:
        content: The document.
        file: Its name in error messages.
        account: Receives notes and warnings.

    Raises:
        SpecError: The document is invalid, or has a field that a spec cannot express.
    """
    try:
        return Spec.from_dict(_ModelReader(parse_xml(content), account).build_spec_mapping())
    except SpecError as error:
        raise SpecError([_attach_file(problem, file) for problem in error.problems]) from None


def _attach_file(problem: Problem, file: str) -> Problem:
    """Set the problem's file. A problem from spec validation has no line, so its key path is prefixed."""
    prefix = f"{'.'.join(map(str, problem.path))}: " if problem.path else ""
    return replace(problem, file=file, message=prefix + problem.message)


def _find_model(root: PmmlElement) -> PmmlElement:
    if root.tag != "PMML":
        raise root.build_error(f"this is not PMML: the root element is <{root.tag}>")
    models = [child for child in root.find_all("*") if child.tag not in _NON_MODEL_TAGS]
    if [model.tag for model in models] != ["NaiveBayesModel"]:
        tags = format_values(model.tag for model in models) or "no model"
        raise (models or [root])[0].build_error(f"expected exactly one NaiveBayesModel, got {tags}")
    if models[0].get("isScorable") in ("false", "0"):
        raise models[0].build_error("the model has isScorable set to false")
    return models[0]


def _index_by_name(elements: Iterable[PmmlElement]) -> dict[str, PmmlElement]:
    return {element.get_string("name"): element for element in elements}


@dataclass
class _InputSource:
    """The column that a <BayesInput> reads, and the <Discretize> that is applied to it, if any."""

    data_field: PmmlElement
    mining_field: PmmlElement
    type_field: PmmlElement  # the field whose dataType the input's values have
    discretize: PmmlElement | None = None
    values_by_property: dict[str, list[str]] = field(init=False)

    def __post_init__(self) -> None:
        self.values_by_property = {"valid": [], "invalid": [], "missing": []}
        for value in self.data_field.find_all("Value"):
            levels = self.values_by_property.setdefault(value.get("property", "valid"), [])
            levels.append(value.get_level("value", self.data_field))

    @property
    def invalid_value_treatment(self) -> str:
        return self.mining_field.get("invalidValueTreatment", "returnInvalid")


class _ModelReader:
    def __init__(self, root: PmmlElement, account: Account) -> None:
        self.root, self.model, self.account = root, _find_model(root), account
        self.data_fields = _index_by_name(root.get_child("DataDictionary").find_all("DataField"))
        self.mining_fields = _index_by_name(self.model.get_child("MiningSchema").find_all("MiningField"))
        self.derived_fields = _index_by_name(
            root.find_all("TransformationDictionary/DerivedField")
            + self.model.find_all("LocalTransformations/DerivedField")
        )
        self.used_columns: set[str] = set()
        self.threshold = self.model.get_number("threshold", 0, 1)
        self.output = self.model.get_child("BayesOutput")
        if (target := self.output.get_string("fieldName")) not in self.data_fields:
            raise self.output.build_error(f"the target {quote_value(target)} is not in the <DataDictionary>")
        self.target_field = self.data_fields[target]
        self.class_name_by_level = {
            count.get_level("value", self.target_field): count.get_string("value")
            for count in self.output.get_child("TargetValueCounts").find_all("TargetValueCount")
        }

    def build_spec_mapping(self) -> dict[str, Any]:
        class_counts = self._read_class_counts(self.output)
        if not 0 < (total := sum(class_counts)) < math.inf:
            raise self.output.build_error(f"the class counts must have a finite sum > 0, got {total:g}")
        features = self._read_features()
        if floored_names := [name for name, feature in features.items() if "min_density" in feature]:
            self.account.notes.append(
                f"the threshold {self.threshold:g} is the `min_density` of {format_values(floored_names)}, "
                "as the PMML standard requires; remove that key to match R's predict(), which has no floor"
            )
        header = next(iter(self.root.find_all("Header")), self.model)
        metadata = {"name": self.model.get("modelName"), "description": header.get("description")}
        return {
            "nbspec": 2 if floored_names else 1,
            **{key: text for key, text in metadata.items() if text},
            "target": self.target_field.get_string("name"),
            "classes": self._convert_classes(),
            "prior": [count / total for count in class_counts],
            "features": features,
        }

    def _read_features(self) -> dict[str, dict[str, Any]]:
        """Return the features by name, or raise one SpecError with the problems of all inputs."""
        inputs = self.model.get_child("BayesInputs")
        features: dict[str, dict[str, Any]] = {}
        problems: list[Problem] = []
        # PMML 4.1 has no continuous inputs, so R writes them inside <Extension> elements.
        for element in (e for child in inputs.find_all("*") for e in child.find_all("BayesInput") or [child]):
            if element.tag != "BayesInput":
                continue
            name = element.get_string("fieldName")
            try:
                if name in features:
                    raise element.build_error("the field has more than one <BayesInput>")
                if feature := self._read_feature(name, element):
                    features[name] = feature
            except SpecError as error:
                problems += [replace(p, message=f"{quote_value(name)}: {p.message}") for p in error.problems]
        problems = problems or list(self._iter_unused_field_problems())
        if problems or not features:
            raise SpecError(problems) if problems else inputs.build_error("the model has no inputs")
        return features

    def _iter_unused_field_problems(self) -> Iterator[Problem]:
        """An active field without a <BayesInput> is scored in some other way, such as KNIME's <Extension>."""
        for name, element in self.mining_fields.items():
            is_active = element.get("usageType", "active") == "active" and name != self.target_field.get(
                "name"
            )
            if is_active and name not in self.used_columns:
                yield Problem(
                    f"{quote_value(name)}: no <BayesInput> reads this active field, so it cannot be scored",
                    line=element.line,
                    column=element.column,
                    hint='train on plain columns or, if it is unused, set usageType="supplementary"',
                )

    def _convert_classes(self) -> list[Class]:
        """Return the classes in the target's dataType."""
        data_type, levels = self.target_field.get("dataType"), self.class_name_by_level.keys()
        if data_type == "boolean" and levels <= BOOLEANS.keys():
            return [BOOLEANS[level] for level in levels]
        are_integers = all(is_number(x) and x.lstrip("+-").isdigit() and len(x) < 400 for x in levels)
        if data_type in ("integer", "float", "double") and are_integers:
            return [int(level) for level in levels]
        return list(self.class_name_by_level.values())

    def _order_by_class(self, elements: list[PmmlElement]) -> list[PmmlElement | None]:
        """Return one of `elements` per class, or None where a class has none."""
        element_by_level: dict[str, PmmlElement | None] = dict.fromkeys(self.class_name_by_level)
        for element in elements:
            level = element.get_level("value", self.target_field)
            if level not in element_by_level:
                raise element.build_error(f"the class {quote_value(level)} is not in the <BayesOutput>")
            if element_by_level[level] is not None:
                raise element.build_error(f"the class {quote_value(level)} is duplicated")
            element_by_level[level] = element
        return list(element_by_level.values())

    def _read_class_counts(self, parent: PmmlElement) -> list[float]:
        """Return one count per class. PMML may omit a count of 0."""
        counts = self._order_by_class(parent.get_child("TargetValueCounts").find_all("TargetValueCount"))
        return [0.0 if count is None else count.get_number("count", 0) for count in counts]

    def _read_feature(self, name: str, element: PmmlElement) -> dict[str, Any] | None:
        """Return the feature for a <BayesInput>, or None for the placeholder input that R writes."""
        source = self._resolve_source(name, element)
        self.used_columns.add(source.data_field.get_string("name"))
        if source.discretize is not None:
            feature = self._build_binned_feature(source, source.discretize, self._read_table(element, source))
        elif element.find_all("TargetValueStats"):
            feature = self._read_distribution(element.get_child("TargetValueStats"))
            feature |= {"min_density": self.threshold} if self.threshold else {}
        else:
            table = self._read_table(element, source)
            if len(table) == 1 and "missingValueReplacement" in source.mining_field.attrib:
                (probabilities,) = table.values()
                if len(set(probabilities)) == 1:
                    self.account.notes.append(
                        f"skipped {quote_value(name)}, a placeholder that has no effect"
                    )
                    return None
            feature = self._build_categorical_feature(source, table)
        column = source.data_field.get_string("name")
        settings = {"column": column} if column != name else {}
        return {"type": feature["type"], **settings, **self._read_policies(source, feature), **feature}

    def _resolve_source(self, name: str, element: PmmlElement) -> _InputSource:
        """Follow derived fields back to a column. Any may be a <FieldRef>, and one may be a <Discretize>."""
        discretize, type_field, visited_ids = None, None, set()
        derived = next(iter(element.find_all("DerivedField")), self.derived_fields.get(name))
        while derived is not None:
            if id(derived) in visited_ids:
                raise derived.build_error("the derived fields form a cycle")
            visited_ids.add(id(derived))
            expression = derived.get_content()
            if expression.tag == "Discretize" and discretize is None:
                discretize, type_field = expression, derived
            elif expression.tag != "FieldRef":
                message = f"a spec cannot express <{expression.tag}>; compute the column beforehand"
                raise expression.build_error(message)
            if "mapMissingTo" in expression.attrib:
                message = (
                    "a spec cannot express mapMissingTo; remove it, and impute missing values beforehand"
                )
                raise expression.build_error(message)
            name = expression.get_string("field")
            derived = self.derived_fields.get(name)
        if name not in self.data_fields or name not in self.mining_fields:
            message = f"{quote_value(name)} must be in both the <DataDictionary> and the <MiningSchema>"
            raise element.build_error(message)
        data_field = self.data_fields[name]
        type_field = data_field if type_field is None else type_field
        return _InputSource(data_field, self.mining_fields[name], type_field, discretize)

    def _read_policies(self, source: _InputSource, feature: dict[str, Any]) -> dict[str, Any]:
        """Return the feature's keys for missing and unseen values."""
        mining, values, treatment = (
            source.mining_field,
            source.values_by_property,
            source.invalid_value_treatment,
        )
        if "missingValueReplacement" in mining.attrib:
            raise mining.build_error(
                "a spec cannot express missingValueReplacement; remove it, and impute beforehand"
            )
        if (outliers := mining.get("outliers", "asIs")) != "asIs":
            raise mining.build_error(
                f"a spec cannot express outliers={quote_value(outliers)}; handle outliers beforehand"
            )
        has_levels = isinstance(feature.get("probability"), dict)
        is_bounded = bool(source.data_field.find_all("Interval") or (values["valid"] and not has_levels))
        if treatment not in ("returnInvalid", "asIs") and (is_bounded or treatment != "asMissing"):
            raise mining.build_error(
                f"a spec cannot express invalidValueTreatment={quote_value(treatment)}; "
                "handle invalid values beforehand"
            )
        rejects_missing = mining.get("missingValueTreatment") == "returnInvalid"
        has_fixed_levels = has_levels and values["valid"] and treatment != "asIs"
        if treatment == "returnInvalid" and not has_fixed_levels and (is_bounded or values["invalid"]):
            name = quote_value(mining.get_string("name"))
            self.account.warnings.append(
                f"the file declares some values of {name} invalid; the spec scores them"
            )
        markers = values["missing"] + (values["invalid"] if treatment == "asMissing" else [])
        settings = {
            "missing_values": [marker for marker in dict.fromkeys(markers) if marker],
            "on_missing": rejects_missing and "error",
            "on_unseen": has_fixed_levels and (rejects_missing or treatment == "returnInvalid") and "error",
        }
        return {key: value for key, value in settings.items() if value}

    def _read_distribution(self, parent: PmmlElement) -> dict[str, Any]:
        distributions = []
        statistics = self._order_by_class(parent.find_all("TargetValueStat"))
        for level, statistic in zip(self.class_name_by_level, statistics, strict=True):
            if statistic is None:
                raise parent.build_error(f"the class {quote_value(level)} has no distribution")
            distributions.append(statistic.get_content())
        tags = list(dict.fromkeys(distribution.tag for distribution in distributions))
        if len(tags) > 1 or tags[0] not in _FAMILY_BY_TAG:
            raise parent.build_error(
                f"classes must be all gaussian or all poisson, got {format_values(tags)}"
            )
        if _FAMILY_BY_TAG[tags[0]] == "poisson":
            return {"type": "poisson", "rate": [element.get_number("mean", 0) for element in distributions]}
        for element in distributions:
            if not element.get_number("variance", 0):
                raise element.build_error("variance must be > 0, got 0; increase it, or remove the input")
        parameters = {
            key: [element.get_number(key) for element in distributions] for key in ("mean", "variance")
        }
        return {"type": "gaussian", **parameters}

    def _read_table(self, element: PmmlElement, source: _InputSource) -> _ProbabilityTable:
        """Return the <PairCounts>, normalised within each class."""
        if not (pairs := element.find_all("PairCounts")):
            raise element.build_error("<BayesInput> has no <PairCounts>")
        self._validate_table_size(element, len(pairs) + len(source.values_by_property["valid"]))
        counts: dict[str, list[float]] = {}
        for pair in pairs:
            level = pair.get_level("value", source.type_field)
            if level in counts:
                raise pair.build_error(f"two values are both the level {quote_value(level)}; rename one")
            if not level:
                raise pair.build_error(
                    "<PairCounts> has an empty value, which a spec reads as missing; rename it"
                )
            counts[level] = self._read_class_counts(pair)
        totals = [sum(column) for column in zip(*counts.values(), strict=True)]
        return {
            level: [
                count / total if count else self.threshold for count, total in zip(row, totals, strict=True)
            ]
            for level, row in counts.items()
        }

    def _build_categorical_feature(self, source: _InputSource, table: _ProbabilityTable) -> dict[str, Any]:
        if (valid_levels := source.values_by_property["valid"]) and source.invalid_value_treatment != "asIs":
            table = {level: table.get(level) or self._build_uniform_row() for level in valid_levels if level}
        return {"type": "categorical", "probability": table}

    def _build_binned_feature(
        self, source: _InputSource, discretize: PmmlElement, table: _ProbabilityTable
    ) -> dict[str, Any]:
        """A number outside every interval is in the bin `defaultValue` or, without one, has no effect."""
        has_default = "defaultValue" in discretize.attrib
        default_level = discretize.get_level("defaultValue", source.type_field) if has_default else ""
        bins = [
            (*read_half_open_interval(e.get_child("Interval")), e)
            for e in discretize.find_all("DiscretizeBin")
        ]
        self._validate_table_size(discretize, 2 * len(bins))
        level_by_lower_edge, previous_upper = {-math.inf: default_level}, -math.inf
        for lower, upper, element in sorted(bins, key=lambda entry: entry[0]):
            if lower >= upper:
                continue
            if lower < previous_upper:
                message = (
                    "the intervals overlap, and evaluators disagree on which applies; make them disjoint"
                )
                raise element.build_error(message)
            level_by_lower_edge |= {
                lower: element.get_level("binValue", source.type_field),
                upper: default_level,
            }
            previous_upper = upper
        level_by_lower_edge.pop(math.inf, None)
        if len(level_by_lower_edge) == 1:
            level_by_lower_edge[0.0] = level_by_lower_edge[-math.inf]  # a spec needs at least one edge
        rows = [list(table.get(level) or self._build_uniform_row()) for level in level_by_lower_edge.values()]
        return {"type": "categorical", "edges": list(level_by_lower_edge)[1:], "probability": rows}

    def _build_uniform_row(self) -> list[float]:
        """Return the probabilities of a value that has no count in any class."""
        return [self.threshold or 1.0] * len(self.class_name_by_level)

    def _validate_table_size(self, element: PmmlElement, row_count: int) -> None:
        if row_count * len(self.class_name_by_level) > MAX_CELLS:
            raise element.build_error(f"the probability table would have more than {MAX_CELLS:,} cells")

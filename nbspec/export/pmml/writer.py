"""The structure of the PMML document: its data dictionary, softmax, prediction and outputs."""

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.export.pmml.syntax import (
    MAX_FLOAT,
    DerivedFields,
    Element,
    build_call,
    build_element,
    build_map_values,
    build_reduction,
)
from nbspec.export.pmml.terms import IMPOSSIBLE_SCORE, TermBuilder
from nbspec.export.shared.typed_model import TypedModel, find_unused_prefix

_MIN_MARGIN = -1000.0  # its exponential underflows to 0


class PmmlWriter:
    """Builds the document for `typed_model`. A margin is a class's score minus the maximum score."""

    def __init__(self, typed_model: TypedModel) -> None:
        self._typed_model = typed_model
        self._fields = DerivedFields(find_unused_prefix("nb_", typed_model.columns))
        self._target_name = f"{self._fields.prefix}likeliest"
        classes = typed_model.model.classes
        self._class_type = "string"
        if isinstance(classes[0], bool):
            self._class_type = "boolean"
        elif all(isinstance(label, int) and abs(label) < 2**31 for label in classes):
            self._class_type = "integer"

    def build_document(self) -> Element:
        """Return the root element. Raise SpecError for a type that has no handler."""
        application = build_element("Application", name="nbspec")
        return build_element(
            "PMML",
            build_element("Header", application, description="A naive Bayes model"),
            self._build_data_dictionary(),
            self._build_regression_model(),
            xmlns="http://www.dmg.org/PMML-4_4",
            version="4.4",
        )

    def _build_data_dictionary(self) -> Element:
        missing_value = build_element("Value", value="NaN", property="missing")
        labels = {name: {"displayName": text} for name, text in self._typed_model.descriptions.items()}
        fields = [
            build_element("DataField", name=column, optype="categorical", dataType="string")
            if column in self._typed_model.level_columns
            else build_element(
                "DataField",
                missing_value,
                name=column,
                **labels.get(column, {}),
                optype="continuous",
                dataType="double",
            )
            for column in self._typed_model.columns
        ]
        values = [build_element("Value", value=name) for name in self._typed_model.class_names]
        target = build_element(
            "DataField", *values, name=self._target_name, optype="categorical", dataType=self._class_type
        )
        return build_element("DataDictionary", *fields, target, numberOfFields=len(fields) + 1)

    def _build_regression_model(self) -> Element:
        """An invalid row has missing predictors, which makes every result missing."""
        model, add_field = self._typed_model.model, self._fields.add_field
        terms = TermBuilder(self._fields, model.term.constant.tolist())
        for component in self._typed_model.components:
            terms.add_component(component)
        scores = [add_field("score", build_reduction("sum", addends)) for addends in terms.class_terms]
        max_score = add_field("top", build_reduction("max", scores))
        is_overflow = build_call("greaterOrEqual", build_call("abs", max_score), MAX_FLOAT)
        is_invalid = build_reduction("or", [*terms.invalid_conditions, is_overflow])
        is_valid = add_field("valid", build_call("not", is_invalid), "boolean")
        margins = []
        for score in scores:
            margin = build_call("max", build_call("-", score, max_score), _MIN_MARGIN)
            margins.append(add_field("margin", build_call("if", is_valid, margin)))
        class_index = build_call("if", is_valid, self._build_predicted_index(scores, max_score, margins))
        unseen_count = build_call("if", is_valid, build_reduction("sum", terms.unseen_indicators or [0]))
        output = self._build_output(add_field("choice", class_index, "integer"), unseen_count)
        tables = [
            build_element(
                "RegressionTable",
                build_element("NumericPredictor", name=margin.attributes["field"], coefficient=1),
                intercept=0,
                targetCategory=name,
            )
            for name, margin in zip(self._typed_model.class_names, margins, strict=True)
        ]
        mining_fields = [build_element("MiningField", name=column) for column in self._typed_model.columns]
        mining_fields.append(build_element("MiningField", name=self._target_name, usageType="target"))
        return build_element(
            "RegressionModel",
            build_element("MiningSchema", *mining_fields),
            output,
            build_element("LocalTransformations", *self._fields.elements),
            *tables,
            functionName="classification",
            normalizationMethod="softmax",
        )

    def _build_output(self, class_index: Element, unseen_count: Element) -> Element:
        def build_derived_output(name: str, expression: Element, data_type: str, optype: str) -> Element:
            value = self._fields.add_field(name, expression, data_type)
            return build_element(
                "OutputField", value, name=name, optype=optype, dataType=data_type, feature="transformedValue"
            )

        class_names = self._typed_model.class_names
        prediction = build_map_values(class_index, enumerate(class_names), dataType=self._class_type)
        attributes = {"optype": "continuous", "dataType": "double", "feature": "probability"}
        return build_element(
            "Output",
            build_derived_output("prediction", prediction, self._class_type, "categorical"),
            *[
                build_element("OutputField", name=f"p_{name}", **attributes, value=name)
                for name in class_names
            ],
            build_derived_output("n_unseen", unseen_count, "integer", "continuous"),
        )

    def _build_predicted_index(
        self, scores: list[Element], max_score: Element, margins: list[Element]
    ) -> Element:
        """Return the index of the predicted class, or the number of classes if there is no prediction."""
        thresholds, class_count = self._typed_model.thresholds, len(scores)
        if thresholds is not None:
            scores = self._build_candidate_scores(scores, margins, thresholds)
            max_score = self._fields.add_field("top", build_reduction("max", scores))
        min_tied_score = self._fields.add_field("least", build_call("-", max_score, TIE_TOLERANCE))
        tied_indices = [
            build_call("if", build_call("greaterOrEqual", score, min_tied_score), class_index, class_count)
            for class_index, score in enumerate(scores)
        ]
        has_candidate = build_call("greaterThan", max_score, IMPOSSIBLE_SCORE)
        return build_call("if", has_candidate, build_reduction("min", tied_indices), class_count)

    def _build_candidate_scores(
        self, scores: list[Element], margins: list[Element], thresholds: Floats
    ) -> list[Element]:
        """Keep the scores of classes that meet their thresholds or, if none does, of those without one."""
        add_field = self._fields.add_field
        exponentials = [build_call("exp", margin) for margin in margins]
        total = add_field("total", build_reduction("sum", exponentials))
        meets_threshold = {}
        for index in np.flatnonzero(~np.isnan(thresholds)).tolist():
            probability = build_call("/", exponentials[index], total)
            is_above = build_call("greaterOrEqual", probability, thresholds[index] - TIE_TOLERANCE)
            is_possible = build_call("greaterThan", scores[index], IMPOSSIBLE_SCORE)
            meets_threshold[index] = add_field("reached", build_call("and", is_possible, is_above), "boolean")
        any_meets = build_reduction("or", list(meets_threshold.values()))
        none_meets = add_field("none", build_call("not", any_meets), "boolean")
        return [
            add_field(
                "candidate", build_call("if", meets_threshold.get(index, none_meets), score, IMPOSSIBLE_SCORE)
            )
            for index, score in enumerate(scores)
        ]

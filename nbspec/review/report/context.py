"""The values that every report format shows about a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np

from nbspec.common.formatting import format_count
from nbspec.common.types import Class, Floats, Indices, format_key
from nbspec.definition.fitted import Fitted
from nbspec.engine.components import TermComponent
from nbspec.engine.points import find_class_index
from nbspec.families.feature import Feature
from nbspec.review.ranking import FeatureImportance, compute_entropy, rank
from nbspec.spec import Spec

MAX_CHART_CLASSES = 100


@dataclass(frozen=True)
class ReportContext:
    """A fitted or frozen spec, with the derived values that reports share."""

    spec: Spec
    positive: Class | None = None

    @cached_property
    def ranking(self) -> list[FeatureImportance]:
        """The features that the model uses."""
        return [importance for importance in rank(self.spec) if importance.feature.name in self.components]

    @cached_property
    def components(self) -> dict[str, TermComponent]:
        return {component.name: component for component in self.spec.compile().term.components}

    @cached_property
    def positive_index(self) -> int | None:
        """The index of `positive` or, by default, of the less probable of two classes."""
        if self.positive is not None:
            return find_class_index(self.spec.parameters.classes, self.positive)
        return int(self.prior[1] <= self.prior[0]) if len(self.prior) == 2 else None

    @property
    def positive_threshold(self) -> float | None:
        """The probability from which the positive class is predicted, if one number describes that."""
        if (index := self.positive_index) is None:
            return None
        if len(self.prior) > 2 or index in self.thresholds:
            return self.thresholds.get(index)
        return 1 - self.thresholds.get(1 - index, 0.5)

    @cached_property
    def class_names(self) -> list[str]:
        return list(map(format_key, self.spec.parameters.classes))

    @property
    def prior(self) -> Floats:
        return self.spec.parameters.prior

    @cached_property
    def class_row_counts(self) -> Floats | None:
        """The weighted training rows per class, or None without a fit."""
        return self.fitted.rows if self.fitted else None

    @cached_property
    def fitted(self) -> Fitted | None:
        """The fit, in the model's class order."""
        return self.spec.fitted and self.spec.fitted.reorder_classes(self.spec.parameters.classes)

    @cached_property
    def chart_classes(self) -> Indices:
        """The indices of the classes that charts draw."""
        return self.select_top_classes(MAX_CHART_CLASSES)

    def select_top_classes(self, max_count: int) -> Indices:
        """Return the indices of the classes with the highest priors, in class order."""
        return np.sort(np.argsort(-self.prior, kind="stable")[:max_count])

    @cached_property
    def entropy(self) -> float:
        return compute_entropy(self.prior)

    def is_corrected(self, feature: Feature) -> bool:
        """Return whether the calibration has cell corrections for `feature`."""
        fitted = self.spec.fitted
        calibration = fitted.calibration if fitted and self.spec.declaration.calibrate else None
        return calibration is not None and feature.name in calibration.corrections

    def format_weight(self, importance: FeatureImportance) -> str:
        """Return the weight or, for a corrected table, which no one weight describes, an empty string."""
        return "" if self.is_corrected(importance.feature) else f"{importance.weight:.2f}"

    @cached_property
    def has_weights(self) -> bool:
        return any(item.weight != 1 and self.format_weight(item) for item in self.ranking)

    def get_relative_evidence(self, importance: FeatureImportance) -> float:
        """Return the evidence as a fraction of the top feature's, or of 0.01 bits if that is greater."""
        return importance.bits / max(self.ranking[0].bits, 0.01)

    @property
    def title(self) -> str:
        stem = PurePath(self.spec.file or "model").stem.encode(errors="replace").decode()
        return self.spec.declaration.name or stem

    @property
    def description(self) -> str:
        return self.spec.declaration.description or ""

    @property
    def summary_items(self) -> list[str]:
        """Short phrases for the heading, such as "3 classes"."""
        declaration = self.spec.declaration
        items = [f"predicts {declaration.target}"] if declaration.target else []
        items += [
            format_count(len(self.class_names), "class"),
            format_count(len(self.components), "feature"),
        ]
        if self.class_row_counts is None:
            return [*items, "frozen"]
        total = round(float(self.class_row_counts.sum()), 2)
        items.append(
            f"fitted on {format_count(total, 'weighted row' if declaration.sample_weight else 'row')}"
        )
        return [*items, "calibrated"] if declaration.calibrate else items

    @cached_property
    def thresholds(self) -> dict[int, float]:
        """The decision thresholds by class index."""
        model = self.spec.compile()
        thresholds = model.thresholds if isinstance(model.thresholds, Mapping) else {}
        return {index: thresholds[name] for index, name in enumerate(model.classes) if name in thresholds}


def format_family(feature: Feature) -> str:
    """Return a label such as "gaussian", "8 bins + missing, monotonic" or "complement text"."""
    label = "complement" if feature.complement else feature.type
    if feature.axes:
        return f"{' × '.join(map(str, feature.table_shape))} pair"
    if feature.tokens:
        return f"{label} text" + ", character n-grams" * bool(feature.tokens.get("char_ngrams"))
    if feature.edges == ():
        return "presence"
    if feature.edges:
        label = format_count(len(feature.edges) + 1, "bin")
    label += " + missing" * (feature.on_missing == "level")
    date = feature.settings["date"]
    qualifiers = [
        date and date.get("part", "days"),
        "monotonic" * bool(feature.monotonic),
        "floored" * bool(feature.min_density),
    ]
    return ", ".join([label, *filter(None, qualifiers)])

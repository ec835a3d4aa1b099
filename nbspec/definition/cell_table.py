"""The cells of a feature whose term is a lookup, with their labels, final scores and fitted counts."""

from dataclasses import dataclass

import numpy as np

from nbspec.common.types import Floats
from nbspec.definition.fitted import Fitted
from nbspec.engine.components import TermComponent
from nbspec.engine.domains import BOOLEAN
from nbspec.engine.forms import Linear, Table
from nbspec.engine.inputs import CategoricalInput, NumericInput, TableInput
from nbspec.families.feature import Feature
from nbspec.families.statistics import NamedTable, subtract_with_tolerance

_FLAG_LABELS = ("false", "true")


@dataclass(frozen=True, eq=False)
class CellTable:
    """A feature whose term is a lookup. Arrays have the model's classes as their last axis.

    Attributes:
        labels: The label of each cell.
        scores: The final weighted term, of shape (cells, classes).
        counts: The fit's rows, of shape (cells, classes), or None if the parameters are given.
        skipped_counts: The fit's rows that are in no cell, as a value is missing, of shape (classes,).
    """

    labels: tuple[str, ...]
    scores: Floats
    counts: Floats | None
    skipped_counts: Floats | None


def build_cell_table(feature: Feature, component: TermComponent, fitted: Fitted | None) -> CellTable | None:
    """Return the table of levels, bins, a pair or one flag, or None. `fitted` has the model's class order."""
    input, form = component.input, component.weighted_form
    if isinstance(input, TableInput) and isinstance(form, Table):
        labels, scores = input.cell_labels, form.rows
        keys = input.levels if isinstance(input, CategoricalInput) else ()
    elif (
        isinstance(input, NumericInput)
        and isinstance(form, Linear)
        and input.output_domain == BOOLEAN
        and input.value_count == 1
    ):
        is_impossible = np.vstack([form.impossible_if_zero, form.impossible_if_positive])
        scores = np.where(is_impossible, -np.inf, form.constant + form.coefficient * [[0], [1]])
        labels = keys = _FLAG_LABELS
    else:
        return None
    if feature.binarize is not None:
        labels = (f"<= {feature.binarize:.15g}", f"> {feature.binarize:.15g}")
    if not fitted or feature.fixed_parameters is not None or feature.is_vector_valued:
        return CellTable(labels, scores, None, None)
    counts, rows = fitted.features[feature.name].statistics["counts"], fitted.rows
    counts = counts.select_rows(keys) if isinstance(counts, NamedTable) else counts
    return CellTable(labels, scores, counts, subtract_with_tolerance(rows, counts.sum(axis=0)))

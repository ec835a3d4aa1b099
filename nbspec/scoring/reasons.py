"""The text of reason codes: a feature's description or name, with the row's bin, level or token."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nbspec.common.types import Indices
from nbspec.engine.cell_labels import MISSING_LABEL
from nbspec.engine.domains import BOOLEAN
from nbspec.engine.explain.explanation import ContributionLabels
from nbspec.engine.inputs import Input, NumericInput, TableInput
from nbspec.engine.plan import Plan
from nbspec.engine.values import InputMatrix, InputValues


class ReasonLabels:
    """Maps the contribution labels of a plan to reason texts.

    Attributes:
        texts: One text for each contribution label, followed by one for each cell of each discrete feature.
    """

    def __init__(self, plan: Plan, labels: ContributionLabels) -> None:
        descriptions = {item.name: item.description for item in plan.components if item.description}
        titles = [
            " ".join(descriptions[name].split()) if name in descriptions else name for name in labels.features
        ]
        texts = [
            titles[index] + name.removeprefix(labels.features[index])
            for name, index in zip(labels.names, labels.feature_indices.tolist(), strict=True)
        ]
        feature_indices = {name: index for index, name in enumerate(labels.features)}
        # By label: the step and the position there of a discrete feature's value, and its first text.
        self._steps, self._positions, self._starts = np.full((3, len(texts) + 1), -1)
        for step_index, step in enumerate(plan.steps):
            position = 0
            for component in step.components:
                index = feature_indices[component.name]
                if self._steps[index] < 0 and (cell_labels := _get_cell_labels(component.input)):
                    self._steps[index], self._positions[index], self._starts[index] = (
                        step_index,
                        position,
                        len(texts),
                    )
                    texts += [f"{titles[index]}: {label}" for label in (*cell_labels, MISSING_LABEL)]
                position += component.input.value_count
        self.texts = pa.array(texts, pa.string())

    def find_reasons(self, label_indices: Indices, step_values: Sequence[InputValues]) -> Indices:
        """Return indices in `texts` for `label_indices`, of shape (reasons, rows). Both use -1 for none."""
        reason_indices, steps = label_indices.copy(), self._steps[label_indices]
        for step_index, values in enumerate(step_values):
            ranks, rows = np.nonzero(steps == step_index)
            if len(rows):
                labels = label_indices[ranks, rows]
                codes = values.to_dense().x.T if isinstance(values, InputMatrix) else values
                cells = codes[self._positions[labels], rows].astype(np.intp)
                reason_indices[ranks, rows] = self._starts[labels] + cells
        return reason_indices


def _get_cell_labels(input: Input) -> Sequence[str]:
    """Return the label of each code that the input's reader returns, or () if its values are not codes."""
    if isinstance(input, TableInput):
        return input.cell_labels
    is_flag = isinstance(input, NumericInput) and input.output_domain == BOOLEAN and input.value_count == 1
    return ("false", "true") if is_flag else ()

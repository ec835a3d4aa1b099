"""Map between a spec's classes and the labels of `y`, which an estimator must return unchanged."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import column_or_1d

from nbspec.common.formatting import format_values
from nbspec.common.types import Class, format_key
from nbspec.data.cells import InvalidCellError
from nbspec.data.columns import Column, as_column, factorize_column
from nbspec.definition.declaration import Declaration
from nbspec.errors import DataError, quote_value
from nbspec.fitting.labels import LabelParser
from nbspec.interop.sklearn.errors import convert_validation_errors


def to_target_column(y: ArrayLike | None) -> Column:
    """Return `y`, of shape (rows,) or (rows, 1), as a column."""
    if y is None:
        raise DataError("this estimator requires y to be passed, but the target y is None")
    is_flat_list = isinstance(y, list | tuple) and y and not np.ndim(y[0])
    if not (is_flat_list or getattr(y, "ndim", 0) == 1 or hasattr(y, "null_count")):
        with convert_validation_errors():
            y = column_or_1d(y, warn=True)
    return as_column(y, "y")


@dataclass(frozen=True)
class LabelMapping:
    """Each class's original label, keyed by the class's text. If `is_closed`, a new label is an error."""

    label_by_class: Mapping[str, object] = field(default_factory=dict)
    is_closed: bool = False

    def with_labels(self, target: Column, declaration: Declaration, close: bool = False) -> "LabelMapping":
        """Return this mapping extended by the labels in `target`, and closed if `close`."""
        codes, cells = factorize_column(target)
        parser, label_by_class = LabelParser(declaration), dict(self.label_by_class)
        for code in np.flatnonzero(np.bincount(codes, minlength=len(cells))).tolist():
            cell = cells[code]
            label = cell.item() if isinstance(cell, np.generic) else cell
            try:
                if (previous := label_by_class.setdefault(self._parse_label(label, parser), label)) != label:
                    message = f"is the same class as {quote_value(previous)}; use one label for both in y"
                    raise InvalidCellError(message)
            except InvalidCellError as error:
                row = int(np.argmax(codes == code))
                raise DataError(f"{quote_value(label)} {error}", row=row, column="y", value=label) from None
        return LabelMapping(label_by_class, self.is_closed or close)

    def sort_labels(self, classes: Iterable[Class]) -> tuple[NDArray[Any], list[int]]:
        """Return all labels, sorted as scikit-learn's metrics assume, and each class's index among them."""
        defaults = {format_key(name): name for name in classes}
        labels = np.array(list({**defaults, **self.label_by_class}.values()))
        order = np.argsort(labels)
        return labels[order], np.argsort(order)[: len(defaults)].tolist()

    def _parse_label(self, cell: object, parser: LabelParser) -> str:
        """Return the text of the class that `cell` denotes."""
        label = parser.parse_cell(cell)
        if label is None:
            raise InvalidCellError("is a missing label, which scikit-learn cannot score; drop the row")
        if isinstance(cell, float) and cell % 1 and not parser.classes:
            raise InvalidCellError("is not an integer. Unknown label type: continuous; expected class labels")
        if self.is_closed and label.text not in self.label_by_class:
            known_labels = format_values(self.label_by_class.values())
            raise InvalidCellError(f"is not among the `classes` passed to partial_fit, {known_labels}")
        return label.text

"""Parsing the cells of a target column into labels, and mapping labels to classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nbspec.common.formatting import build_suggestion_hint, format_values
from nbspec.common.types import Class, Indices, format_key
from nbspec.data.cells import BOOLEANS, InvalidCellError, is_number, to_level, to_text
from nbspec.definition.declaration import Declaration
from nbspec.errors import DataError, ErrorCode

MAX_CLASSES = 10_000
_MAX_FRACTIONAL_CLASSES = 20
_MAX_CLASSES_FOR_SUGGESTION = 30
_INTEGER_PATTERN = re.compile(r"-?(?:0|[1-9][0-9]{0,200})")

_Value = TypeVar("_Value")


class Label(NamedTuple):
    """A label's text, and the type of its class if all other labels have that type too."""

    text: str
    class_type: type

    @classmethod
    def from_class(cls, name: Class) -> "Label":
        return cls(format_key(name), type(name))


class LabelParser:
    """Parses one cell: applies `missing_values`, then `relabel`, then the classes, if they are fixed.

    `classes` overrides the declared classes, for data that is compared with an existing model.
    """

    def __init__(self, declaration: Declaration, classes: tuple[Class, ...] | None = None) -> None:
        self.classes = classes or declaration.classes
        self._missing_values = declaration.missing_values
        self._relabel = _index_by_text_and_level(declaration.relabel.items())
        self._class_labels = _index_by_text_and_level(
            (name, Label.from_class(name)) for name in self.classes or ()
        )
        self._formatted_classes = format_values(self.classes or ())
        self._hint = "add it to `classes`" if declaration.classes else "fit with rows that have it"
        self._cache: dict[tuple[object, bool], Label | None] = {}  # batches repeat the same few labels

    def parse_cell(self, cell: object, has_native_types: bool = True) -> Label | None:
        """Return the cell's label, or None if it is missing.

        Without `has_native_types`, as in a CSV file, the label's type is inferred from its text.
        Raises InvalidCellError if the classes are fixed and the label is not one of them.
        """
        if type(cell) not in (str, int):
            return self._parse_uncached(cell, has_native_types)
        key = cell, has_native_types
        if key not in self._cache and len(self._cache) < 2 * MAX_CLASSES:
            self._cache[key] = self._parse_uncached(*key)
        return self._cache.get(key) or self._parse_uncached(*key)

    def _parse_uncached(self, cell: object, has_native_types: bool) -> Label | None:
        text, level = to_text(cell), to_level(cell)
        if text is None or level is None or level in self._missing_values:
            return None
        if (name := self._relabel.get(text, self._relabel.get(level))) is not None:
            cell, has_native_types, text, level = name, True, to_text(name) or "", to_level(name) or ""
        if self.classes:
            if label := self._class_labels.get(text) or self._class_labels.get(level):
                return label
            can_suggest = len(self.classes) <= _MAX_CLASSES_FOR_SUGGESTION
            suggestion = build_suggestion_hint(text, map(str, self.classes)) if can_suggest else None
            hint = suggestion or f"{self._hint}, or map it with `relabel`"
            raise InvalidCellError(f"is not one of the classes, {self._formatted_classes}", hint)
        if has_native_types and isinstance(cell, str | bytes):
            return Label(text, str)
        is_boolean = isinstance(cell, bool | np.bool_) if has_native_types else level in BOOLEANS
        return Label(text, bool if is_boolean else int if _INTEGER_PATTERN.fullmatch(level) else str)


def _index_by_text_and_level(pairs: Iterable[tuple[Class, _Value]]) -> dict[str | None, _Value]:
    """Return the values by each key's text and by its normalized level. The text takes precedence."""
    pairs = list(pairs)
    return {to_level(key): value for key, value in pairs} | {to_text(key): value for key, value in pairs}


def infer_classes(labels: Iterable[Label]) -> list[Class]:
    """Return each label's class: an integer or a boolean if all labels have that type, else text."""
    labels = list(labels)
    class_types = {label.class_type for label in labels}
    if class_types == {int}:
        return [int(label.text.partition(".")[0]) for label in labels]
    return [BOOLEANS[label.text.lower()] if class_types == {bool} else label.text for label in labels]


def match_stored_classes(labels: Sequence[Label], stored_classes: Sequence[Class]) -> list[Class]:
    """Return each label's class in an update of a fit that has `stored_classes`.

    Labels such as True, true and TRUE, or 7 and 7.0, get one class if the fit has exactly one such class.
    """
    is_text = isinstance(stored_classes[0], str)
    classes: list[Class] = [label.text for label in labels] if is_text else infer_classes(labels)
    level_counts = Counter(map(to_level, stored_classes))
    spellings = {to_level(name): name for name in (stored_classes if is_text else sorted(classes)[::-1])}
    return [spellings[to_level(name)] if level_counts[to_level(name)] == 1 else name for name in classes]


def encode_labels(labels: Sequence[Label], codes: Indices, classes: Sequence[Class]) -> Indices:
    """Return each row's index in `classes`.

    Args:
        labels: Distinct labels, parsed against fixed `classes` or among those that `classes` came from.
        codes: Each row's index in `labels`, of shape (rows,).
        classes: The classes, in the order of the result's indices.
    """
    class_indices = {Label.from_class(name): index for index, name in enumerate(classes)}
    level_indices = {to_level(name): index for index, name in enumerate(classes)}

    def find_class_index(label: Label) -> int:
        for key in label, Label(label.text, str):  # among text classes, the label 7 is "7"
            if key in class_indices:
                return class_indices[key]
        return level_indices[to_level(label.text)]  # another spelling, such as 7.0 or TRUE

    return np.array(list(map(find_class_index, labels)), np.intp).take(codes)


def validate_discrete_labels(labels: tuple[Label, ...], column: str) -> None:
    """Raise DataError if the distinct labels of `column` look continuous or exceed MAX_CLASSES."""
    if len(labels) <= _MAX_FRACTIONAL_CLASSES:
        return
    texts = [label.text for label in labels]
    if all(map(is_number, texts)) and any(float(text) % 1 for text in texts):
        message = f"the target looks continuous ({format_values(texts, 4)}), but naive Bayes predicts classes"
        hint = "discretize it or, if these are classes, list them under `classes`"
        raise DataError(message, hint=hint, column=column)
    if len(labels) > MAX_CLASSES:
        message = f"the target has more than {MAX_CLASSES:,} different labels"
        raise DataError(
            message, code=ErrorCode.LIMIT_EXCEEDED, hint="check the `target` setting", column=column
        )

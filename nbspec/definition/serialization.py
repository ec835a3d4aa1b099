"""Conversion of vectors and tables between a spec's JSON values and arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbspec.common.formatting import format_count, format_suggestion, format_values
from nbspec.common.types import Class, Floats, format_key
from nbspec.data.cells import to_level
from nbspec.document.schema import MAX_PROBLEMS
from nbspec.errors import KeyPath, Problem, quote_value
from nbspec.families import FAMILIES
from nbspec.families.feature import Feature
from nbspec.families.statistics import MAX_CELLS, ArrayOrTable, NamedTable, Statistics, get_vectors

_COUNT_KEYS = ("rows", "counts", "missing", "total")
_TABLE_KEYS = ("counts", "missing")
_MAX_DENSE_CLASSES = 8

RawVector = list[float] | dict[str, float]


class VectorParser:
    """Parses vectors and tables that have passed the schema, and appends further errors to `problems`."""

    def __init__(self, classes: Sequence[Class], problems: list[Problem]) -> None:
        self.class_indices = {format_key(name): index for index, name in enumerate(classes)}
        self.problems = problems

    def parse_arrays(self, feature: Feature, raw_arrays: Mapping[str, Any], path: KeyPath) -> Statistics:
        """Return a feature's parameters or statistics, and have its family validate them."""
        family, problem_count = FAMILIES[feature.type], len(self.problems)
        arrays: dict[str, ArrayOrTable] = {}
        for key, value in raw_arrays.items():
            key_path = (*path, key)
            if isinstance(value, dict) and (key in _TABLE_KEYS or _is_table(value.values())):
                table = NamedTable(tuple(value), self._parse_table(value, key_path, key))
                has_levels = family.has_levels(feature)
                arrays[key] = self._normalize_levels(table, key_path, feature) if has_levels else table
            elif feature.table_shape and isinstance(value, list):
                arrays[key] = self._parse_nested(value, key_path, key, feature.table_shape)
            else:
                arrays[key] = self.parse_vector(value, key_path)
        if "scores" in arrays:  # null parses as NaN
            scores = get_vectors(arrays["scores"])
            scores[np.isnan(scores)] = -np.inf
        problems = family.validate_feature(feature, arrays if len(self.problems) == problem_count else {})
        self.problems += [replace(problem, path=path + problem.path) for problem in problems]
        return arrays

    def parse_cells(self, feature: Feature, value: Any, path: KeyPath) -> ArrayOrTable:
        """Return numbers in the layout of a table feature's counts: by level, or as (cells, classes)."""
        if isinstance(value, dict) and not feature.table_shape:
            table = NamedTable(tuple(value), self._parse_table(value, path, "corrections"))
            return self._normalize_levels(table, path, feature)
        return self._parse_nested(value, path, "corrections", feature.table_shape or (0,))

    def parse_vector(self, value: RawVector, path: KeyPath, require_all_classes: bool = True) -> Floats:
        """Return an array of shape (classes,), with 0 for a class that is absent or invalid."""
        class_count = len(self.class_indices)
        if isinstance(value, list):
            if len(value) == class_count:
                return np.array(value, float)
            mismatch = f"{format_count(len(value), 'number')} for {format_count(class_count, 'class')}"
            message = f"{mismatch}; give one for each of {format_values(self.class_indices)}"
            self.problems.append(Problem(message, path))
            return np.zeros(class_count)
        unknown_names = [name for name in value if self.get_class_index(name, path) is None]
        absent_names = (
            [name for name in self.class_indices if name not in value] if require_all_classes else []
        )
        if absent_names and not unknown_names:
            self.problems.append(Problem(f"there is no number for class {format_values(absent_names)}", path))
        vector = np.zeros(class_count)
        for name in value.keys() - unknown_names:
            vector[self.class_indices[name]] = value[name]
        return vector

    def get_class_index(self, name: str, path: KeyPath) -> int | None:
        """Return the index of the class that a mapping key names. Report an unknown name and return None."""
        if name not in self.class_indices and len(self.problems) < MAX_PROBLEMS:
            hint = (
                format_suggestion(name, self.class_indices)
                or f"; the classes are {format_values(self.class_indices)}"
            )
            self.problems.append(
                Problem(f"{quote_value(name)} is not a class{hint}", (*path, name), at_key=True)
            )
        return self.class_indices.get(name)

    def _parse_nested(self, cells: list[Any], path: KeyPath, key: str, shape: tuple[int, ...]) -> Floats:
        """Return nested lists of vectors, one level for each axis of `shape`, as (cells, classes)."""
        vector_items = (item for cell in cells if isinstance(cell, list) for item in cell[:1])
        if not isinstance(cells, list) or any(
            isinstance(item, list | dict) != bool(shape[1:]) for item in vector_items
        ):
            self.problems.append(
                Problem(f"{quote_value(key)} must have the layout of the counts", path, True)
            )
            return np.zeros((0, len(self.class_indices)))
        if len(cells) != shape[0]:
            actual = format_count(len(cells), "list" if shape[1:] else "vector")
            message = f"{quote_value(key)} has {actual}, but the bins or levels make {shape[0]} cells"
            self.problems.append(Problem(message, path, at_key=True))
            return np.zeros((0, len(self.class_indices)))
        if not shape[1:]:
            return self._parse_table(dict(enumerate(cells)), path, key)
        return np.vstack([self._parse_nested(row, (*path, i), key, shape[1:]) for i, row in enumerate(cells)])

    def _parse_table(self, table: Mapping[Any, Any], path: KeyPath, key: str) -> Floats:
        class_indices, rows = self.class_indices, list(table.values())
        if len(rows) * len(class_indices) > MAX_CELLS:
            message = f"a table can hold at most {MAX_CELLS:,} numbers"
            self.problems.append(Problem(message, path, at_key=True))
            return np.zeros((0, len(class_indices)))
        row_types, is_counts = set(map(type, rows)), key == "counts"
        are_lists = {issubclass(row_type, list) for row_type in row_types}
        if are_lists == {True} and set(map(len, rows)) == {len(class_indices)}:
            return np.array(rows, float)
        vectors = np.zeros((len(rows), len(class_indices)))
        if are_lists == {False} and is_counts and class_indices.keys() >= set().union(*rows):
            row_indices = np.repeat(np.arange(len(rows)), list(map(len, rows)))
            column_indices = [class_indices[name] for row in rows for name in row]
            vectors[row_indices, column_indices] = [count for row in rows for count in row.values()]
            return vectors
        for vector, (name, value) in zip(vectors, table.items(), strict=True):
            if len(self.problems) < MAX_PROBLEMS:
                vector[:] = self.parse_vector(value, (*path, name), require_all_classes=not is_counts)
        return vectors

    def _normalize_levels(self, table: NamedTable, path: KeyPath, feature: Feature) -> NamedTable:
        keys_by_level: dict[str | None, str] = {}
        for key in table.names:
            level = to_level(key) or ("" if feature.on_missing == "level" else None)
            if level is None or level in keys_by_level:
                reason = (
                    "is empty, which means missing"
                    if level is None
                    else f"is the same as {quote_value(keys_by_level[level])}"
                )
                self.problems.append(
                    Problem(f"the level {quote_value(key)} {reason}", (*path, key), at_key=True)
                )
            keys_by_level[level] = key
        return NamedTable(tuple(keys_by_level), table.vectors)


def _is_table(values: Iterable[object]) -> bool:
    return isinstance(next(iter(values), None), list | dict)


def serialize_arrays(
    arrays: Statistics, classes: Sequence[Class], feature: Feature | None = None
) -> dict[str, Any]:
    """Return JSON values: tables sorted, integral counts as integers, and counts of many classes sparse.

    The cells of a pair, which `feature` identifies, are nested by its first axis.
    """
    serialized = {}
    for key, value in arrays.items():
        table = value.sort_rows() if isinstance(value, NamedTable) else None
        array = table.vectors if table else value
        if key == "counts" and len(classes) > _MAX_DENSE_CLASSES:
            rows = _serialize_sparse_counts(array, classes)
        elif key == "scores":
            rows = serialize_scores(array)
        else:
            rows = _serialize_counts(array) if key in _COUNT_KEYS else (array + 0.0).tolist()  # no -0.0
        if feature and feature.axes:
            width = feature.table_shape[1]
            rows = [rows[start : start + width] for start in range(0, len(rows), width)]
        serialized[key] = dict(zip(table.names, rows, strict=True)) if table else rows
    return serialized


def serialize_scores(scores: Floats) -> list[Any]:
    """Return nested lists, with None for −inf."""
    values = (scores + 0.0).astype(object)
    values[np.isinf(scores)] = None
    return values.tolist()


def serialize_cells(feature: Feature, cells: ArrayOrTable, classes: Sequence[Class]) -> Any:
    """Return the JSON value that `VectorParser.parse_cells` reads."""
    return serialize_arrays({"cells": cells}, classes, feature)["cells"]


def _serialize_sparse_counts(counts: Floats, classes: Sequence[Class]) -> list[Any]:
    rows: list[dict[str, float]] = [{} for _ in counts]
    row_indices, class_indices = np.nonzero(counts)
    class_keys = list(map(format_key, classes))
    values = _serialize_counts(counts[row_indices, class_indices])
    for row_index, class_index, value in zip(
        row_indices.tolist(), class_indices.tolist(), values, strict=True
    ):
        rows[row_index][class_keys[class_index]] = value
    return rows


def _serialize_counts(counts: Floats) -> list[Any]:
    is_integer = (counts % 1 == 0) & (counts < 2**63)
    if is_integer.all():
        return counts.astype(np.int64).tolist()
    integers = np.where(is_integer, counts, 0).astype(np.int64).astype(object)
    return np.where(is_integer, integers, counts).tolist()

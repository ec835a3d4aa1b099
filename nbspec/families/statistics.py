"""Containers and arithmetic for statistics and parameters. The last axis of every array is the class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import numpy as np

from nbspec.common.types import Floats, Mask
from nbspec.families.read_only import ReadOnlyDict

MAX_CELLS = 50_000_000
RELATIVE_TOLERANCE = 1e-12
"""The relative error of a weighted count when the same rows are summed in another order."""


@dataclass(frozen=True, eq=False)
class NamedTable:
    """One class vector per name: `vectors` has shape (names, classes).

    A name is a level, column or token or, during a fit, a (feature index, level) pair.
    """

    names: tuple[Any, ...]
    vectors: Floats

    def select_rows(self, names: Sequence[object]) -> Floats:
        """Return the vectors of `names`, with zeros for a name that is not in the table."""
        if names == self.names:
            return self.vectors
        row_indices = dict(zip(self.names, range(len(self.names)), strict=True))
        selected = np.fromiter(map(row_indices.get, names, repeat(-1)), np.intp, len(names))
        return np.vstack([self.vectors, np.zeros(self.vectors.shape[1])])[selected]

    def filter_rows(self, mask: Mask) -> "NamedTable":
        """Return the rows at which `mask`, of shape (names,), is true."""
        return NamedTable(tuple(compress(self.names, mask.tolist())), self.vectors[mask])

    def drop_zero_rows(self) -> "NamedTable":
        """Return the rows that have a nonzero entry, sorted by name."""
        return self.filter_rows(self.vectors.any(axis=1)).sort_rows()

    def sort_rows(self) -> "NamedTable":
        """Return the table sorted by name."""
        order = sorted(range(len(self.names)), key=self.names.__getitem__)
        return NamedTable(tuple(map(self.names.__getitem__, order)), self.vectors[order])

    def __add__(self, other: "NamedTable") -> "NamedTable":
        if other.names == self.names:
            return NamedTable(self.names, self.vectors + other.vectors)
        row_indices = dict(zip(self.names, range(len(self.names)), strict=True))
        other_indices = [row_indices.setdefault(name, len(row_indices)) for name in other.names]
        vectors = np.zeros((len(row_indices), self.vectors.shape[1]))
        vectors[: len(self.names)] = self.vectors
        vectors[other_indices] += other.vectors
        return NamedTable(tuple(row_indices), vectors)


ArrayOrTable = Floats | NamedTable

Statistics = Mapping[str, Any]
"""Sufficient statistics by their key in `fitted`. The schema fixes which keys are arrays and which tables."""

Parameters = Mapping[str, Any]
"""A distribution's parameters by their key in the spec, in the same containers as Statistics."""


def get_vectors(value: ArrayOrTable) -> Floats:
    """Return an array, or the array of a table."""
    return value.vectors if isinstance(value, NamedTable) else value


def map_vectors(arrays: Statistics, function: Callable[[Floats], Floats]) -> Statistics:
    """Apply `function` to every array, keeping the names of tables."""
    return {
        key: NamedTable(value.names, function(value.vectors))
        if isinstance(value, NamedTable)
        else function(value)
        for key, value in arrays.items()
    }


def protect_arrays(arrays: Statistics) -> Statistics:
    """Clear the writeable flag of every array, in place, and return them in a read-only mapping."""
    for value in arrays.values():
        get_vectors(value).setflags(write=False)
    return ReadOnlyDict(arrays)


def select_classes(vectors: Floats, positions: Sequence[int]) -> Floats:
    """Index the class axis with `positions`, giving zeros where a position is -1."""
    if list(positions) == list(range(vectors.shape[-1])):
        return vectors
    return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], 1))], axis=-1).take(positions, axis=-1)


def subtract_with_tolerance(total: Floats, subtrahend: Floats) -> Floats:
    """Return total − subtrahend, with exactly 0 where they differ by rounding error alone."""
    difference = total - subtrahend
    return np.where(np.abs(difference) <= np.minimum(RELATIVE_TOLERANCE * total, 0.5), 0.0, difference)


def safe_divide(numerator: Floats, denominator: Floats, default: Floats | float = 0.0) -> Floats:
    """Return numerator / denominator, with `default` where the denominator is not positive."""
    if (is_positive := denominator > 0).all():
        return numerator / denominator
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), default)

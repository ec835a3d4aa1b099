"""The reader interface, and the base class of readers that fuse several inputs."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Generic, Protocol, TypeVar

from nbspec.common.types import Indices
from nbspec.data.batch import Batch
from nbspec.data.columns import factorize_column
from nbspec.engine.inputs import Input
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import InputValues

InputType = TypeVar("InputType", bound=Input)


class Reader(Protocol):
    """Applies the rules of one group of inputs to whole batches.

    Attributes:
        columns: The columns of all its inputs, in order.
        keeps_sparse: Whether it reads a sparse matrix without making it dense.
    """

    columns: tuple[str, ...]
    keeps_sparse: bool

    def read(self, batch: Batch, collector: RowErrorCollector) -> InputValues:
        """Read a non-empty batch. Invalid rows go to `collector`, with arbitrary values."""


class FusedReader(Generic[InputType]):
    """The attributes of a reader of several inputs."""

    keeps_sparse = False

    def __init__(self, inputs: Sequence[InputType]) -> None:
        self.inputs = inputs
        self.columns = tuple(chain.from_iterable(input.columns for input in inputs))

    @cached_property
    def features(self) -> list[str]:
        """The feature name of each value."""
        return [input.feature for input in self.inputs for _ in range(input.value_count)]


def factorize_cached(batch: Batch, name: str, collector: RowErrorCollector) -> tuple[Indices, list[object]]:
    """Return `factorize_column` of the column `name`, computed once for all the readers of a block."""
    if name not in collector.parsed_columns:
        collector.parsed_columns[name] = factorize_column(batch.get_column(name))
    return collector.parsed_columns[name]

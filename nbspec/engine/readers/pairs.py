"""The reader for pair inputs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nbspec.common.types import Indices
from nbspec.data.batch import Batch
from nbspec.engine.inputs import BinnedInput, PairInput
from nbspec.engine.readers.levels import CategoricalReader
from nbspec.engine.readers.numbers import BinnedReader
from nbspec.engine.readers.reader import FusedReader
from nbspec.engine.row_errors import RowErrorCollector


class PairReader(FusedReader[PairInput]):
    """Reads pair inputs. A shared axis is read once, and compatible binned axes share a reader."""

    def __init__(self, inputs: Sequence[PairInput]) -> None:
        super().__init__(inputs)
        pair_axes = [[replace(axis, feature="") for axis in input.axes] for input in inputs]
        binned_groups: dict[BinnedInput, list[BinnedInput]] = {}
        self._axis_readers: list[BinnedReader | CategoricalReader] = []
        for axis in dict.fromkeys(chain.from_iterable(pair_axes)):
            if isinstance(axis, BinnedInput):
                binned_groups.setdefault(replace(axis, columns=(), edges=()), []).append(axis)
            else:
                self._axis_readers.append(CategoricalReader([axis]))
        self._axis_readers += map(BinnedReader, binned_groups.values())
        axes_in_order = chain.from_iterable(reader.inputs for reader in self._axis_readers)
        index_by_axis = {axis: index for index, axis in enumerate(axes_in_order)}
        self._axis_indices = [[index_by_axis[axis] for axis in axes] for axes in pair_axes]

    def read(self, batch: Batch, collector: RowErrorCollector) -> Indices:
        """Return cell indices of shape (pairs, rows). A row without evidence has the index `cell_count`."""
        account, collector.account = collector.account, None  # a pair reports no missing or unseen values
        try:
            axis_codes = [
                row for reader in self._axis_readers for row in _read_axes(reader, batch, collector)
            ]
        finally:
            collector.account = account
        codes = np.empty((len(self.inputs), len(batch)), np.int32)
        for input, (first_index, second_index), out in zip(
            self.inputs, self._axis_indices, codes, strict=True
        ):
            first, second, (height, width) = axis_codes[first_index], axis_codes[second_index], input.shape
            np.multiply(first, width, out=out, dtype=np.int32)
            out += second
            np.putmask(out, (first == height) | (second == width), input.cell_count)
        return codes


def _read_axes(
    reader: BinnedReader | CategoricalReader, batch: Batch, collector: RowErrorCollector
) -> Indices:
    codes = reader.read(batch, collector)
    if isinstance(reader, CategoricalReader):
        levels = [(0, label) for label in (*reader.inputs[0].cell_labels, None)]
        collector.observe_levels(reader.columns, codes, levels)
    return codes

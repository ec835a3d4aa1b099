"""The execution plan of a term: its components, fused into readers and kernels, and run block by block.

Every result (probabilities, predictions, explanations and result tables) comes from `Plan.score_block` on
the same blocks, so all of them agree bit for bit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from nbspec.common.account import Account
from nbspec.common.parallel import limit_blas_threads, map_parallel, run_parallel
from nbspec.common.types import Floats, Indices
from nbspec.data.batch import Batch, ColumnIndex, ReadRequest
from nbspec.data.memory import is_positional, to_batch
from nbspec.data.sources import DataSource, as_files, iter_batches
from nbspec.engine.components import FunctionComponent, TermComponent
from nbspec.engine.kernels import KERNELS
from nbspec.engine.readers import create_reader, group_inputs
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.values import InputMatrix, InputValues, NumericArray
from nbspec.errors import DataError, ErrorCode, quote_value

BLOCK_CELLS = 1 << 18

_BLOCK_TOKENS = 1 << 19
_MAX_SERIAL_PRODUCT = 1 << 18  # BLAS runs a smaller matrix product on one thread
_EMPTY_REQUEST = ReadRequest(())

Result = TypeVar("Result")

ScoreFinalizer = Callable[[Floats, RowErrorCollector], Result]
"""Converts a block's (classes, rows) scores, which it may overwrite, to a result."""


@dataclass(slots=True)
class Block:
    """Rows that are scored together, and the (classes, rows) scores of each of the plan's functions."""

    batch: Batch
    function_scores: Sequence[Floats] = ()

    def select_rows(self, rows: slice | Indices) -> "Block":
        return Block(self.batch.select_rows(rows), [scores[:, rows] for scores in self.function_scores])


LazyBlocks = Callable[[], list[Block]]
"""Parses one batch, on any thread, and returns its blocks."""


class Step:
    """Components that share one reader and one kernel. `forms` holds the form that each is evaluated with."""

    @np.errstate(all="ignore")
    def __init__(self, components: list[TermComponent], joint: bool) -> None:
        self.components = components
        self.forms = [
            (component.weighted_form if joint else component.discriminative_form)
            or component.form.zeros_like()
            for component in components
        ]
        self.reader = create_reader([component.input for component in components])
        self._kernel = KERNELS.get_handler(self.forms[0], components[0].name)(self.forms, not joint)
        self._log_base_measure = components[0].log_base_measure if joint else None
        self._weights = np.array([component.weight for component in components])

    def compute_scores(self, values: InputValues) -> Floats:
        """Return the sum of the components, of shape (classes, rows)."""
        scores = self._kernel.compute_scores(values)
        if self._log_base_measure:
            assert isinstance(values, InputMatrix)
            scores += self._log_base_measure(values.to_dense().x) @ self._weights
        return scores


class Plan:
    """Evaluates constant + components + functions on data.

    Args:
        constant: The log prior, of shape (classes,).
        components: The compiled features.
        functions: The user-defined functions.
        request: The columns and settings to read files with.
        layouts: The column orders that an unlabelled array may have. The first of its width is used.
        joint: Compute true joint log-likelihoods. If False, omit what is equal for every class.
    """

    def __init__(
        self,
        constant: Floats,
        components: Sequence[TermComponent],
        functions: Sequence[FunctionComponent] = (),
        request: ReadRequest = _EMPTY_REQUEST,
        layouts: Sequence[tuple[str, ...]] = (),
        joint: bool = False,
    ) -> None:
        self.constant = constant[:, None]
        self.components = components
        self.functions = [function for function in functions if function.weight]
        self.feature_names = [item.name for item in components] + [item.name for item in functions]
        self.request = request
        groups = group_inputs(
            [component.input for component in components],
            [(type(component.form), joint and component.log_base_measure) for component in components],
        )
        self.steps = [Step([components[index] for index in group], joint) for group in groups]
        readers = [step.reader for step in self.steps]
        # Sharing the reader's tuple lets a batch detect by identity that the reader takes the whole array.
        self.layouts = [
            ColumnIndex(next((reader.columns for reader in readers if reader.columns == names), names))
            for names in layouts
        ]
        self._token_readers = [reader for reader in readers if isinstance(reader, TokenReader)]
        self.width = len(constant) + sum(len(reader.columns) for reader in readers)
        self.sparse_width = self.width - sum(len(reader.columns) for reader in readers if reader.keeps_sparse)

    @np.errstate(all="ignore")
    def read_values(self, batch: Batch, collector: RowErrorCollector) -> list[InputValues]:
        """Return the values of each step, or an empty list for a batch with no rows."""
        return [step.reader.read(batch, collector) for step in self.steps] if len(batch) else []

    def compute_scores(
        self, batch: Batch, collector: RowErrorCollector, values: Sequence[InputValues] = ()
    ) -> Floats:
        """Return constant + components, of shape (classes, rows).

        `values` is the result of `read_values`. If it is empty, each step reads its values when it runs.
        """
        total = None
        for index, step in enumerate(self.steps) if len(batch) else ():
            scores = step.compute_scores(values[index] if values else step.reader.read(batch, collector))
            total = scores if total is None else np.add(total, scores, out=total)
        if total is None:
            return np.repeat(self.constant, len(batch), axis=1)
        total += self.constant
        return total

    @np.errstate(all="ignore")
    def score_block(
        self,
        block: Block,
        finalize: ScoreFinalizer[Result],
        collector: RowErrorCollector | None = None,
        values: Sequence[InputValues] = (),
    ) -> Result:
        """Return `finalize` of the block's scores. An invalid row raises, unless `collector` collects all."""
        batch = block.batch
        if len(self.constant) > 8 and len(batch) > 256:
            np.setbufsize(1024)  # stops NumPy from copying score rows into longer runs; errstate restores it
        collector = collector or RowErrorCollector(batch)
        scores = self.compute_scores(batch, collector, values)
        for function_scores in block.function_scores:
            scores += function_scores
        result = finalize(scores, collector)
        if not collector.collect_all_errors:
            collector.raise_first_error()
        return result

    def split_block(self, block: Block) -> list[Block]:
        """Split `block` into cache-sized blocks. The result has at least one, even for no rows."""
        return [block.select_rows(rows) for rows in self._list_row_ranges(block.batch)] or [block]

    def iter_lazy_blocks(
        self, data: DataSource, request: ReadRequest | None = None, account: Account | None = None
    ) -> Iterator[LazyBlocks]:
        """Yield at least one task for `data`, in row order.

        Args:
            data: Files, or data in memory.
            request: Replaces the plan's request, to read additional columns.
            account: Receives the notes and warnings about the files.
        """
        request = request or self.request
        if not (files := as_files(data)):
            if request.passthrough and is_positional(data):
                message = f"an array has no column {quote_value(min(request.passthrough))} to keep"
                raise DataError(
                    message, code=ErrorCode.MISSING_COLUMN, hint="pass a table with named columns"
                )
            batch = to_batch(data, request.columns, self.layouts)
            yield from (partial(list, [block]) for block in self.split_block(self.build_block(batch, data)))
            return
        lazy_batches = iter_batches(files, request, account)
        if not self.functions:
            for lazy_batch in lazy_batches:
                yield partial(lambda parse: self.split_block(Block(parse())), lazy_batch)
            return
        # Functions see all the data at once, so a batch's slice of their scores depends on earlier batches.
        function_scores, row_count = self._evaluate_functions(data), 0
        for lazy_batch in lazy_batches:
            batch = lazy_batch()
            rows = slice(row_count, row_count := row_count + len(batch))
            if all(scores.shape[1] >= row_count for scores in function_scores):
                yield partial(self.split_block, Block(batch, [scores[:, rows] for scores in function_scores]))
        _validate_function_row_counts(function_scores, row_count)

    def build_block(self, batch: Batch, data: DataSource) -> Block:
        """Return `batch`, which holds all rows of `data`, with the scores of the plan's functions."""
        if not self.functions:
            return Block(batch)
        function_scores = self._evaluate_functions(data)
        _validate_function_row_counts(function_scores, len(batch))
        return Block(batch, function_scores)

    def score_data(self, data: DataSource, finalize: ScoreFinalizer[NumericArray]) -> NumericArray:
        """Return the finalised scores of all rows, along the last axis. The first invalid row raises."""
        if type(data) is np.ndarray or not as_files(data):
            return self._score_in_memory(to_batch(data, self.request.columns, self.layouts), data, finalize)

        def score_blocks(lazy_blocks: LazyBlocks) -> list[NumericArray]:
            return [self.score_block(block, finalize) for block in lazy_blocks()]

        with map_parallel(score_blocks, self.iter_lazy_blocks(data)) as results:
            return np.concatenate([array for arrays in results for array in arrays], axis=-1)

    def _score_in_memory(
        self, batch: Batch, data: DataSource, finalize: ScoreFinalizer[NumericArray]
    ) -> NumericArray:
        """The fast path: small data skips the thread setup, and blocks write into one preallocated array."""
        block, row_count = self.build_block(batch, data), len(batch.row_indices)
        if row_count * self.width * len(self.constant) < _MAX_SERIAL_PRODUCT and not self._token_readers:
            return self.score_block(block, finalize)
        row_ranges = self._list_row_ranges(batch)
        if len(row_ranges) == 1:
            with limit_blas_threads():
                return self.score_block(block, finalize)
        empty_result = self.score_block(block.select_rows(slice(0, 0)), finalize)
        out = np.empty((*empty_result.shape[:-1], row_count), empty_result.dtype)

        def score_rows(rows: slice) -> None:
            out[..., rows] = self.score_block(block.select_rows(rows), finalize)

        run_parallel(score_rows, row_ranges)
        return out

    def _list_row_ranges(self, batch: Batch) -> list[slice]:
        width = self.sparse_width if batch.is_sparse else self.width
        block_size = batch.compute_block_size(width, BLOCK_CELLS)
        if token_count := sum(reader.estimate_token_count(batch) for reader in self._token_readers):
            block_size = max(1, min(block_size, int(len(batch) * _BLOCK_TOKENS / token_count)))
        return list(batch.iter_blocks(block_size))

    def _evaluate_functions(self, data: DataSource) -> list[Floats]:
        """Call each function once. Return their weighted scores, each of shape (classes, rows)."""
        function_scores = []
        for function in self.functions:
            scores, class_count = np.asarray(function.function(data), float), len(function.class_indices)
            if scores.shape[1:] != (class_count,):
                message = f"returned an array of shape {scores.shape}; it must return (rows, {class_count})"
                raise DataError(
                    f"the function {quote_value(function.name)} {message}", code=ErrorCode.INVALID_SHAPE
                )
            scores = function.weight * scores[:, function.class_indices]
            if len(invalid_rows := np.flatnonzero(~(scores < np.inf).all(axis=1))):
                message = f"the function {quote_value(function.name)} returned NaN or +inf"
                raise DataError(message, row=int(invalid_rows[0]))
            function_scores.append(scores.T)
        return function_scores


def _validate_function_row_counts(function_scores: Sequence[Floats], row_count: int) -> None:
    for scores in function_scores:
        if scores.shape[1] != row_count:
            raise DataError(
                f"a term's function returned {scores.shape[1]:,} rows for data with {row_count:,}",
                code=ErrorCode.INVALID_SHAPE,
            )

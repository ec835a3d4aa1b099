"""The columns that scoring produces: kept columns, the prediction, probabilities, reasons and errors."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import TypeVar

import numpy as np
import pyarrow as pa

from nbspec.common.account import Account, RowCounts, map_tasks
from nbspec.common.formatting import format_count
from nbspec.common.types import Class, Indices, Mask, format_key
from nbspec.data.batch import Batch, ReadRequest
from nbspec.data.columns import Column
from nbspec.data.output import TableWriter, to_arrow_array
from nbspec.data.sources import DataSource, Files
from nbspec.engine.decision import select_top_k
from nbspec.engine.model import Model, get_explainer, get_predictor
from nbspec.engine.plan import Block, LazyBlocks
from nbspec.engine.points import PointsOptions, build_points_scale, find_class_index
from nbspec.engine.predictor import BlockScores
from nbspec.errors import ErrorCode, NbspecError, quote_value
from nbspec.scoring.reasons import ReasonLabels

Result = TypeVar("Result")


class ResultTable:
    """Scores data into named columns. It is thread-safe. `Model.score_table` documents the options.

    Attributes:
        names: The column names, in order.
    """

    def __init__(
        self,
        model: Model,
        keep: str | Iterable[str] = (),
        top: int | None = None,
        explain: int | None = None,
        on_error: str = "stop",
        toward: Class | None = None,
        points: bool | PointsOptions = False,
    ) -> None:
        if on_error not in ("stop", "blank"):
            raise _build_option_error("on_error", '"stop" or "blank"', on_error)
        self._model, self._collects_errors = model, on_error == "blank"
        self._keep = _validate_column_names(keep)
        self._top_count = min(_validate_count("top", top), len(model.classes))
        self._explains = bool(_validate_count("explain", explain))
        self._reason_count = min(explain, len(get_explainer(model).labels.names)) if explain else 0
        if toward is not None and not explain:
            message, hint = "`toward` selects reasons, and needs `explain`", "give the number of reasons"
            raise NbspecError(message, code=ErrorCode.INVALID_OPTION, hint=hint)
        self._toward_index = None if toward is None else find_class_index(model.classes, toward)
        if not isinstance(points, bool | PointsOptions):
            raise _build_option_error("points", "True, False or a PointsOptions", points)
        self._points_scale = (
            build_points_scale(model.term, None if points is True else points) if points else None
        )
        self.names = self._list_names()

    def build_table(self, data: DataSource, account: Account) -> pa.Table:
        """Return one row for each row of `data`."""
        with self._map_columns(list, data, account) as blocks:
            return pa.table(list(map(_concatenate_chunks, zip(*blocks, strict=True))), self.names)

    def write_rows(self, data: DataSource, writer: TableWriter, account: Account) -> None:
        """Stream one row for each row of `data` to `writer`, in order."""
        with self._map_columns(writer.encode_columns, data, account) as encoded_blocks:
            for encoded in encoded_blocks:
                writer.write(encoded)

    def score_batch(self, batch: Batch, account: Account) -> list[pa.ChunkedArray]:
        """Return one column for each of `names`, on the calling thread. The model has no function terms."""
        blocks = get_predictor(self._model).plan.split_block(Block(batch))
        columns = [self._score_block(block, account) for block in blocks]
        return list(map(_concatenate_chunks, zip(*columns, strict=True)))

    def _list_names(self) -> list[str]:
        names = [*self._keep, "prediction"]
        if self._top_count:
            names += _number_names(("class", "probability"), self._top_count)
        else:
            names += [f"p_{format_key(label)}" for label in self._model.classes]
        names += ["points"] * bool(self._points_scale)
        if self._explains:
            names += ["favoured"] * bool(self._model.thresholds) + ["runner_up", "log_odds", "push_prior"]
            names += [*_number_names(("reason", "push"), self._reason_count), "push_rest"]
        names += ["error"] * self._collects_errors
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            message = f"cannot keep the column {quote_value(duplicates[0])}, as a result has that name"
            raise NbspecError(message, code=ErrorCode.DUPLICATE_COLUMN, hint="rename it")
        return names

    @contextmanager
    def _map_columns(
        self, convert: Callable[[list[Column]], Result], data: DataSource, account: Account
    ) -> Iterator[Iterator[Result]]:
        """Yield an iterator of `convert(columns)` for each block, computed on a thread pool."""
        plan, empty_row_counts = get_predictor(self._model).plan, []

        def score_blocks(lazy_blocks: LazyBlocks, task_account: Account) -> list[Result]:
            blocks = lazy_blocks()
            results = [convert(self._score_block(block, task_account)) for block in blocks]
            if empty_row_count := sum(len(block.batch) for block in blocks) - task_account.rows:
                empty_row_counts.append(empty_row_count)
            return results

        tasks = plan.iter_lazy_blocks(data, self._extend_request(plan.request), account)
        read_ahead = not (isinstance(data, Files) and data.is_interactive)
        with map_tasks(score_blocks, tasks, account, read_ahead) as results:
            yield chain.from_iterable(results)
        if empty_row_counts:
            account.notes.append(
                f"{format_count(sum(empty_row_counts), 'row')} of only separators got an empty result"
            )

    def _extend_request(self, request: ReadRequest) -> ReadRequest:
        request = replace(request, blank_malformed_lines=self._collects_errors)
        if not self._keep:
            return request
        return replace(
            request,
            columns=tuple(dict.fromkeys(request.columns + self._keep)),
            levels=request.levels.difference(self._keep),
            passthrough=frozenset(self._keep).difference(request.columns),
        )

    def _score_block(self, block: Block, account: Account) -> list[Column]:
        """A malformed row, or one of only separators, has null results, so that rows line up."""
        kept_columns = list(map(block.batch.get_column, self._keep))
        if not (empty_rows := block.batch.find_empty_rows()):
            return kept_columns + self._compute_results(block, account)
        data_rows = np.delete(np.arange(len(block.batch)), empty_rows)
        result_indices = np.full(len(block.batch), -1)
        result_indices[data_rows] = np.arange(len(data_rows))
        data_results = self._compute_results(block.select_rows(data_rows), account)
        results = [_take_or_null(column, result_indices) for column in data_results]
        if errors := block.batch.malformed_row_errors:
            messages = results[-1].to_pylist()
            for row in empty_rows:
                messages[row] = errors[int(block.batch.row_indices[row])].reason
            results[-1] = pa.array(messages, pa.string())
            account.add_counts(RowCounts(rows=len(empty_rows), invalid_row_count=len(empty_rows)))
        return kept_columns + results

    def _compute_results(self, block: Block, account: Account) -> list[Column]:
        scored = get_predictor(self._model).score_block(block, account, self._collects_errors, self._explains)
        row_count, probabilities = len(block.batch), scored.compute_probabilities()
        is_invalid = np.isin(np.arange(row_count), list(scored.errors)) if scored.errors else None
        columns = [self._take_classes(scored.predicted_indices)]
        if self._top_count:
            # Classes are ranked by score, because small probabilities all round to 0.
            for class_indices in select_top_k(scored.scores, self._top_count):
                columns.append(self._take_classes(class_indices, is_invalid))
                columns.append(pa.array(probabilities[class_indices, np.arange(row_count)], mask=is_invalid))
        else:
            columns += [
                pa.array(class_probabilities, mask=is_invalid) for class_probabilities in probabilities
            ]
        if self._points_scale:
            columns.append(pa.array(self._points_scale.compute_points(scored.scores), mask=is_invalid))
        if self._explains:
            columns += self._build_reason_columns(scored, is_invalid)
        if self._collects_errors:
            messages = pa.array([error.reason for error in scored.errors.values()], pa.string())
            message_indices = np.full(row_count, -1)
            message_indices[list(scored.errors)] = np.arange(len(messages))
            columns.append(_take_or_null(messages, message_indices))
        return columns

    def _build_reason_columns(self, scored: BlockScores, is_invalid: Mask | None) -> list[Column]:
        """Return the columns from `favoured` or `runner_up` to `push_rest`."""
        explanation = get_explainer(self._model).explain_block(scored, self._toward_index)
        selections = [
            block.select_top_contributions(self._reason_count, self._toward_index is not None)
            for block in explanation.iter_blocks(self._reason_count)
        ]
        label_indices, contributions, remainder = map(np.hstack, zip(*selections, strict=True))
        label_indices[:, list(scored.errors)] = -1
        class_indices = explanation.class_indices[1 if self._model.thresholds else 2 :]
        columns = [self._take_classes(indices, is_invalid) for indices in class_indices]
        columns += [
            pa.array(explanation.log_odds, mask=is_invalid),
            pa.array(explanation.prior, mask=is_invalid),
        ]
        reason_indices = self._reason_labels.find_reasons(label_indices, scored.values)
        for indices, values in zip(reason_indices, contributions, strict=True):
            columns.append(_take_or_null(self._reason_labels.texts, indices))
            columns.append(pa.array(values, mask=_find_negative(indices)))
        return [*columns, pa.array(remainder, mask=is_invalid)]

    def _take_classes(self, class_indices: Indices, is_invalid: Mask | None = None) -> pa.Array:
        if is_invalid is not None:
            class_indices = np.where(is_invalid, -1, class_indices)
        return _take_or_null(self._class_labels, class_indices)

    @cached_property
    def _reason_labels(self) -> ReasonLabels:
        return ReasonLabels(get_predictor(self._model).plan, get_explainer(self._model).labels)

    @cached_property
    def _class_labels(self) -> pa.Array:
        try:
            return pa.array(self._model.classes)
        except (OverflowError, pa.ArrowException):  # an integer beyond int64, or labels of several types
            return pa.array(map(format_key, self._model.classes))


def _validate_count(option: str, count: object) -> int:
    if count is not None and (not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 0):
        raise _build_option_error(option, "an integer >= 0, or None", count)
    return int(count or 0)


def _validate_column_names(keep: object) -> tuple[str, ...]:
    names = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)
    if keep is not None and not all(isinstance(name, str) for name in names):
        raise _build_option_error("keep", "a column name, or a list of them", keep)
    return () if keep is None else tuple(dict.fromkeys(map(str, names)))


def _build_option_error(option: str, expected: str, value: object) -> NbspecError:
    return NbspecError(
        f"`{option}` must be {expected}, not {quote_value(value)}", code=ErrorCode.INVALID_OPTION
    )


def _number_names(names: tuple[str, ...], count: int) -> list[str]:
    return [f"{name}_{rank}" for rank in range(1, count + 1) for name in names]


def _find_negative(indices: Indices) -> Mask | None:
    return indices < 0 if indices.min(initial=0) < 0 else None


def _take_or_null(values: pa.Array, indices: Indices) -> pa.Array:
    """Return `values[indices]`, with null for an index of -1."""
    return values.take(pa.array(indices, mask=_find_negative(indices)))


def _concatenate_chunks(chunks: Sequence[Column]) -> pa.ChunkedArray:
    """Join one column's blocks. If a kept column's type differs between blocks, it is inferred again."""
    arrays = list(map(to_arrow_array, chunks))
    if len({array.type for array in arrays}) > 1:
        arrays = [
            to_arrow_array(np.fromiter(chain.from_iterable(chunk.tolist() for chunk in chunks), object))
        ]
    return pa.chunked_array(arrays)

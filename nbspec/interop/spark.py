"""Fitting and scoring on a Spark DataFrame. Executors run the engine on Arrow batches."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from nbspec.common.account import Account
from nbspec.common.types import Class
from nbspec.data.batch import Batch, find_columns
from nbspec.engine.points import PointsOptions
from nbspec.errors import DataError, ErrorCode, SpecError, quote_value
from nbspec.fitting.fit import Fitter, PartialFit, validate_learnable
from nbspec.scoring.result_table import ResultTable
from nbspec.spec import Spec, collect_warnings, replace_fit

try:
    from pyspark import TaskContext
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.functions import arrow_udf, col
    from pyspark.sql.pandas.types import from_arrow_schema
except ImportError as error:
    raise ImportError(f"{__name__} needs PySpark 4.1 or later; install nbspec's `spark` extra") from error

MAX_MERGE_TASKS = 16
"""The maximum number of tasks that merge partial fits. The driver receives one result from each."""

_MESSAGE_SCHEMA = "partition int, payload binary"
_MIN_BATCH_BYTES = 1 << 22  # amortises the overhead per batch and column; Spark's batches are small


def fit(spec: Spec, df: DataFrame, *, account: Account | None = None) -> Spec:
    """Return what `spec.fit` returns for the rows of `df`, in one pass.

    Args:
        spec: A spec with a `target`.
        df: The rows, with the features' columns, the target and any `sample_weight` column.
        account: Receives row counts and warnings. Without it, warnings are issued as NbspecWarning.
    """
    with collect_warnings(spec, account) as active_account:
        if not spec.declaration.target:
            hint = "add `target: COLUMN` to the spec"
            raise SpecError("a fit needs labels", code=ErrorCode.MISSING_TARGET, hint=hint)
        validate_learnable(spec.declaration)
        fitter = Fitter(spec.declaration)
        tasks = _FitTasks(fitter)
        messages = (
            df.select(*_select_columns(df, fitter.columns))
            .mapInArrow(tasks.fit_partition, _MESSAGE_SCHEMA)
            .repartition("partition")  # without a count, Spark can give small messages to a single task
            .coalesce(MAX_MERGE_TASKS)
            .sortWithinPartitions("partition")  # makes rounding independent of the order of arrival
            .mapInArrow(tasks.merge_messages, _MESSAGE_SCHEMA)
            .collect()
        )
        payloads = (payload for _, payload in sorted(messages))
        total = fitter.merge_all(_deserialize_partial_fits(payloads, active_account))
        return replace_fit(spec, fitter.finalize_fit(total, active_account), active_account)


def score(
    spec: Spec,
    df: DataFrame,
    *,
    on_error: Literal["stop", "blank"] = "stop",
    top: int = 0,
    explain: int = 0,
    toward: Class | None = None,
    points: bool | PointsOptions = False,
) -> DataFrame:
    """Return `df` with the columns of `Model.score_table` appended. It is evaluated lazily.

    Args:
        spec: A fitted or frozen spec.
        df: The rows to score.
        on_error: "stop" fails on an invalid row; "blank" gives it null results and an `error`.
        top: The number of most probable classes to list instead of every probability, or 0.
        explain: The number of reasons to list, or 0.
        toward: With `explain`, list only the reasons that favour this class.
        points: Whether to add the scorecard's points, or their scaling.
    """
    model = spec.compile()
    results = ResultTable(model, top=top, explain=explain, toward=toward, points=points, on_error=on_error)
    column_names = model.columns
    inputs = _select_columns(df, column_names)
    result_names = {name.lower() for name in results.names}  # Spark's identifiers are case-insensitive
    if duplicates := [name for name in df.columns if name.lower() in result_names]:
        raise DataError(
            "a result column has the same name",
            column=duplicates[0],
            code=ErrorCode.DUPLICATE_COLUMN,
            hint="rename or drop it",
        )

    def score_columns(*columns: pa.Array) -> pa.Array:
        try:
            arrays = results.score_batch(_build_batch(column_names, columns), Account())
        except DataError as error:
            raise _strip_row_index(error) from None
        return pa.StructArray.from_arrays([array.combine_chunks() for array in arrays], results.names)

    empty_result = score_columns(*[pa.nulls(0, pa.string())] * len(column_names))
    score_udf = arrow_udf(score_columns, from_arrow_schema(pa.schema(empty_result.type)))
    struct_name = "_" * (1 + max(map(len, df.columns)))  # longer than every column name
    return df.withColumn(struct_name, score_udf(*inputs)).select("*", f"{struct_name}.*").drop(struct_name)


@dataclass(frozen=True)
class _FitTasks:
    """The functions that executors run. A payload is a pickled (PartialFit, Account), or a DataError."""

    fitter: Fitter

    def fit_partition(self, record_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        account = Account()
        batches = (
            _build_batch(self.fitter.columns, rows.columns) for rows in _coalesce_batches(record_batches)
        )
        yield self._build_message((self.fitter.fit_batch(batch, account) for batch in batches), account)

    def merge_messages(self, messages: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        account = Account()
        payloads = (payload.as_py() for batch in messages for payload in batch["payload"])
        yield self._build_message(_deserialize_partial_fits(payloads, account), account)

    def _build_message(self, partial_fits: Iterable[PartialFit | None], account: Account) -> pa.RecordBatch:
        try:
            payload = pickle.dumps((self.fitter.compact_sample(self.fitter.merge_all(partial_fits)), account))
        except (
            DataError
        ) as error:  # if it were raised, Spark would retry the task and wrap it in a Java trace
            payload = pickle.dumps(_strip_row_index(error))
        partition = pa.array([TaskContext.get().partitionId()], pa.int32())
        return pa.record_batch({"partition": partition, "payload": [payload]})


def _deserialize_partial_fits(payloads: Iterable[bytes], account: Account) -> Iterator[PartialFit | None]:
    """Yield each payload's partial fit and add its counts to `account`, or raise its DataError."""
    for content in map(pickle.loads, payloads):
        if isinstance(content, DataError):
            raise content
        partial_fit, task_account = content
        account.add(task_account)
        yield partial_fit


def _coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Concatenate consecutive batches until each result has at least _MIN_BATCH_BYTES."""
    pending, byte_count = [], 0
    for batch in batches:
        pending.append(batch)
        if (byte_count := byte_count + batch.nbytes) >= _MIN_BATCH_BYTES:
            yield from pa.Table.from_batches(pending).combine_chunks().to_batches()
            pending, byte_count = [], 0
    if pending:
        yield from pa.Table.from_batches(pending).combine_chunks().to_batches()


def _select_columns(df: DataFrame, names: tuple[str, ...]) -> list[Column]:
    """Return the columns that match `names` as in any other table, aliased to c0, c1, ..."""
    if not hasattr(df, "mapInArrow"):
        message = f"expected a Spark DataFrame, not {quote_value(type(df))}"
        hint = "use Spec.fit or Model.score_table for other data"
        raise DataError(message, code=ErrorCode.UNSUPPORTED_FORMAT, hint=hint)
    header = df.columns
    quoted_names = (
        "`" + header[index].replace("`", "``") + "`" for index in find_columns(names, header).values()
    )
    return [col(name).alias(f"c{index}") for index, name in enumerate(quoted_names)]


def _build_batch(names: tuple[str, ...], columns: Sequence[pa.Array]) -> Batch:
    return Batch(range(len(columns[0])), dict(zip(names, columns, strict=True)))


def _strip_row_index(error: DataError) -> DataError:
    """Return `error` without its row index, which is relative to an arbitrary batch."""
    return DataError(error.message, column=error.column, value=error.value, code=error.code, hint=error.hint)

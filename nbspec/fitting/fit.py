"""The streaming fit, whose memory use does not grow with the number of rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from nbspec.common.account import Account, map_tasks
from nbspec.common.formatting import format_count
from nbspec.data.batch import Batch, LazyBatch
from nbspec.data.sources import DataSource, as_files, map_batches
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.definition.ledger import Ledger, LedgerEntry
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import DataError, ErrorCode, NbspecError, SpecError, quote_value
from nbspec.families import FAMILIES
from nbspec.fitting.accumulator import SufficientStatistics, get_accumulator
from nbspec.fitting.batch_recording import AdditionRecorder, SourceRows
from nbspec.fitting.labelled_batches import LabelledBatch
from nbspec.fitting.row_hashing import HashingCollector, RowHasher, finalize_hashes
from nbspec.fitting.row_summary import RowSummary
from nbspec.fitting.skipped_rows import SkippedRowReport

if TYPE_CHECKING:  # only a fit that calibrates imports the calibration package
    from nbspec.fitting.calibration.sampler import Sample, Sampler

ErrorPolicy = Literal["stop", "skip"]


@dataclass(frozen=True)
class TrainingData:
    """The arguments of `Spec.fit` that say which rows to read."""

    data: DataSource
    y: ArrayLike | None = None
    sample_weight: ArrayLike | None = None
    on_error: ErrorPolicy = "stop"

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            message = f'`on_error` must be "stop" or "skip", got {quote_value(self.on_error)}'
            raise NbspecError(message, code=ErrorCode.INVALID_OPTION)


@dataclass(frozen=True)
class PartialFit:
    """All that a fit needs of a set of rows.

    Attributes:
        statistics: Their sufficient statistics.
        row_count: Their number.
        sample: A bounded sample of them, if the fit calibrates.
        summary: Their digest and lowest hashes for the ledger, if they were hashed.
    """

    statistics: SufficientStatistics
    row_count: int
    sample: "Sample | None"
    summary: RowSummary | None


_TaskResult = tuple[int, PartialFit | None, list[DataError]]
"""The index of a batch's source, its partial fit, and the errors of its skipped rows."""


class Fitter:
    """A fit as map-reduce: `fit_batch` on each batch, `merge_all` in any tree, then `finalize_fit`.

    A Fitter and its partial fits are picklable and thread-safe. None is the partial fit of no rows.

    Attributes:
        inputs: The inputs that the fit reads.
    """

    def __init__(
        self,
        declaration: Declaration,
        calibrate: bool = True,
        hash_rows: bool = True,
        hash_arrays: bool = False,
    ) -> None:
        """Create a fitter.

        Args:
            declaration: What to fit.
            calibrate: If False, no sample is drawn, whatever the declaration says.
            hash_rows: If False, the ledger identifies the rows by their statistics.
            hash_arrays: Whether `hash_rows` also applies to arrays, where hashing costs as much as fitting.
        """
        self.accumulator = get_accumulator(declaration)
        self.label_reader = self.accumulator.label_reader
        self._hash_rows, self._hash_arrays = hash_rows, hash_arrays
        self.sampler: Sampler | None = None
        if calibrate and declaration.calibrate:
            from nbspec.fitting.calibration import sampler

            self.sampler = sampler.Sampler(declaration)
        self.inputs = (self.sampler or self.accumulator).inputs
        # The sampler's hashes also cover fixed features, which the accumulator does not read.
        fixed_features = [f for f in declaration.features if self.sampler and f.fixed_parameters is not None]
        self._fixed_hasher = RowHasher(
            [FAMILIES[feature.type].build_input(feature) for feature in fixed_features]
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that a batch needs: those of `inputs`, the target and the weight."""
        declaration = self.accumulator.declaration
        columns = [column for input in self.inputs for column in input.columns]
        return tuple(
            dict.fromkeys([*columns, *filter(None, [declaration.target, declaration.sample_weight])])
        )

    def fit_sources(
        self,
        training: TrainingData,
        account: Account,
        accept: Callable[[str | None, PartialFit], bool] = lambda file, partial_fit: True,
    ) -> PartialFit | None:
        """Return the partial fit of the files, or the in-memory data, for which `accept` returns True.

        `accept` is called in order, with each file's name (None in memory) and partial fit, if it has rows.
        """
        files = as_files(training.data)
        names = list(map(files.get_display_name, files.paths)) if files else [None]
        sources = [replace(files, paths=(path,)) for path in files.paths] if files else [training.data]
        reducers = {index: _PartialFitReducer(self) for index in range(len(sources))}
        skips_errors, report = training.on_error == "skip", SkippedRowReport()
        arguments = training.y, training.sample_weight, self.inputs, account, self.accumulator.sparse_width
        tasks = (
            (index, read_batch)
            for index, source in enumerate(sources)
            for read_batch in self.label_reader.iter_lazy_batches(source, *arguments, skips_errors)
        )

        def run_task(task: tuple[int, LazyBatch], task_account: Account) -> _TaskResult:
            index, read_batch = task
            errors: list[DataError] = []
            running_sample = reducers[index].sample
            partial_fit = self.fit_batch(
                read_batch(), task_account, running_sample, errors if skips_errors else None
            )
            return index, partial_fit, errors

        def collect_errors(result: _TaskResult) -> PartialFit | None:
            report.add_errors(result[2])
            return result[1]

        def iter_accepted(
            results: Iterable[_TaskResult],
        ) -> Iterator[PartialFit]:
            for index, group in groupby(results, itemgetter(0)):
                total = reducers[index].merge_all(map(collect_errors, group))
                del reducers[index]
                report.finish_source(has_valid_rows=total is not None)
                if total and accept(names[index], total):
                    yield total

        with map_tasks(run_task, tasks, account) as results:
            total = self.merge_all(iter_accepted(results))
        report.add_to_account(account)
        return total

    def fit_batches(self, batches: Iterable[LazyBatch], account: Account) -> PartialFit | None:
        """Return the partial fit of all `batches`, computed on a thread pool."""
        reducer = _PartialFitReducer(self)

        def fit_next_batch(batch: Batch, task_account: Account) -> PartialFit | None:
            return self.fit_batch(batch, task_account, reducer.sample)

        with map_batches(fit_next_batch, batches, account) as partial_fits:
            return reducer.merge_all(partial_fits)

    def fit_batch(
        self,
        batch: Batch,
        account: Account,
        running_sample: "Sample | None" = None,
        skipped_errors: list[DataError] | None = None,
    ) -> PartialFit | None:
        """Return one batch's partial fit, without sampled rows that `running_sample` would drop.

        With `skipped_errors`, invalid rows are left out, and their errors are appended to it.
        """
        labelled = self.label_reader.read_labels(batch, account, skipped_errors)
        if skipped_errors is None:
            return self._fit_labelled(labelled, account, running_sample)
        skipped_errors += batch.skipped_row_errors
        account.rows += len(batch.skipped_row_errors)
        while True:
            attempt_account, errors = Account(), dict[int, DataError]()
            try:
                partial_fit = self._fit_labelled(labelled, attempt_account, running_sample, errors)
            except DataError:
                if not errors:
                    raise
                skipped_errors += errors.values()
                labelled = labelled.delete_rows(list(errors))
            else:
                account.add(attempt_account)
                return partial_fit

    def merge_all(self, partial_fits: Iterable[PartialFit | None]) -> PartialFit | None:
        """Return the partial fit of the rows of all `partial_fits`."""
        return _PartialFitReducer(self).merge_all(partial_fits)

    def compact_sample(self, partial_fit: PartialFit | None) -> PartialFit | None:
        """Return `partial_fit` with its sample cut to capacity, which can halve its pickled size."""
        if not (partial_fit and partial_fit.sample and self.sampler):
            return partial_fit
        return replace(partial_fit, sample=self.sampler.compact_sample(partial_fit.sample))

    def finalize_fit(
        self, total: PartialFit | None, account: Account, ledger: Ledger | None = None
    ) -> Fitted:
        """Convert the partial fit of all rows to a fit, with its calibration.

        The default `ledger` has all the rows as one batch.
        """
        if total is None:
            raise build_no_rows_error(account)
        fitted = self.accumulator.build_fitted(total.statistics)
        if ledger is None:
            ledger = Ledger()
            if summary := total.summary:
                ledger = ledger.append_entry(
                    LedgerEntry(float(fitted.rows.sum()), summary.digest, summary.sketch)
                )
        calibration = None
        if self.sampler and total.sample:
            from nbspec.fitting.calibration.calibrator import fit_calibration

            sample = self.sampler.compact_sample(total.sample)
            calibration = fit_calibration(self.accumulator.declaration, fitted, sample, account)
        return replace(fitted, calibration=calibration, ledger=ledger)

    def describe_rows(self, training: TrainingData, file: str | None, partial_fit: PartialFit) -> SourceRows:
        """Return what the ledger needs of `partial_fit`, the rows of `file` in `training`."""

        def hash_statistics() -> int:
            return self.accumulator.build_fitted(partial_fit.statistics).statistics_digest

        def summarize_rows() -> RowSummary | None:
            fitter = Fitter(self.accumulator.declaration, calibrate=False, hash_arrays=True)
            return total.summary if (total := fitter.fit_sources(training, Account())) else None

        weight = sum(partial_fit.statistics.rows.tolist())
        return SourceRows(
            file, partial_fit.row_count, weight, partial_fit.summary, hash_statistics, summarize_rows
        )

    def _fit_labelled(
        self,
        labelled: LabelledBatch,
        account: Account,
        running_sample: "Sample | None",
        errors_by_row: dict[int, DataError] | None = None,
    ) -> PartialFit | None:
        """If this raises for invalid cells, `errors_by_row` receives the error of every invalid row."""
        batch = labelled.batch
        is_summarized = self._hash_rows and (batch.array is None or self._hash_arrays)
        collector = (HashingCollector if is_summarized or self.sampler else RowErrorCollector)(batch, account)
        collector.collect_all_errors = errors_by_row is not None
        try:
            if (statistics := self.accumulator.accumulate_batch(labelled, collector)) is None:
                return None
            sample = summary = None
            if isinstance(collector, HashingCollector):
                collector.observe_texts(self.accumulator.inputs)
                summary = RowSummary.from_batch(labelled, collector.cell_sums) if is_summarized else None
                if self.sampler:
                    self._fixed_hasher.add_cells(collector)
                    sample = self.sampler.sample_batch(
                        labelled, running_sample, finalize_hashes(collector.cell_sums)
                    )
        except DataError:
            if errors_by_row is not None:
                errors_by_row |= collector.build_errors()
            raise
        return PartialFit(statistics, len(batch), sample, summary)


class _PartialFitReducer:
    """Merges a stream of partial fits. `sample` covers those consumed so far."""

    def __init__(self, fitter: Fitter) -> None:
        self._accumulator, self._sampler = fitter.accumulator, fitter.sampler
        self.sample: Sample | None = None
        self._summary: RowSummary | None = None
        self._row_count = 0

    def merge_all(self, partial_fits: Iterable[PartialFit | None]) -> PartialFit | None:
        statistics = self._accumulator.merge_all(map(self._consume_rows, filter(None, partial_fits)))
        return PartialFit(statistics, self._row_count, self.sample, self._summary) if statistics else None

    def _consume_rows(self, partial_fit: PartialFit) -> SufficientStatistics:
        if self._sampler and (sample := partial_fit.sample):
            self.sample = self._sampler.merge_samples(self.sample, sample) if self.sample else sample
        if summary := partial_fit.summary:
            self._summary = self._summary.merge_summary(summary) if self._summary else summary
        self._row_count += partial_fit.row_count
        return partial_fit.statistics


def build_no_rows_error(account: Account, purpose: str = "learn from") -> DataError:
    """Return the error for data with no usable row. `purpose` completes "there is nothing to"."""
    reason = (
        "none has both a label and a weight above 0" if account.rows else f"there is nothing to {purpose}"
    )
    return DataError(
        f"the data has {format_count(account.rows, 'row')}, and {reason}", code=ErrorCode.NO_ROWS
    )


def validate_learnable(declaration: Declaration) -> None:
    """Raise SpecError if no data could change the model."""
    if declaration.is_frozen:
        message = "this spec has nothing to learn, as its prior and every feature's parameters are given"
        raise SpecError(message, hint="delete the parameters that the data should decide")


def compute_fit(
    declaration: Declaration,
    data: DataSource,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    account: Account,
    on_error: ErrorPolicy = "stop",
    allow_repeats: bool = False,
) -> Fitted:
    """Return the fit of `data`. The arguments are those of `Spec.fit`."""
    validate_learnable(declaration)
    fitter, training = Fitter(declaration), TrainingData(data, y, sample_weight, on_error)
    if not (files := as_files(data)) or len(files.paths) == 1:
        return fitter.finalize_fit(fitter.fit_sources(training, account), account)
    total, recorder = read_new_rows(fitter, training, Ledger(), allow_repeats, account)
    return fitter.finalize_fit(total, account, recorder.ledger)


def read_new_rows(
    fitter: Fitter, training: TrainingData, ledger: Ledger, allow_repeats: bool, account: Account
) -> tuple[PartialFit | None, AdditionRecorder]:
    """Return the partial fit of the batches that `ledger` does not hold, and the record of them."""
    recorder = AdditionRecorder(ledger, allow_repeats, account)

    def accept_rows(file: str | None, partial_fit: PartialFit) -> bool:
        return recorder.record_rows(fitter.describe_rows(training, file, partial_fit))

    total = fitter.fit_sources(training, account, accept_rows)
    if total and not recorder.validate_batches(fitter.describe_rows(training, None, total)):
        total = None
    return total, recorder

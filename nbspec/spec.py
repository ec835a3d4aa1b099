"""Spec: the immutable public interface to a model file's text, declaration and fit."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.common.atomic_write import FilePath
from nbspec.common.formatting import format_count
from nbspec.data.sources import DataSource
from nbspec.definition.compiler import ModelParameters, compile_model, estimate_parameters
from nbspec.definition.declaration import Declaration
from nbspec.definition.file_versions import FileVersionTracker
from nbspec.definition.fitted import Fitted
from nbspec.definition.freezing import build_frozen_mapping, build_mapping_from_model
from nbspec.definition.parsing import parse_definition
from nbspec.document.document import (
    SourceText,
    Syntax,
    detect_syntax,
    parse_document,
    render_document,
    to_json_value,
)
from nbspec.document.parse_result import ParseResult
from nbspec.document.schema import MAX_PROBLEMS
from nbspec.document.splice import splice_fitted
from nbspec.engine.model import Model
from nbspec.errors import ErrorCode, NbspecWarning, Problem, SpecError
from nbspec.families.read_only import to_mutable
from nbspec.fitting import merging
from nbspec.fitting.diagnostics import collect_fit_warnings
from nbspec.fitting.fit import ErrorPolicy, compute_fit
from nbspec.fitting.stable_values import preserve_unchanged_fit
from nbspec.fitting.updating import build_training_data, remove_rows, update_fit, validate_decay


@dataclass(frozen=True, eq=False)
class _Source:
    """The text that a spec was parsed from, and the fit in that text."""

    text: SourceText
    parse_result: ParseResult
    fitted: Fitted | None
    versions: FileVersionTracker


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """A model file. Create one with `load`, `loads` or `Spec.from_dict`. Its methods return new specs."""

    declaration: Declaration
    fitted: Fitted | None = None
    _source: _Source | None = None

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> "Spec":
        """Validate a mapping of Python or NumPy values. Raise SpecError with all its problems."""
        problems: list[Problem] = []
        definition = parse_definition(to_json_value(mapping), problems)
        if problems or not definition:
            raise SpecError(problems)
        return cls(*definition)

    def to_dict(self) -> dict[str, Any]:
        """Return the spec's JSON value, as a mutable copy."""
        return to_mutable(self._get_json_value())

    def dumps(self, syntax: Syntax | None = None) -> str:
        """Return the spec as "yaml" or "json". In its original syntax, only `fitted` is reformatted."""
        if self._source and syntax in (None, self._source.text.syntax):
            return str(self._source_text)
        return render_document(self.to_dict(), syntax or "yaml")

    def save(self, path: FilePath) -> None:
        """Write the spec atomically, in the syntax that the extension of `path` names.

        Raises:
            NbspecError: If `path` is the file that the spec was loaded from, and it has changed since.
        """
        file = os.fsdecode(path)
        syntax = detect_syntax(file)
        if self._source and syntax == detect_syntax(self._source.text.file) is not None:
            syntax = None  # a .yaml file may contain JSON
        versions = self._source.versions if self._source else FileVersionTracker()
        versions.write_file(file, self.dumps(syntax).encode())

    def fit(
        self,
        data: DataSource,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        on_error: ErrorPolicy = "stop",
        allow_repeats: bool = False,
        account: Account | None = None,
    ) -> "Spec":
        """Return this spec fitted on `data` alone.

        Args:
            data: A path, list of paths, data frame, Arrow table, mapping of columns, list of records, or a
                dense or sparse matrix of shape (rows, columns).
            y: Labels of shape (rows,). The default is the `target` column.
            sample_weight: Weights of shape (rows,). The default is the `sample_weight` column, or 1.
            on_error: "stop" to raise DataError for an invalid row, or "skip" to leave it out with a warning.
            allow_repeats: Whether to count a file that repeats or overlaps an earlier one. By default a
                repeat is skipped, and an overlap raises DataError.
            account: Receives counts, notes and warnings. Without it, warnings are issued as NbspecWarning.
        """
        with collect_warnings(self, account) as account:
            fitted = compute_fit(self.declaration, data, y, sample_weight, account, on_error, allow_repeats)
            return replace_fit(self, fitted, account)

    def update(
        self,
        data: DataSource,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        decay: float = 1.0,
        on_error: ErrorPolicy = "stop",
        allow_repeats: bool = False,
        account: Account | None = None,
    ) -> "Spec":
        """Return this spec with the rows of `data` added to its fit, if any.

        A batch that the fit already holds is skipped, and one that overlaps it raises DataError, unless
        `allow_repeats`. In-memory batches that are small enough to recur by chance are always added.

        Args:
            data: As for `fit`, or one record, in which an absent key is a missing value.
            decay: A factor in (0, 1] by which the weights of the stored rows are multiplied first.

        The other arguments are those of `fit`.
        """
        validate_decay(decay)
        training = build_training_data(self.declaration, data, y, sample_weight, on_error)
        with collect_warnings(self, account) as account:
            if self.fitted is None:
                rows = training.data, training.y, training.sample_weight
                return replace_fit(
                    self, compute_fit(self.declaration, *rows, account, on_error, allow_repeats), account
                )
            fitted = update_fit(self.declaration, self.fitted, training, decay, allow_repeats, account)
            return self._with_merged_fit(fitted, account)

    def remove(
        self,
        data: DataSource,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        on_error: ErrorPolicy = "stop",
        allow_repeats: bool = False,
        account: Account | None = None,
    ) -> "Spec":
        """Return this spec with the rows of `data` subtracted from its fit.

        The arguments are those of `update`. Raises DataError for rows that the fit cannot hold. With
        `allow_repeats`, only its statistics decide that, not its ledger.
        """
        training = build_training_data(self.declaration, data, y, sample_weight, on_error)
        with collect_warnings(self, account) as account:
            old = self._get_mergeable_fit(self.declaration, "remove rows from")
            return self._with_merged_fit(
                remove_rows(self.declaration, old, training, allow_repeats, account), account
            )

    def merge(self, *others: "Spec", base: "Spec | None" = None, account: Account | None = None) -> "Spec":
        """Return this spec with the fit of its own rows and those of `others`. Shared batches count once.

        Args:
            others: Fitted specs with the same declaration.
            base: The common ancestor of all the specs. Each one's additions and removals are applied to it.
            account: Receives notes and warnings. Without it, warnings are issued as NbspecWarning.

        Raises:
            SpecError: If the specs share rows that their ledgers cannot count once.
        """
        declaration, sides = self.declaration, []
        with collect_warnings(self, account) as account:
            for number, spec in enumerate((self, *others), 1):
                with attach_source_locations(spec):
                    if spec is not self:
                        merging.validate_same_declaration(
                            declaration, spec.declaration, self.file or "the first spec"
                        )
                is_named = spec.file and [other.file for other in (self, *others)].count(spec.file) == 1
                name = spec.file if spec.file and is_named else f"spec {number}"
                sides.append(merging.NamedFit(name, spec._get_mergeable_fit(declaration)))
            base_fit = base._get_mergeable_fit(declaration) if base is not None else None
            return self._with_merged_fit(merging.merge_fits(declaration, sides, base_fit, account), account)

    def compile(self) -> Model:
        """Return the model that scores data. Raise SpecError if the spec is not fitted, or is stale."""
        return self._model

    def freeze(self) -> "Spec":
        """Return a spec with the same probabilities, every parameter and default given, and no fit."""
        return Spec.from_dict(build_frozen_mapping(self.declaration, self.parameters))

    @cached_property
    def parameters(self) -> ModelParameters:
        """The model's final parameters. Raises SpecError if the spec is not fitted, or is stale."""
        with attach_source_locations(self):
            return estimate_parameters(self.declaration, self.fitted)

    @property
    def file(self) -> str | None:
        """The name of the file that the spec was loaded from, if any."""
        return self._source.text.file if self._source else None

    def _get_mergeable_fit(self, declaration: Declaration, purpose: str = "merge") -> Fitted:
        with attach_source_locations(self):
            if self.fitted is None:
                hint = "run `nbspec fit` on it first"
                raise SpecError(f"this spec has no fit to {purpose}", code=ErrorCode.NOT_FITTED, hint=hint)
            merging.validate_mergeable(declaration, self.fitted)
            return self.fitted

    def _with_merged_fit(self, fitted: Fitted, account: Account) -> "Spec":
        """Store `fitted` exactly: preserving close values would lose a long series of small updates."""
        assert self.fitted
        merging.report_class_changes(self.fitted, fitted, account)
        # A separate tracker prevents two updates of one spec from overwriting each other.
        source = self._source and replace(self._source, versions=self._source.versions.fork_tracker())
        return replace_fit(Spec(self.declaration, None, source), fitted, account)

    @cached_property
    def _model(self) -> Model:
        return compile_model(self.declaration, self.parameters)

    @cached_property
    def _source_text(self) -> SourceText:
        source = self._source
        assert source
        if self.fitted is None or self.fitted is source.fitted:
            return source.text
        return splice_fitted(source.text, source.parse_result, self.fitted.to_dict())

    def _get_json_value(self) -> dict[str, Any]:
        if self._source and self.fitted is self._source.fitted:
            return self._source.parse_result.value
        return self.declaration.to_dict() | ({"fitted": self.fitted.to_dict()} if self.fitted else {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._get_json_value() == other._get_json_value()

    def __hash__(self) -> int:
        return hash(frozenset(self.declaration.columns))

    def __deepcopy__(self, memo: dict[int, object]) -> "Spec":
        return self

    def _repr_html_(self) -> str:
        from nbspec.review.report import render_notebook_html

        return render_notebook_html(self)

    def __repr__(self) -> str:
        state = "fitted" if self.fitted else "frozen" if self.declaration.is_frozen else "not fitted"
        features = format_count(len(self.declaration.features), "feature")
        name = self.declaration.name or self.file
        return f"<Spec{f' {name!r}' if name else ''}: {features}, {state}>"


def load(path: FilePath) -> Spec:
    """Read and validate the spec file at `path`. Raise SpecError with all its problems."""
    file, versions = os.fsdecode(path), FileVersionTracker()
    return _parse_text(versions.read_file(file), file, versions)


def loads(text: str | bytes, file: str | None = None) -> Spec:
    """Parse and validate YAML or JSON `text`. Error messages use `file` as its name."""
    return _parse_text(text, file, FileVersionTracker())


def build_spec_from_model(model: Model) -> Spec:
    """Return a frozen spec with the probabilities of `model`. This implements `Model.to_spec`."""
    return Spec.from_dict(build_mapping_from_model(model))


def replace_fit(spec: Spec, fitted: Fitted, account: Account | None = None) -> Spec:
    """Return `spec` with the fit `fitted`, keeping stored values that differ by rounding error alone.

    Raises SpecError if the fit gives no valid model. Warnings go to `account`.
    """
    with attach_source_locations(spec):
        fitted = preserve_unchanged_fit(spec.declaration, fitted, spec.fitted)
        if account:
            collect_fit_warnings(fitted, account)
        result = replace(spec, fitted=fitted)
        object.__setattr__(result, "parameters", estimate_parameters(spec.declaration, fitted, account))
        return result


def locate_problems(spec: Spec, problems: list[Problem]) -> list[Problem]:
    """Return `problems` with their file, line and column, if `spec` was parsed from text."""
    return spec._source.text.locate_problems(problems) if spec._source else problems


@contextmanager
def attach_source_locations(spec: Spec) -> Iterator[None]:
    """Add locations in the text of `spec` to any SpecError that the block raises without one."""
    try:
        yield
    except SpecError as error:
        if error.file or error.line:
            raise
        raise SpecError(locate_problems(spec, list(error.problems))) from None


@contextmanager
def collect_warnings(spec: Spec, account: Account | None) -> Iterator[Account]:
    """Yield `account`, or a new one whose warnings are then issued. Errors get locations in `spec`."""
    active_account = account or Account()
    with attach_source_locations(spec):
        yield active_account
    for warning in active_account.warnings if account is None else ():
        warnings.warn(warning, NbspecWarning, stacklevel=4)


def _parse_text(text: str | bytes, file: str | None, versions: FileVersionTracker) -> Spec:
    source_text, parse_result = parse_document(text, file)
    problems: list[Problem] = []
    definition = parse_definition(parse_result.value, problems)
    if problems or parse_result.errors or not definition:
        raise SpecError(source_text.locate_problems([*parse_result.errors[:MAX_PROBLEMS], *problems]))
    declaration, fitted = definition
    return Spec(declaration, fitted, _Source(source_text, parse_result, fitted, versions))

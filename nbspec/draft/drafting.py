"""Draft a spec: profile the data, select a feature for each column, and derive the top-level settings."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from nbspec.common.account import Account
from nbspec.common.formatting import format_count, format_values
from nbspec.data.batch import find_columns
from nbspec.data.cells import to_level
from nbspec.data.memory import InMemoryData
from nbspec.data.sources import DataSource, as_files
from nbspec.data.spooling import spool_data
from nbspec.document.document import Syntax
from nbspec.draft.missing_markers import find_categorical_markers
from nbspec.draft.profiling import DatasetProfile, profile_dataset
from nbspec.draft.reading import NO_HEADER_HINT, LabelledSource
from nbspec.draft.rendering import Draft, render_json, render_yaml
from nbspec.draft.selection.decision import FeatureDecision
from nbspec.draft.selection.pairs import MAX_PAIRS
from nbspec.draft.selection.selector import FeatureSelector
from nbspec.errors import DataError, ErrorCode, NbspecError, NbspecWarning, quote_value
from nbspec.fitting.calibration.sampler import compute_class_capacity
from nbspec.fitting.labels import validate_discrete_labels
from nbspec.spec import Spec, loads


def draft_spec(
    data: DataSource,
    target: str | None = None,
    *,
    y: ArrayLike | None = None,
    exclude: str | Sequence[str] = (),
    monotonic: bool = False,
    input_settings: Mapping[str, Any] | None = None,
    syntax: Syntax = "yaml",
    account: Account | None = None,
) -> Spec:
    """Return an unfitted spec for `data`, whose text has a comment on each decision.

    Args:
        data: Anything that `Spec.fit` accepts. The columns of an array are named x0, x1, and so on.
        target: The name of the label column.
        y: The labels of in-memory data, shape (rows,). With `y`, `target` is optional.
        exclude: The columns to comment out.
        monotonic: Whether numbers get a few monotonic bins, and no pairs, as in a credit scorecard.
        input_settings: How to read files, as under a spec's `input`, where they are recorded.
        syntax: "yaml", or "json", in which comments are `description`s.
        account: Receives row counts, notes and warnings. Without one, warnings go to `warnings`.

    Raises:
        DataError: The data cannot be read, has under two classes, or has no usable column.
    """
    if not isinstance(target, str) and (target is not None or y is None):
        message = f"`target` must be the name of the label column, got {type(target).__name__}"
        raise NbspecError(message, code=ErrorCode.INVALID_OPTION, hint="pass the labels themselves as `y`")
    if syntax not in ("yaml", "json"):
        message = f'`syntax` must be "yaml" or "json", got {quote_value(syntax)}'
        raise NbspecError(message, code=ErrorCode.INVALID_OPTION)
    run_account, input_settings = account or Account(), dict(input_settings or {})
    if input_settings:  # validate them before a reader uses them
        Spec.from_dict({"nbspec": 1, "input": input_settings, "features": {"x": "gaussian"}})
    with spool_data(data) as data:
        if not (files := as_files(data)):
            source = LabelledSource.from_memory(cast(InMemoryData, data), y, target)
        elif target is None or y is not None:
            hint = "pass the name of their column as `target`, and no `y`"
            raise DataError("a file holds its labels", code=ErrorCode.INVALID_OPTION, hint=hint)
        else:
            input_settings = (files.settings or {}) | input_settings
            source = LabelledSource(replace(files, settings=input_settings), target)
        excluded_names = [exclude] if isinstance(exclude, str) else exclude
        draft = _build_draft(source, excluded_names, monotonic, input_settings, run_account)
    if target is None:
        draft = replace(draft, settings={key: x for key, x in draft.settings.items() if key != "target"})
    for warning in run_account.warnings if account is None else ():
        warnings.warn(warning, NbspecWarning, stacklevel=2)
    return loads(render_json(draft) if syntax == "json" else render_yaml(draft))


def _build_draft(
    source: LabelledSource,
    exclude: Sequence[str],
    monotonic: bool,
    input_settings: dict[str, Any],
    account: Account,
) -> Draft:
    profile = profile_dataset(source.iter_all_columns(account), source.label_column, account)
    names = [*profile.columns, profile.target]
    excluded_names = {names[position] for position in find_columns(exclude, names, profile.file).values()}
    label_markers = find_categorical_markers([label.text for label in profile.label_counts])
    class_names = _list_class_names(profile, label_markers, account.rows)
    if profile.dialects and profile.target in class_names and "column_names" not in input_settings:
        message = f"{quote_value(profile.target)} names both the target and one of its classes"
        account.warnings.append(f"{message}; {NO_HEADER_HINT}")

    if monotonic and len(class_names) != 2:
        message = (
            f"`monotonic` needs 2 classes, but there are {len(class_names)}: {format_values(class_names)}"
        )
        raise DataError(message, code=ErrorCode.INVALID_OPTION, column=profile.target)

    selector = FeatureSelector(profile, class_names, monotonic)
    decisions = selector.select_features(excluded_names, source.iter_columns)
    included = {name: decision for name, decision in decisions.items() if decision.is_included}
    if not included:
        raise _build_no_features_error(profile, decisions)
    account.warnings += [f"{quote_value(name)} {d.warning}" for name, d in decisions.items() if d.warning]
    if unused_names := [name for name in decisions if name not in included]:
        account.notes.append(
            f"{format_count(len(unused_names), 'column')} excluded: {format_values(unused_names)}"
        )

    shared_markers = _find_shared_markers(profile, included.values(), label_markers)
    for name, decision in included.items():
        if set(decision.missing_markers) != _list_strings(profile, name, decision).intersection(
            shared_markers
        ):
            settings = {**decision.settings, "missing_values": decision.missing_markers}
            decisions[name] = replace(decision, settings=settings)
    column_count = len(included)
    can_calibrate = partial(compute_class_capacity, len(profile.label_counts), column_count=column_count)
    if not monotonic and can_calibrate(len(included) + MAX_PAIRS):
        decisions |= selector.select_pairs(decisions)

    size = f"{format_count(len(class_names), 'class')} in {format_count(profile.label_counts.total(), 'row')}"
    spec_settings: dict[str, tuple[object, str]] = {"target": (profile.target, size)}
    if input_settings := _infer_input_settings(profile, included.values(), input_settings):
        spec_settings["input"] = input_settings, "how the files are parsed"
    if shared_markers:
        spec_settings["missing_values"] = shared_markers, "the values that mean missing"
    spec_settings["calibrate"] = (
        (True, "learns weights and corrections, so that probabilities are accurate")
        if can_calibrate(len(included))
        else (False, "there are too many classes and features to calibrate")
    )
    return Draft(spec_settings, decisions)


def _list_class_names(profile: DatasetProfile, label_markers: list[str], row_count: int) -> list[str]:
    """Return the sorted class names. Raise DataError if the labels cannot be classes."""
    labels = tuple(label for label in profile.label_counts if label.text not in label_markers)
    validate_discrete_labels(labels, profile.target)
    names = sorted({to_level(label.text) or "" for label in labels})
    if len(names) < 2:
        cause = f"every row has the label {format_values(names)}" if names else "no row has a label"
        message = f"{cause if row_count else 'the data has no rows'}, and a model needs at least 2 classes"
        code = ErrorCode.INVALID_DATA if names else ErrorCode.NO_ROWS
        raise DataError(message, code=code, column=profile.target)
    if len(names) > 20 and 2 * len(names) > (labelled_count := profile.label_counts.total()):
        size = f"{format_count(len(names), 'label')} in {format_count(labelled_count, 'row')}"
        message = f"it has {size}, too many to be classes"
        raise DataError(message, hint="is it the right target?", column=profile.target)
    return names


def _list_strings(profile: DatasetProfile, name: str, decision: FeatureDecision) -> set[str]:
    """Return the known strings of the columns that the feature `name` reads."""
    names = filter(
        None, [decision.settings.get("column", name), decision.settings.get("date", {}).get("since")]
    )
    return {
        string
        for name in names
        for string in (*profile.sample.columns[name].strings, *(profile.columns[name].strings or ()))
    }


def _build_no_features_error(profile: DatasetProfile, decisions: dict[str, FeatureDecision]) -> DataError:
    message = f"no column can predict {quote_value(profile.target)}"
    if not decisions:
        hint = "check the input setting `delimiter` (--delimiter)" if profile.dialects else None
        return DataError(f"{message}, which is the only column", hint=hint, file=profile.file)
    reasons = [f"\n  {quote_value(name)}: {decision.comment}" for name, decision in decisions.items()]
    return DataError(message + "".join(reasons[:10]), file=profile.file)


def _find_shared_markers(
    profile: DatasetProfile, decisions: Collection[FeatureDecision], label_markers: list[str]
) -> list[str]:
    """Return the top-level `missing_values`: the target's markers, and the columns' unambiguous ones."""
    strings = {
        marker for decision in decisions for marker in decision.missing_markers if isinstance(marker, str)
    }
    labels = {label.text for label in profile.label_counts}
    return sorted({*find_categorical_markers(strings)} - labels | {*label_markers})


@np.errstate(invalid="ignore")
def _infer_input_settings(
    profile: DatasetProfile, decisions: Collection[FeatureDecision], explicit_settings: dict[str, Any]
) -> dict[str, Any]:
    """Return the `input` settings with which a fit parses the files as the draft did."""
    delimiters = {delimiter for delimiter, _ in profile.dialects}
    decimal_marks = {decimal_mark for _, decimal_mark in profile.dialects}
    # A fit detects the decimal mark from fewer cells, so record it wherever a separator could mislead it.
    has_comma = any("," in str(marker) for decision in decisions for marker in decision.missing_markers)
    has_fractions = delimiters != {","} and any(
        cells.texts is not None and np.nansum(cells.numbers % 1) for cells in profile.sample.columns.values()
    )
    settings: dict[str, Any] = {}
    if decimal_marks == {","} or ((has_comma or has_fractions) and decimal_marks == {"."}):
        settings["decimal"] = decimal_marks.pop()
    if "column_names" in explicit_settings and len(delimiters) == 1:
        settings["delimiter"] = delimiters.pop()  # without a header, a few rows could suggest another
    return settings | {key: value for key, value in explicit_settings.items() if key != "sheet"}

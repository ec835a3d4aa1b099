"""The merge driver: a three-way merge of a spec file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from nbspec.common.account import Account
from nbspec.common.formatting import format_count
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.document.document import parse_document
from nbspec.document.splice import splice_fitted
from nbspec.errors import SpecError
from nbspec.fitting import merging
from nbspec.git.repository import merge_text
from nbspec.git.versions import SpecVersion, extract_fit_text, insert_fit, insert_fit_conflict
from nbspec.review.diff.changes import get_compile_error
from nbspec.spec import Spec, loads

_SIDE_NAMES = ("the common ancestor", "our side", "their side")
_REFIT_HINT = (
    "to resolve it, keep either side of `fitted`, run `nbspec fit` on all the rows, and `git add` the file"
)


@dataclass(frozen=True)
class MergeResult:
    """The merged file, which may hold conflict markers unless `is_clean`, and messages for the user."""

    content: bytes
    is_clean: bool
    messages: Sequence[str] = ()


def merge_versions(
    base: bytes,
    ours: bytes,
    theirs: bytes,
    path: str,
    marker_size: int = 7,
    shared_versions: Iterable[bytes] = (),
) -> MergeResult:
    """Merge the declarations as text, and the fits by their ledgers.

    Args:
        base: The common ancestor's content; empty if both sides created the file.
        ours: The current branch's content.
        theirs: The other branch's content.
        path: The file's name, for its syntax and for messages.
        marker_size: The length of conflict markers.
        shared_versions: Versions in the history of both sides but not of `base`. They are read only for
            fits without a ledger.
    """
    versions, errors = [], []
    for name, content in zip(_SIDE_NAMES, (base, ours, theirs), strict=True):
        try:
            versions.append(SpecVersion.from_bytes(content, path))
        except SpecError as error:
            errors.append(f"{name} is not a valid spec: {error.problems[0].reason}")
    if not base and len(versions) == 2:
        versions.insert(0, SpecVersion(Spec(versions[0].spec.declaration), "", ""))
    elif errors and versions:
        content, _ = merge_text(base, ours, theirs, marker_size)
        warning = "the file is merged as text, so its numbers may be wrong"
        return MergeResult(content, False, [*errors, warning, _REFIT_HINT])
    has_fit = [bool(version.fit_text) for version in versions]
    if not versions or not (all(has_fit) if has_fit[0] else any(has_fit)):
        return MergeResult(*merge_text(base, ours, theirs, marker_size))  # no spec, no fit, or a fit removed
    return _merge_specs(versions[0], versions[1], versions[2], path, marker_size, shared_versions)


def _merge_specs(
    base: SpecVersion,
    ours: SpecVersion,
    theirs: SpecVersion,
    path: str,
    marker_size: int,
    shared_versions: Iterable[bytes],
) -> MergeResult:
    content, is_clean = merge_text(
        base.template.encode(), ours.template.encode(), theirs.template.encode(), marker_size
    )
    template, declarations = content.decode(), [ours.spec.declaration, theirs.spec.declaration]
    errors = [] if is_clean else ["the declarations conflict; choose between the marked lines"]
    if is_clean:
        try:
            declarations = [loads(insert_fit(template, ours.fit_text or theirs.fit_text), path).declaration]
        except SpecError as error:
            errors.append(f"together, the changes make an invalid spec: {error.problems[0].reason}")
    try:
        fit_text, notes = _merge_fits(base, ours, theirs, declarations, shared_versions)
    except SpecError as error:
        text = insert_fit_conflict(template, ours.fit_text, theirs.fit_text, marker_size)
        return MergeResult(text.encode(), False, [*errors, error.message, _REFIT_HINT])
    text = insert_fit(template, fit_text)
    sides_compile = not any(get_compile_error(side.spec) for side in (ours, theirs) if side.fit_text)
    if not errors and sides_compile:
        try:
            _ = loads(text, path).parameters
        except SpecError as error:
            errors.append(f"together, the changes give no model: {error.problems[0].reason}")
    return MergeResult(text.encode(), not errors, [*errors, *notes])


def _merge_fits(
    base: SpecVersion,
    ours: SpecVersion,
    theirs: SpecVersion,
    declarations: list[Declaration],
    shared_versions: Iterable[bytes],
) -> tuple[str, list[str]]:
    """Return the text of the fit of both sides' rows, and notes. Raise SpecError if it is not determined."""
    fits = [version.spec.fitted for version in (base, ours, theirs)]
    base_value, our_value, their_value = (fit and fit.to_dict() for fit in fits)
    if our_value == their_value or base_value in (our_value, their_value):
        return theirs.fit_text if our_value == base_value else ours.fit_text, []
    base_fit, our_fit, their_fit = fits
    assert our_fit and their_fit
    for declaration in declarations:
        for name, fit in zip(_SIDE_NAMES, fits, strict=True):
            with _add_error_context(f"the fit of {name} has other settings"):
                if fit:
                    merging.validate_mergeable(declaration, fit)
    account = Account()
    sides = [
        merging.NamedFit(name, fit) for name, fit in zip(_SIDE_NAMES[1:], (our_fit, their_fit), strict=True)
    ]
    total = merging.merge_fits(declarations[0], sides, base_fit, account)
    if not any(total.statistics_digest == fit.statistics_digest for fit in (our_fit, their_fit)):
        if not base_fit:
            raise SpecError("each side fitted it from scratch, on different rows")
        if not base_fit.ledger:
            _validate_no_shared_version(base_fit, [our_fit, their_fit], shared_versions)
        account.notes.append(_format_row_arithmetic(base_fit, our_fit, their_fit, total))
    text = splice_fitted(*parse_document(ours.spec.dumps(), ours.spec.file), total.to_dict())
    return extract_fit_text(text, text.parse_body()), [*account.notes, *account.warnings]


def _format_row_arithmetic(base: Fitted, ours: Fitted, theirs: Fitted, total: Fitted) -> str:
    result = format_count(total.rows.sum(), "row")
    if total.ledger and total.ledger.age:
        return f"added up the fits, with their decay: {result}"
    terms = [base.rows.sum(), *(fit.rows.sum() - base.rows.sum() for fit in (ours, theirs))]
    return (
        f"added up the fits: {' + '.join(f'{term:,.15g}' for term in terms).replace('+ -', '- ')} = {result}"
    )


def _validate_no_shared_version(base: Fitted, sides: list[Fitted], shared_versions: Iterable[bytes]) -> None:
    """If both sides have updates that no ledger recorded, only git's history shows whether they share one."""
    if any(base.statistics_digest in side.resolve_ledger().digests for side in sides):
        return
    if any(_count_fitted_rows(content) > base.rows.sum() for content in shared_versions):
        raise SpecError(
            "both sides hold one update that their ancestor lacks, as after a squash or a cherry-pick, "
            "and its rows must not count twice"
        )


def _count_fitted_rows(content: bytes) -> float:
    with suppress(SpecError):
        if fitted := loads(content).fitted:
            return fitted.rows.sum()
    return 0


@contextmanager
def _add_error_context(context: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{context}: {error.message}") from None

"""Warnings about the labels and levels that a fit observed."""

from collections.abc import Iterator, Sequence
from unicodedata import normalize

from nbspec.common.account import Account
from nbspec.common.formatting import format_count, format_values
from nbspec.data.cells import MISSING_WORDS, is_number, normalize_text
from nbspec.definition.fitted import Fitted
from nbspec.errors import quote_value
from nbspec.families import FAMILIES
from nbspec.fitting.accumulator import get_table_names

_MAX_LEVELS_WITHOUT_ID_CHECK = 100


def collect_fit_warnings(fitted: Fitted, account: Account) -> None:
    """Append warnings about `fitted` to `account`, which holds the row counts of the run."""
    account.warnings += _check_classes(fitted, account)
    account.warnings += _check_levels(fitted, account)


def _check_classes(fitted: Fitted, account: Account) -> Iterator[str]:
    if account.unlabelled_row_count:
        yield f"{format_count(account.unlabelled_row_count, 'row')} with no label left out"
    if empty_classes := [name for name, rows in zip(fitted.classes, fitted.rows, strict=True) if not rows]:
        yield f"no row has class {format_values(empty_classes)}, so it is never predicted"
    if len(fitted.classes) == 1:
        yield f"every row has class {quote_value(fitted.classes[0])}, so nothing else can be predicted"
    labels = [name for name in fitted.classes if isinstance(name, str)]
    yield from _check_spellings(labels, "the target", "class", "`relabel` can merge them")
    if _is_probable_id(len(labels), account.rows) and account.rows >= fitted.rows.sum():
        yield f"the target has {len(labels):,} classes in {account.rows:,} rows; is it an ID?"


def _check_levels(fitted: Fitted, account: Account) -> Iterator[str]:
    row_count = max(account.rows, fitted.rows.sum())
    unremarkable_levels = set()  # the columns of a wide table tend to have the same levels
    for name, entry in fitted.features.items():
        if not FAMILIES[entry.feature.type].has_levels(entry.feature):
            continue
        if (levels := get_table_names(entry.statistics)) in unremarkable_levels:
            continue
        subject = quote_value(name)
        warnings = list(
            _check_spellings(levels, subject, "level", "merge them in the data if they mean the same")
        )
        yield from warnings
        if not (_is_probable_id(len(levels), row_count) or warnings):
            unremarkable_levels.add(levels)
        elif _is_probable_id(len(levels), row_count):
            yield (
                f"{subject} has {format_count(len(levels), 'level')}, most in one row only; "
                "remove it if it is an ID, give a number `edges`, or read text as `tokens`"
            )


def _is_probable_id(level_count: int, row_count: float) -> bool:
    return level_count > _MAX_LEVELS_WITHOUT_ID_CHECK and 2 * level_count > row_count


def _check_spellings(names: Sequence[str], subject: str, noun: str, hint: str) -> Iterator[str]:
    """Yield warnings for `names` that look like missing-value markers or like duplicates of each other."""
    first_spellings: dict[str, str] = {}
    near_duplicates = [
        (first, name)
        for name in names
        if (first := first_spellings.setdefault(_normalize_level(name), name)) != name
    ]
    if markers := sorted(first_spellings[word] for word in first_spellings.keys() & MISSING_WORDS):
        message = f"{subject} has {format_values(markers)} as a {noun}"
        yield f"{message}; if it means missing, add it to `missing_values`"
    if near_duplicates:
        first, second = near_duplicates[0]
        cause = " by their Unicode form" if normalize("NFC", first) == normalize("NFC", second) else ""
        other_count = len(near_duplicates) - 1
        others = f" (and {format_count(other_count, 'such pair')} more)" if other_count else ""
        yield f"{subject} distinguishes {quote_value(first)} and {quote_value(second)}{cause}{others}; {hint}"


def _normalize_level(name: str) -> str:
    """Return `name` without case, Unicode form, a trailing full stop and padding zeros."""
    name = (name.lower() if name.isascii() else normalize_text(normalize("NFKC", name))).removesuffix(".")
    if name.isdigit():
        return name.lstrip("0")
    return f"{float(name):.17g}" if "." in name and is_number(name) else name

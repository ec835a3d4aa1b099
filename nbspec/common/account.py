"""The record of a run: row and cell counts, notes and warnings."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nbspec.common.parallel import Item, Result, map_parallel

MAX_EXAMPLES = 5


@dataclass
class RowCounts:
    """Counts over the rows that were read. The mappings are keyed by feature name.

    Attributes:
        rows: Rows read.
        unlabelled_row_count: Rows skipped because their label is missing.
        invalid_row_count: Rows whose results were left blank because a cell is invalid.
        missing: Missing cells.
        unseen: Cells whose level was not in the fit.
        unseen_levels: Up to MAX_EXAMPLES + 1 of those levels; the extra one shows that there are more.
        normalized_matches: Up to MAX_EXAMPLES values that matched a level only after text normalisation,
            each with that level.
    """

    rows: int = 0
    unlabelled_row_count: int = 0
    invalid_row_count: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    unseen_levels: dict[str, list[str]] = field(default_factory=dict)
    normalized_matches: dict[str, dict[str, str]] = field(default_factory=dict)

    def record_unseen(self, feature: str, count: int, levels: Iterable[str]) -> None:
        """Record `count` cells of `feature` that hold the unseen `levels`."""
        self.unseen[feature] += count
        examples = dict.fromkeys([*self.unseen_levels.get(feature, []), *levels])
        self.unseen_levels[feature] = list(examples)[: MAX_EXAMPLES + 1]

    def record_normalized_match(self, feature: str, value: str, level: str) -> None:
        """Record that `value` was read as `level` of `feature`."""
        if len(matches := self.normalized_matches.setdefault(feature, {})) < MAX_EXAMPLES:
            matches[value] = level

    def add_counts(self, other: "RowCounts") -> None:
        """Add the counts of `other` in place."""
        self.rows += other.rows
        self.unlabelled_row_count += other.unlabelled_row_count
        self.invalid_row_count += other.invalid_row_count
        self.missing.update(other.missing)
        for feature, count in other.unseen.items():
            self.record_unseen(feature, count, other.unseen_levels.get(feature, []))
        for feature, matches in other.normalized_matches.items():
            for value, level in matches.items():
                self.record_normalized_match(feature, value, level)


@dataclass
class Account(RowCounts):
    """The counts and messages of a run. Pass one as `account=`, and the call fills it in.

    Attributes:
        notes: How the data was interpreted, such as a detected decimal comma.
        warnings: Properties of the data that may affect the result.
    """

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, other: "Account") -> None:
        """Add the counts of `other` in place, and those of its notes and warnings that are new."""
        self.add_counts(other)
        self.notes += [note for note in other.notes if note not in self.notes]
        self.warnings += [warning for warning in other.warnings if warning not in self.warnings]


@contextmanager
def map_tasks(
    function: Callable[[Item, Account], Result],
    items: Iterable[Item],
    account: Account,
    read_ahead: bool = True,
) -> Iterator[Iterator[Result]]:
    """Like `map_parallel`, but call `function(item, task_account)` with a new Account for each item.

    Each task's account is added to `account`, on the calling thread, just before its result is yielded.
    """

    def run_task(item: Item) -> tuple[Result, Account]:
        task_account = Account()
        return function(item, task_account), task_account

    def merge_account(output: tuple[Result, Account]) -> Result:
        account.add(output[1])
        return output[0]

    with map_parallel(run_task, items, read_ahead) as outputs:
        yield map(merge_account, outputs)

"""The report of the invalid rows that a fit with `on_error="skip"` left out."""

from nbspec.common.account import MAX_EXAMPLES, Account
from nbspec.common.formatting import format_count
from nbspec.errors import DataError


class SkippedRowReport:
    """Counts skipped rows, and keeps the errors of the first few."""

    def __init__(self) -> None:
        self._count = 0
        self._examples: list[DataError] = []
        self._first_in_source: DataError | None = None

    def add_errors(self, errors: list[DataError]) -> None:
        """Record the errors of the next batch."""
        errors = sorted(errors, key=lambda error: error.line or error.row or 0)
        self._count += len(errors)
        self._examples += errors[: MAX_EXAMPLES - len(self._examples)]
        self._first_in_source = self._first_in_source or next(iter(errors), None)

    def finish_source(self, has_valid_rows: bool) -> None:
        """Raise the first error of a file without a valid row, or a scheduled job would learn nothing."""
        error, self._first_in_source = self._first_in_source, None
        if error and not has_valid_rows:
            error.message += " (and no row is valid)"
            raise error

    def add_to_account(self, account: Account) -> None:
        if self._count:
            account.invalid_row_count += self._count
            details = "".join(f"\n  {error}" for error in self._examples)
            introduction = f"; the first {MAX_EXAMPLES}" if self._count > MAX_EXAMPLES else ""
            account.warnings.append(
                f"{format_count(self._count, 'invalid row')} left out{introduction}:{details}"
            )

"""Exception types, error codes, and the locations and hints that errors carry."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

KeyPath = tuple[str | int, ...]

_MAX_QUOTED_LENGTH = 80


class ErrorCode(StrEnum):
    """The cause of an error. Code branches on this, never on the message text."""

    # The default of each error type.
    OPERATION_FAILED = auto()
    INVALID_SPEC = auto()
    INVALID_DATA = auto()

    # Arguments and files.
    INVALID_OPTION = auto()
    READ_FAILED = auto()
    WRITE_FAILED = auto()
    FILE_CHANGED = auto()
    LIMIT_EXCEEDED = auto()
    INVALID_ENCODING = auto()

    # Specs.
    INVALID_SYNTAX = auto()
    SCHEMA_VIOLATION = auto()
    UNSUPPORTED_VERSION = auto()
    MISSING_CLASSES = auto()
    MISSING_TARGET = auto()
    NOT_FITTED = auto()
    STALE_FIT = auto()
    INCOMPATIBLE_FITS = auto()
    OVERLAPPING_ROWS = auto()
    ROWS_NOT_HELD = auto()
    UNSUPPORTED_FEATURE = auto()

    # Data.
    UNSUPPORTED_FORMAT = auto()
    MALFORMED_FILE = auto()
    AMBIGUOUS_DATA = auto()
    HEADER_NOT_FOUND = auto()
    MISSING_COLUMN = auto()
    DUPLICATE_COLUMN = auto()
    INVALID_SHAPE = auto()
    INVALID_CELL = auto()
    NO_ROWS = auto()


class NbspecError(Exception):
    """Base class of every error that nbspec raises.

    Attributes:
        message: What is wrong, without location or hint.
        code: The cause, as an `ErrorCode`.
        hint: How to correct it, or None. `str(error)` appends it to the message.
    """

    def __init__(
        self, message: str, *, code: ErrorCode = ErrorCode.OPERATION_FAILED, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.code, self.hint = message, code, hint

    def __str__(self) -> str:
        return append_hint(self.message, self.hint)


class NbspecWarning(UserWarning):
    """A property of the data that did not stop the operation but may affect its result."""


@dataclass(frozen=True)
class Problem:
    """One error in a spec, at the value that `path` leads to or, with `at_key`, at that value's key."""

    message: str
    path: KeyPath = ()
    at_key: bool = False
    file: str | None = None
    line: int | None = None
    column: int | None = None
    code: ErrorCode = ErrorCode.INVALID_SPEC
    hint: str | None = None

    @property
    def reason(self) -> str:
        """The message and the hint, without the location."""
        return append_hint(self.message, self.hint)

    def __str__(self) -> str:
        if self.line is not None:
            return f"{self.file or '<text>'}:{self.line}:{self.column}: {self.reason}"
        location = self.file or ".".join(map(str, self.path))
        return f"{location}: {self.reason}" if location else self.reason


class SpecError(NbspecError, ValueError):
    """A spec is invalid. `problems` holds every error; the other attributes are those of the first.

    The `code` and `hint` parameters apply only when `problems` is a message string.
    """

    def __init__(
        self,
        problems: Sequence[Problem] | Problem | str,
        *,
        code: ErrorCode = ErrorCode.INVALID_SPEC,
        hint: str | None = None,
    ) -> None:
        if isinstance(problems, str):
            problems = Problem(problems, code=code, hint=hint)
        self.problems = (problems,) if isinstance(problems, Problem) else tuple(problems)
        first = self.problems[0]
        super().__init__(first.message, code=first.code, hint=first.hint)
        self.file, self.line, self.column, self.path = first.file, first.line, first.column, first.path
        self.args = (self.problems,)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class DataError(NbspecError, ValueError):
    """Data is invalid. `line` is a 1-based line number in `file`; `row` is a 0-based row index."""

    def __init__(
        self,
        message: str,
        *,
        code: ErrorCode = ErrorCode.INVALID_DATA,
        hint: str | None = None,
        file: str | None = None,
        line: int | None = None,
        row: int | None = None,
        column: str | None = None,
        value: object = None,
    ) -> None:
        super().__init__(message, code=code, hint=hint)
        self.file, self.line, self.row, self.column, self.value = file, line, row, column, value

    @property
    def reason(self) -> str:
        """The column, the message and the hint, without the file, line and row."""
        text = append_hint(self.message, self.hint)
        return text if self.column is None else f"column {quote_value(self.column)}: {text}"

    def __str__(self) -> str:
        location = [self.file] if self.file else []
        if self.line is not None:
            location = [f"{self.file}:{self.line}"]
        elif self.row is not None:
            location.append(f"row {self.row}")
        return ": ".join([*location, self.reason])


def append_hint(message: str, hint: str | None) -> str:
    """Return `message; hint`, or `message` if there is no hint."""
    return f"{message}; {hint}" if hint else message


def quote_value(value: object) -> str:
    """Format `value` for a message: on one line, with strings in quotes, and truncated if long."""
    if isinstance(value, int) and abs(value) > 10**400:
        return "a huge integer"
    is_json = isinstance(value, str | bool | list | dict | None)
    text = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True) if is_json else str(value)
    if len(text) > _MAX_QUOTED_LENGTH:
        text = f"{text[: _MAX_QUOTED_LENGTH - 4]}...{text[-1]}"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

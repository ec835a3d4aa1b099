"""Checks that an output file replaces neither an input nor a file of another kind."""

import os
import sys
from collections.abc import Iterable

from nbspec.document.file_kinds import FileKind, validate_kind, validate_replacement
from nbspec.errors import ErrorCode, NbspecError

__all__ = ["FileKind", "protect_output", "protect_output_from"]


def protect_output(output: str | None, kind: FileKind | None, inputs: Iterable[str] = ()) -> None:
    """Raise NbspecError if writing a file of `kind` to `output` would destroy an input or another kind.

    With `kind` None, only the inputs are checked.
    """
    if output is None or output == "-" or not os.path.isfile(output):
        return
    if any(_is_same_file(output, path) for path in inputs):
        message = f"{output}: this is also an input, and would be lost"
        raise NbspecError(message, code=ErrorCode.WRITE_FAILED, hint="choose another output")
    if kind:
        validate_kind(output, kind)


def protect_output_from(content: bytes, output: str | None, inputs: Iterable[str] = ()) -> None:
    """Like `protect_output`, for the kind of `content`. A spec replaces only a version of the same model."""
    protect_output(output, None, inputs)
    if output is not None and output != "-" and os.path.isfile(output):
        validate_replacement(output, content)


def _is_same_file(output: str, path: str) -> bool:
    """Return whether `output` is the input `path`, under any name, or is inside that directory."""
    try:
        if os.path.isdir(path):
            return os.path.realpath(output).startswith(os.path.join(os.path.realpath(path), ""))
        return os.path.samestat(os.stat(sys.stdin.fileno() if path == "-" else path), os.stat(output))
    except (OSError, ValueError):
        return False

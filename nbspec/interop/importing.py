"""Import another tool's model file, detecting its format from the content."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from nbspec.common.account import Account
from nbspec.common.atomic_write import FilePath
from nbspec.errors import ErrorCode, NbspecError, NbspecWarning
from nbspec.spec import Spec

_LEADING_BYTES = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # byte-order marks and whitespace, in UTF-8 or UTF-16


def import_model(
    source: FilePath | bytes, *, columns: Sequence[str] | None = None, account: Account | None = None
) -> Spec:
    """Return the spec for a PMML NaiveBayesModel, or for VerticaPy's `get_attributes()` as JSON.

    Args:
        source: The file's path (`-` is standard input), or its content.
        columns: For VerticaPy, the column of each attribute, in order.
        account: Receives notes and warnings. Without one, warnings go to `warnings`.

    Raises:
        SpecError: The model is invalid, or a spec cannot express it.
        NbspecError: The file cannot be read, or an argument is invalid.
    """
    content, file = _read_source(source)
    run_account = account or Account()
    if content.lstrip(_LEADING_BYTES).startswith(b"<"):
        from nbspec.interop.pmml import read_pmml

        if columns:
            message = f"{file}: PMML names its own columns, so `columns` (--columns) must be omitted"
            raise NbspecError(message, code=ErrorCode.INVALID_OPTION)
        spec = read_pmml(content, file, run_account)
    else:
        from nbspec.interop.verticapy import read_verticapy

        spec = read_verticapy(content, file, columns, run_account)
    for warning in run_account.warnings if account is None else ():
        warnings.warn(warning, NbspecWarning, stacklevel=2)
    return spec


def _read_source(source: FilePath | bytes) -> tuple[bytes, str]:
    """Return the content of `source`, and its name in messages."""
    if isinstance(source, bytes):
        return source, "<bytes>"
    if not isinstance(source, str | os.PathLike):
        message = f"`source` must be a path or bytes, got {type(source).__name__}"
        hint = "for a scikit-learn estimator, use nbspec.interop.sklearn.from_sklearn"
        raise NbspecError(message, code=ErrorCode.INVALID_OPTION, hint=hint)
    path = os.fsdecode(source)
    try:
        return (sys.stdin.buffer.read(), "<stdin>") if path == "-" else (Path(path).read_bytes(), path)
    except OSError as error:
        raise NbspecError(
            f"{path}: cannot read: {error.strerror or error}", code=ErrorCode.READ_FAILED
        ) from error

"""Errors that are both an NbspecError and of the type that scikit-learn's conventions require."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.exceptions import NotFittedError

from nbspec.errors import DataError, ErrorCode, NbspecError


class DataTypeError(DataError, TypeError):
    """The data, or one of its cells, has an unsupported type."""


class EstimatorNotFittedError(NbspecError, NotFittedError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


@contextmanager
def convert_validation_errors() -> Iterator[None]:
    """Re-raise the errors of scikit-learn's input validation as DataErrors, with the same text."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error_type = DataError if isinstance(error, ValueError) else DataTypeError
        raise error_type(str(error), code=ErrorCode.INVALID_SHAPE) from error

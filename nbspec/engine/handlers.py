"""Dispatch on the exact type of an input, domain, transform or form."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from nbspec.errors import ErrorCode, Problem, SpecError, quote_value

Handler = TypeVar("Handler")


class HandlerTable(Generic[Handler]):
    """The handlers of one back end, keyed by exact type.

    A subclass does not inherit the handler of its base class, and there is no default handler. A back end
    therefore rejects a type that it does not implement, and cannot compute a wrong score from it.

    Args:
        format_name: The back end's name in error messages, such as "SQL".
        handlers: The handler for each supported type.
    """

    def __init__(self, format_name: str, handlers: Mapping[type, Handler]) -> None:
        self.format_name = format_name
        self.handlers = dict(handlers)

    def get_handler(self, value: object, feature: str) -> Handler:
        """Return the handler for `type(value)`, or raise a SpecError that names `feature` and the format."""
        try:
            return self.handlers[type(value)]
        except KeyError:
            reason = f"it uses {type(value).__name__}, which this format does not support"
            message = f"{self.format_name} cannot express {quote_value(feature)}: {reason}"
            raise SpecError(
                Problem(message, ("features", feature), at_key=True, code=ErrorCode.UNSUPPORTED_FEATURE)
            ) from None

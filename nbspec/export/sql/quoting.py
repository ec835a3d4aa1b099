"""The functions that quote strings and identifiers, among which each dialect chooses."""

from collections.abc import Callable
from itertools import groupby

_ESCAPE_SEQUENCES = {"\t": "\\t", "\n": "\\n", "\r": "\\r"}


def quote_by_doubling(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, quote * 2) + quote


def quote_with_backticks(name: str) -> str:
    return quote_by_doubling(name, "`")


def quote_with_backslashes(text: str, quote: str = "'") -> str:
    """Return `text` quoted on one line. `${` is escaped too, because Spark substitutes variables."""

    def escape_character(character: str) -> str:
        if character in (quote, "\\"):
            return "\\" + character
        if character.isprintable() or character > "\uffff":
            return character
        return _ESCAPE_SEQUENCES.get(character, f"\\u{ord(character):04x}")

    return quote + "".join(map(escape_character, text)).replace("${", "\\u0024{") + quote


def build_concatenating_quoter(char_function: str) -> Callable[[str], str]:
    """Return a quoting function for a dialect without escape sequences.

    It writes control characters as `char_function` calls, since an editor or git can change a raw newline.
    """

    def quote_string(text: str) -> str:
        operands = []
        for needs_no_escape, characters in groupby(text, _needs_no_escape):
            if needs_no_escape:
                operands.append(quote_by_doubling("".join(characters)))
            else:
                operands += [f"{char_function}({ord(character)})" for character in characters]
        return f"({' || '.join(operands)})" if len(operands) > 1 else operands[0] if operands else "''"

    return quote_string


def _needs_no_escape(text: str) -> bool:
    """Return whether a literal of `text` is independent of the server's setting for backslash escapes."""
    return text.isprintable() and "\\" not in text


def quote_postgres_string(text: str) -> str:
    return quote_by_doubling(text) if _needs_no_escape(text) else "E" + quote_with_backslashes(text)


def quote_mysql_string(text: str) -> str:
    if not _needs_no_escape(text):
        return f"_utf8mb4 X'{text.encode().hex()}'"
    return quote_by_doubling(text) if text.isascii() else "_utf8mb4" + quote_by_doubling(text)

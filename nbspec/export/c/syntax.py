"""C identifiers, literals, arrays and blocks."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from textwrap import wrap

# The keywords of C and C++, and the lower-case macros of common compilers and headers.
_RESERVED_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class
co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
decltype default delete do double dynamic_cast else enum errno explicit export extern false far float for
friend goto i386 if imaginary inline int interface linux long math_errhandling mips mutable namespace near new
noexcept noreturn not not_eq nullptr operator or or_eq pascal private protected public register
reinterpret_cast requires restrict return short signed sizeof small sparc static static_assert static_cast
stderr stdin stdout struct sun switch template this thread_local throw true try typedef typeid typename typeof
typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq
"""
_RESERVED = frozenset(_RESERVED_WORDS.split())
_ESCAPED_BYTE = re.compile(rb'[^ -~]|["\\?*]')  # ? could start a trigraph, and * start or end a comment


def to_identifier(text: str, fallback: str) -> str:
    """Return `text` as lower-case ASCII, which no upper-case macro can replace.

    A result that would not start with a letter gets `fallback` as its prefix.
    """
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    name = "_".join(re.findall("[a-z0-9]+", letters.casefold()))
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def assign_member_names(columns: Sequence[str]) -> dict[str, str]:
    """Return a distinct struct member name for each column. A column that is a valid name keeps it."""
    names = {column: to_identifier(column, "column") for column in columns}
    names = {column: f"{name}_" if name in _RESERVED else name for column, name in names.items()}
    used_names = {column for column, name in names.items() if name == column}
    collision_counts: Counter[str] = Counter()
    for column, stem in names.items():
        if stem != column:
            while names[column] in used_names:
                collision_counts[stem] += 1
                names[column] = f"{stem.rstrip('_')}_{collision_counts[stem] + 1}"
            used_names.add(names[column])
    return names


def render_string(text: str) -> str:
    """Return a literal of the UTF-8 bytes of `text`, which is also safe inside a comment."""
    return '"' + _ESCAPED_BYTE.sub(lambda match: b"\\%03o" % match[0][0], text.encode()).decode() + '"'


def escape_comment(text: str) -> str:
    """Return `text` as ASCII that cannot end a comment or form a trigraph."""
    return render_string(text)[1:-1].replace("\\042", '"')


def render_number(value: float) -> str:
    """Return a double literal that round-trips, or the macro for NaN or an infinity."""
    if math.isfinite(value):
        return repr(float(value))
    return "NAN" if math.isnan(value) else "HUGE_VAL" if value > 0 else "-HUGE_VAL"


def render_vector(values: Iterable[float]) -> str:
    """Return a brace initializer of doubles."""
    return "{" + ", ".join(map(render_number, values)) + "}"


def render_array(declaration: str, items: Iterable[str]) -> list[str]:
    """Return the lines of a constant array, one item per line, so that a refit gives a readable diff."""
    return [f"static const {declaration} = {{", *[f"    {item}," for item in items], "};"]


def render_packed_array(declaration: str, values: Iterable[int]) -> list[str]:
    """Return the lines of a constant integer array, wrapped at 96 characters."""
    return render_array(declaration, (line.rstrip(",") for line in wrap(", ".join(map(str, values)), 96)))


def render_block(head: str, lines: Iterable[str]) -> list[str]:
    """Return `lines`, indented, as the compound statement of `head`, which may be empty."""
    return [f"{head} {{".lstrip(), *[f"    {line}" for line in lines], "}"]

"""Rendering and layout of SQL expressions that stay within every database's nesting limit."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from nbspec.errors import quote_value
from nbspec.export.sql.dialects import Dialect

Branch = tuple[str, str]
"""The WHEN expression and the THEN expression of one CASE branch."""

MAX_LINEAR_BRANCHES = 64
"""The maximum number of branches that a lookup tests sequentially."""

_FAN_OUT = 16  # the maximum number of operands at one nesting level
_MAX_LINEAR_EDGES = 8
_MAX_LINE_LENGTH = 100

_Item = TypeVar("_Item")


def indent_lines(sql: str) -> str:
    """Indent every line. Newlines in user text are unaffected once `mask_newlines` has replaced them."""
    return "  " + sql.replace("\n", "\n  ")


def join_lines(sql: str) -> str:
    """Replace each newline and its indentation with a space."""
    return re.sub("\n *", " ", sql)


def mask_newlines(sql: str) -> str:
    """Replace each newline with NUL, which no identifier can contain, until `unmask_newlines`."""
    return sql.replace("\n", "\0")


def unmask_newlines(sql: str) -> str:
    """Reverse `mask_newlines`."""
    return sql.replace("\0", "\n")


def render_comment(*names: object) -> str:
    """Return a line comment of the distinct `names`, quoted so that they cannot end or extend it."""
    return "-- " + ", ".join(map(quote_value, dict.fromkeys(names))).replace("${", "$\\u007b")


def render_case(branches: Iterable[Branch], default: str | None = None, operand: str | None = None) -> str:
    """Return `CASE [operand] WHEN ... [ELSE default] END`, on one line if it is short."""
    lines = [_render_branch(condition, value) for condition, value in branches]
    if not lines:
        return default or "NULL"
    lines += [f"ELSE {default}"] if default else []
    header = f"CASE {operand}" if operand else "CASE"
    single_line = " ".join([header, *lines, "END"])
    if len(single_line) <= _MAX_LINE_LENGTH and "\n" not in single_line:
        return single_line
    return "\n".join([header, *map(indent_lines, lines), "END"])


def _render_branch(condition: str, value: str) -> str:
    separator = "\n  " if len(condition) + len(value) > _MAX_LINE_LENGTH and len(value) > 20 else " "
    return f"WHEN {condition}{separator}THEN {value}"


def render_search_tree(branches: Sequence[Branch], operand: str) -> str:
    """Return a CASE on `operand`, whose `branches` have literals in ascending order.

    Databases test branches sequentially, so a long CASE is written as a 16-ary search tree.
    """
    if len(branches) <= MAX_LINEAR_BRANCHES:
        return render_case(branches, operand=operand)

    def merge_nodes(children: Sequence[Branch]) -> Branch:
        ranges = [(f"{operand} < {upper_bound}", sql) for (_, sql), (upper_bound, _) in pairwise(children)]
        return children[0][0], render_case(ranges, children[-1][1])

    # A node is (its smallest literal, its SQL).
    nodes = [(chunk[0][0], render_case(chunk, operand=operand)) for chunk in _split_chunks(branches)]
    while len(nodes) > 1:
        nodes = list(map(merge_nodes, _split_chunks(nodes)))
    return nodes[0][1]


def render_bin_index(value: str, edges: Sequence[str], first_index: int = 1) -> str:
    """Return `first_index` plus the number of the ascending `edges` that are at or below `value`."""
    if len(edges) <= _MAX_LINEAR_EDGES:
        branches = [(f"{value} < {edge}", str(index)) for index, edge in enumerate(edges, first_index)]
        return render_case(branches, str(first_index + len(edges)))
    # A search tree: every `stride`-th edge selects a subtree.
    stride = -(-(len(edges) + 1) // _MAX_LINEAR_EDGES)
    subtrees = [
        render_bin_index(value, edges[start : start + stride - 1], first_index + start)
        for start in range(0, len(edges) + 1, stride)
    ]
    conditions = (f"{value} < {edge}" for edge in edges[stride - 1 :: stride])
    return render_case(zip(conditions, subtrees[:-1], strict=True), subtrees[-1])


def render_coalesce(values: Sequence[str]) -> str:
    """Return the first of `values` that is not NULL."""
    return values[0] if len(values) == 1 else "COALESCE(\n" + indent_lines(",\n".join(values)) + "\n)"


def render_in_list(operand: str, items: Iterable[str]) -> str:
    """Return `operand IN (items)`."""
    return f"{operand} IN ({', '.join(items)})"


def render_sum(terms: Sequence[str], separator: str = " ") -> str:
    """Return the sum of `terms` in nested parentheses: parsers reject a flat sum of hundreds of terms."""
    while len(terms) > _FAN_OUT:
        terms = [f"({render_sum(chunk, separator)})" for chunk in _split_chunks(terms)]
    return f"{separator}+ ".join(terms)


def render_greatest(values: Sequence[str], dialect: Dialect) -> str:
    """Return the maximum of `values`. None can be NULL, which databases handle inconsistently."""
    while len(values) > 1:
        values = [
            f"{dialect.greatest_function}({', '.join(chunk)})" if len(chunk) > 1 else chunk[0]
            for chunk in _split_chunks(values)
        ]
    return values[0]


def _split_chunks(items: Sequence[_Item]) -> list[Sequence[_Item]]:
    return [items[start : start + _FAN_OUT] for start in range(0, len(items), _FAN_OUT)]

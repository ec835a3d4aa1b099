"""The SQL handlers of numeric domains and transforms."""

from collections.abc import Callable

from nbspec.engine.domains import ExtendedReals, Interval, ValueSet
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.transforms import Binarize, Log
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.limits import UNPARSED_NUMBER
from nbspec.export.sql.syntax import render_case


def _render_interval_test(domain: Interval, number: str, limit: float, dialect: Dialect) -> str:
    if domain.lower <= -limit:
        return f"ABS({number}) < {dialect.render_double(limit)}"
    lower_test = f"{number} {'>=' if domain.includes_lower else '>'} {_render_bound(domain.lower, dialect)}"
    return f"({lower_test} AND {number} < {dialect.render_double(limit)})"


def _render_value_set_test(domain: ValueSet, number: str, limit: float, dialect: Dialect) -> str:
    tests = [f"{number} = {_render_bound(value, dialect)}" for value in domain.values if abs(value) < limit]
    return f"({' OR '.join(tests)})"


def _render_extended_reals_test(domain: ExtendedReals, number: str, limit: float, dialect: Dialect) -> str:
    if limit < UNPARSED_NUMBER:
        return f"ABS({number}) < {dialect.render_double(limit)}"
    return f"ABS({number}) <> {dialect.render_double(UNPARSED_NUMBER)}"


def _render_bound(value: float, dialect: Dialect) -> str:
    return str(int(value)) if value in (0, 1) else dialect.render_double(value)


DOMAIN_HANDLERS: HandlerTable[Callable[..., str]] = HandlerTable(
    "SQL",
    {
        Interval: _render_interval_test,
        ValueSet: _render_value_set_test,
        ExtendedReals: _render_extended_reals_test,
    },
)
"""`handler(domain, number, limit, dialect)` tests that `number` is in `domain`, and not UNPARSED_NUMBER.

A finite domain, or a `limit` below UNPARSED_NUMBER, also requires ABS(number) < `limit`.
"""


def _render_log(transform: Log, number: str, dialect: Dialect) -> str:
    return f"LN({number})"


def _render_binarize(transform: Binarize, number: str, dialect: Dialect) -> str:
    return render_case([(f"{number} > {dialect.render_double(transform.threshold)}", "1")], "0")


TRANSFORM_HANDLERS: HandlerTable[Callable[..., str]] = HandlerTable(
    "SQL", {Log: _render_log, Binarize: _render_binarize}
)
"""`handler(transform, number, dialect)` transforms the valid, non-NULL expression `number`.

Forms multiply the result unchecked, so its absolute value must be 0 or between MIN_MAGNITUDE and
MAX_MAGNITUDE. A handler whose result is an operator expression must parenthesise it.
"""

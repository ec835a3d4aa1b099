"""A query as a chain of common table expressions ("steps"), each evaluated once for the next."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from nbspec.errors import ErrorCode, NbspecError
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.identifiers import render_source_identifier, render_table_name
from nbspec.export.sql.syntax import indent_lines, render_comment
from nbspec.export.sql_options import SqlOptions

TABLE_ALIAS = "t"


class Column(NamedTuple):
    """The expression `sql`, named `name`, below the line `comment`."""

    name: str
    sql: str
    comment: str = ""


@dataclass(frozen=True)
class Step:
    """One SELECT. Columns that a later step needs pass through it automatically.

    Attributes:
        inputs: The names of the earlier steps' columns that `columns` and `joins` refer to.
        joins: JOIN clauses.
    """

    name: str
    comment: str
    columns: Sequence[Column]
    inputs: Sequence[str] = ()
    joins: Sequence[str] = ()


class CellScope:
    """Names the expressions that parse cells, and schedules each in the first step that has its inputs.

    Attributes:
        source: The aliased table.
        prefix: The start of each common table expression's name, which must not shadow a table.
        is_unquoted: Whether the table's names were not quoted in CREATE TABLE.
        is_typed: Whether the user has declared that no number or date is stored as text.
        side_queries: Common table expressions that precede the steps, for `joins`.
    """

    def __init__(self, dialect: Dialect, options: SqlOptions) -> None:
        self.dialect, self.is_typed, self.weights_table = dialect, options.typed, options.weights_table
        self.is_unquoted = (options.identifiers or dialect.default_identifiers) == "unquoted"
        self.source = f"{render_table_name(options.table, dialect, self.is_unquoted)} AS {TABLE_ALIAS}"
        table_names = f"{options.table} {options.weights_table}".lower()
        self.prefix = "nb_" if "step_" in table_names else "step_"
        self.side_queries: list[str] = []
        self.joins: list[str] = []
        self._names_by_sql: dict[str, str] = {}
        self._depths: dict[str, int] = {}
        self._levels: list[tuple[list[Column], list[str]]] = [([], [])]

    def render_column(self, column: str) -> str:
        """Return a reference to the table's `column`."""
        return f"{TABLE_ALIAS}.{self.render_name(column)}"

    def render_name(self, name: str) -> str:
        """Return the identifier of a column of the table or of the result."""
        return render_source_identifier(name, self.dialect, self.is_unquoted)

    def render_weights_table(self, suffix: str) -> str:
        """Return the identifier of the table of token weights that has `suffix`."""
        return render_table_name(self.weights_table, self.dialect, self.is_unquoted, suffix)

    def bind_expression(self, sql: str, column: str, inputs: Sequence[str] = ()) -> str:
        """Return a name for `sql`, which derives from the table's `column`. Equal expressions share one.

        `sql` refers either to the table, or to the results of `bind_expression` that `inputs` lists.
        """
        if sql not in self._names_by_sql:
            name = self._names_by_sql[sql] = f"c{len(self._depths) + 1}"
            depth = self._depths[name] = max((self._depths[input] + 1 for input in inputs), default=0)
            if depth == len(self._levels):
                self._levels.append(([], []))
            self._levels[depth][0].append(Column(name, sql, render_comment(column)))
            self._levels[depth][1].extend(inputs)
        return self._names_by_sql[sql]

    def build_steps(self, passthrough: Sequence[Column]) -> list[Step]:
        """Return the steps that compute every bound name. The first also selects `passthrough`."""
        comment = "Each cell, parsed to a number (1e308 if invalid) or a level index (0 if unseen)."
        return [
            Step("cells", comment, [*passthrough, *self._levels[0][0]]),
            *(
                Step(f"cells_{number}", "Parsing, continued.", columns, inputs)
                for number, (columns, inputs) in enumerate(self._levels[1:], 2)
            ),
        ]


def render_steps(steps: Sequence[Step], scope: CellScope) -> str:
    """Return the WITH clause of all `steps` but the last, followed by the last as the main SELECT.

    Raises:
        NbspecError: A step has more columns than the dialect allows.
    """
    dialect, source, definitions = scope.dialect, scope.source, list(scope.side_queries)
    for index, (step, columns) in enumerate(zip(steps, _add_passthrough_columns(steps), strict=True)):
        if len(columns) > dialect.max_columns:
            raise NbspecError(
                f"the query needs {len(columns):,} columns in one step, and {dialect.name} allows "
                f"{dialect.max_columns:,}",
                code=ErrorCode.LIMIT_EXCEEDED,
                hint="use fewer features or classes",
            )
        select_list, source = render_select_list(columns), "\n".join([source, *step.joins])
        if index < len(steps) - 1:
            template = (index == len(steps) - 2 and dialect.last_step_template) or dialect.step_template
            body, source = template.format(columns=select_list, source=source), scope.prefix + step.name
            definitions.append(render_definition(source, step.comment, body))
    return "WITH\n" + ",\n\n".join(definitions) + f"\n\nSELECT\n{select_list}\nFROM {source}\n"


def render_definition(name: str, comment: str, query: str) -> str:
    """Return one common table expression."""
    return f"-- {comment}\n{name} AS (\n{indent_lines(query)}\n)"


def render_select_list(columns: Iterable[Column]) -> str:
    """Return one column per line, except that consecutive bare identifiers share a line."""
    items = [
        name if name == sql else f"{comment}\n{sql} AS {name}".lstrip("\n") for name, sql, comment in columns
    ]
    separators = (", " if a.isidentifier() and b.isidentifier() else ",\n" for a, b in pairwise(items))
    return indent_lines(items[0] + "".join(map(str.__add__, separators, items[1:])))


def _add_passthrough_columns(steps: Sequence[Step]) -> list[list[Column]]:
    """Return each step's columns, after the earlier ones that are still live (backward liveness analysis)."""
    select_lists: list[list[Column]] = []
    live_names: dict[str, None] = {}
    for step in reversed(steps):
        for column in step.columns:
            live_names.pop(column.name, None)
        select_lists.append([*(Column(name, name) for name in live_names), *step.columns])
        live_names |= dict.fromkeys(step.inputs)
    return select_lists[::-1]

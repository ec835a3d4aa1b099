"""A text feature's weights as a relation, written in the query or created by a separate script."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.forms import Linear
from nbspec.engine.tokens import CHAR_PREFIX, TokenInput
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.limits import IMPOSSIBLE_SCORE
from nbspec.export.sql.syntax import indent_lines, render_case
from nbspec.export.sql.tokens import TextSyntax

MAX_STATEMENT_LENGTH = 900_000
"""The maximum characters of weights in one statement. BigQuery allows a million, and others slow down."""


@dataclass(frozen=True)
class TokenWeights:
    """The relation (token, w1, w2, ...), whose sums over a text's tokens give each class's term.

    A weight is a coefficient minus its class's minimum, so it is 0 for a token that the class has not seen.
    If a probability is 0, a second column for each class counts the tokens that exclude it.
    """

    input: TokenInput
    form: Linear
    dialect: Dialect
    syntax: TextSyntax

    @cached_property
    def rows(self) -> list[str]:
        """The literal of each row. The empty n-gram, which marks a text without tokens, has none."""
        columns = [self.form.coefficient - self._baseline]
        if self.form.has_zero_probability:
            columns.append(self.form.impossible_if_positive.astype(float) - self.form.impossible_if_zero)
        weights = np.hstack(columns)
        values, indices = np.unique(np.where(np.abs(weights) < 1e-200, 0, weights), return_inverse=True)
        literals = np.array([self.dialect.render_double(x) if x else "0" for x in values.tolist()], object)
        return [
            f"({','.join([self.dialect.quote_string(token), *row])})"
            for token, row in zip(
                self.input.vocabulary, literals[indices.reshape(weights.shape)], strict=True
            )
            if token not in ("", CHAR_PREFIX) and "\0" not in token
        ]

    @property
    def class_count(self) -> int:
        return self.form.coefficient.shape[1]

    @property
    def table_suffix(self) -> str:
        """A digest of the rows for the table's name, so that a query cannot read another model's weights."""
        return "_" + sha256("".join(self.rows).encode()).hexdigest()[:12]

    @property
    def is_too_large(self) -> bool:
        """Whether the rows need more than one statement."""
        return sum(map(len, self.rows)) > MAX_STATEMENT_LENGTH

    def render_inline(self) -> str:
        """Return a query of the rows. One with a NULL token, which matches nothing, sets the types."""
        null_token = f"CAST(NULL AS {self.syntax.string_type})"
        zeros = [self.dialect.render_double(0)] * (len(self._column_types) - 1)
        rows = [f"({','.join([null_token, *zeros])})", *self.rows]
        arguments = {"names": ", ".join(self._column_types), "definitions": self._definitions}
        return render_template(self.syntax.rows_template, indent_lines(",\n".join(rows)), **arguments)

    def iter_statements(self, table: str) -> Iterator[str]:
        """Yield the statements that create and fill the quoted `table`."""
        yield f"CREATE TABLE {table} ({self._definitions})"
        start, length = 0, 0
        for end, row in enumerate(self.rows, 1):
            length += len(row) + 2
            if length > MAX_STATEMENT_LENGTH // 2 or end == len(self.rows):
                yield f"INSERT INTO {table} VALUES\n" + ",\n".join(self.rows[start:end])
                start, length = end, 0

    def render_term(self, class_index: int) -> str:
        """Return a class's term, as an aggregate over a text's tokens left-joined to the weights as `w`."""
        form, render_double = self.form, self.dialect.render_double
        count, column_number = "COUNT(w.token)", class_index + 1
        term = f"{render_double(self._baseline[class_index])} * {count} + COALESCE(SUM(w{column_number}), 0)"
        if self.input.normalize_length:
            term = f"({term}) / SQRT(GREATEST({count}, 1))"
        if constant := form.constant[:, class_index].sum():
            term = f"{render_double(constant)} + {term}"
        if not form.has_zero_probability:
            return term
        required_count = form.impossible_if_zero[:, class_index].sum()
        violation_count = f"{required_count} + COALESCE(SUM(w{column_number + self.class_count}), 0)"
        return render_case([(f"{violation_count} > 0", render_double(IMPOSSIBLE_SCORE))], term)

    @cached_property
    def _baseline(self) -> Floats:
        coefficient = self.form.coefficient
        return coefficient.min(axis=0) if len(coefficient) else np.zeros(self.class_count)

    @cached_property
    def _column_types(self) -> dict[str, str]:
        weight_count = self.class_count * (1 + self.form.has_zero_probability)
        names = (f"w{number}" for number in range(1, weight_count + 1))
        return {"token": self.syntax.string_type} | dict.fromkeys(names, self.dialect.double_type)

    @property
    def _definitions(self) -> str:
        return ", ".join(map(" ".join, self._column_types.items()))

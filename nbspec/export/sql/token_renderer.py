"""The SQL handler of text inputs."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nbspec.common.formatting import format_values
from nbspec.engine.domains import BOOLEAN, NON_NEGATIVE, Domain
from nbspec.engine.forms import Linear
from nbspec.engine.inputs import CategoricalInput
from nbspec.engine.tokens import TokenInput
from nbspec.errors import SpecError
from nbspec.export.shared.support_checks import Rejection, build_feature_problem, find_forbidden_characters
from nbspec.export.sql import cells, levels
from nbspec.export.sql.dialects import render_template
from nbspec.export.sql.input_renderer import FORBIDDEN_PATTERN, InputRenderer, InputValue
from nbspec.export.sql.steps import CellScope, Column, render_definition, render_select_list
from nbspec.export.sql.syntax import indent_lines
from nbspec.export.sql.token_weights import TokenWeights
from nbspec.export.sql.tokens import TEXT_SYNTAXES, Tokenizer


class TokenRenderer(InputRenderer[TokenInput]):
    """Side queries score each distinct text, and the main query joins them on the text's digest.

    The table needs no key, and no dialect needs a correlated subquery.
    """

    def iter_errors(self) -> Iterator[Rejection]:
        if self.dialect.name not in TEXT_SYNTAXES:
            hint = f"use one of the dialects {format_values(TEXT_SYNTAXES)}, or remove the feature"
            yield Rejection(f"it reads text, which {self.dialect.name} cannot split into tokens", hint)
        yield from find_forbidden_characters(self.input.stop_words, FORBIDDEN_PATTERN)
        yield from super().iter_errors()

    @cached_property
    def weights(self) -> TokenWeights:
        """The weights. Without a form they have no columns, and only tell which tokens are known."""
        empty = np.zeros((len(self.input.vocabulary), 0))
        form = self.form or Linear(empty, empty, empty > 0, empty > 0)
        assert isinstance(form, Linear)
        return TokenWeights(self.input, form, self.dialect, TEXT_SYNTAXES[self.dialect.name])

    def render_value(self, scope: CellScope) -> InputValue:
        input, dialect, column = self.input, self.dialect, scope.render_column(self.column)
        text = cells.render_text(column, dialect)
        digest = render_template(self.weights.syntax.digest_template, text)
        sums = self._add_side_queries(text, digest, scope)
        marker_input = CategoricalInput(
            feature=input.feature, columns=input.columns, missing_values=input.missing_values
        )
        code = scope.bind_expression(
            levels.render_level_code(column, marker_input, dialect, scope.is_typed), self.column
        )
        key = scope.bind_expression(digest, self.column)
        scope.joins.append(f"LEFT JOIN {sums} ON {code} = 0 AND {sums}.id = {key}")
        # A present text has no match if the weights are incomplete, or if the table changed between scans.
        invalid_conditions = [
            f"{code} = {levels.get_invalid_code(marker_input)}",
            f"{code} = 0 AND {sums}.id IS NULL",
        ]
        invalid_conditions += [f"{code} > 0"] * (input.on_missing == "error")
        terms = [f"{sums}.term{number}" for number in range(1, self.weights.class_count + 1)]
        return InputValue(terms, [code, key], invalid_conditions, f"{sums}.known_count = 0")

    def render_term(self, names: list[str], class_index: int) -> str | None:
        return names[class_index] if names else None

    def _get_output_domain(self) -> Domain:
        return BOOLEAN if self.input.binary else NON_NEGATIVE

    def _add_side_queries(self, text: str, digest: str, scope: CellScope) -> str:
        """Add the queries that end in (id, known_count, term1, ...), and return the last one's name."""
        weights, number = self.weights, len(scope.joins) + 1
        table, texts, tokens, sums = (
            f"{scope.prefix}{name}_{number}" for name in ("weights", "texts", "tokens", "terms")
        )
        tokenizer, completeness_test = Tokenizer(self.input, self.dialect, weights.syntax), ""
        if scope.weights_table:
            table = scope.render_weights_table(weights.table_suffix)
            completeness_test = f"\nHAVING (SELECT COUNT(*) FROM {table}) = {len(weights.rows)}"
        elif weights.is_too_large:
            reason = f"its {len(weights.rows):,} token weights are too many for one statement"
            hint = (
                "set --weights-table NAME, and export that table with --weights-script "
                "(in Python, `weights_table` and `weights_script`)"
            )
            raise SpecError(build_feature_problem("SQL", self.input.feature, reason, hint))
        else:
            scope.side_queries.append(
                render_definition(table, "Each token's weight in each class.", weights.render_inline())
            )
        distinct_texts = f"SELECT DISTINCT {digest} AS id, {text} AS raw_text FROM {scope.source}"
        normalized_text = tokenizer.render_normalized_text("raw_text")
        texts_query = self.dialect.step_template.format(
            columns=f"  id, {normalized_text} AS body",
            source=f"({distinct_texts}) AS q WHERE raw_text IS NOT NULL",
        )
        tokens_query = tokenizer.render_tokens(texts)
        if self.input.binary:
            tokens_query = f"SELECT DISTINCT id, token FROM (\n{indent_lines(tokens_query)}\n) AS q"
        columns = [Column("id", "id"), Column("known_count", "COUNT(w.token)")]
        columns += [
            Column(f"term{index + 1}", weights.render_term(index)) for index in range(weights.class_count)
        ]
        join = f"{tokens} AS k LEFT JOIN {table} AS w ON w.token = k.token"
        sums_query = f"SELECT\n{render_select_list(columns)}\nFROM {join}\nGROUP BY id{completeness_test}"
        scope.side_queries += [
            render_definition(texts, "Each distinct text, normalised.", texts_query),
            render_definition(tokens, "Their tokens.", tokens_query),
            render_definition(sums, "Their terms.", sums_query),
        ]
        return sums

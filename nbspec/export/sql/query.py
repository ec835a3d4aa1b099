"""The scoring query, and the script that creates its tables of token weights."""

from collections.abc import Sequence

from nbspec.common.types import format_key
from nbspec.engine.model import Model
from nbspec.engine.points import PointsOptions, build_points_scale, find_class_index
from nbspec.errors import ErrorCode, NbspecError
from nbspec.export.sql.decision import build_decision
from nbspec.export.sql.dialects import Dialect, render_template
from nbspec.export.sql.forms import render_score
from nbspec.export.sql.identifiers import validate_distinct_identifiers
from nbspec.export.sql.inputs import build_input_renderers
from nbspec.export.sql.limits import MIN_POSSIBLE_SCORE
from nbspec.export.sql.reasons import NamedRenderer, build_reasons
from nbspec.export.sql.steps import CellScope, Column, Step, render_steps
from nbspec.export.sql.syntax import render_case, render_comment, render_sum, unmask_newlines
from nbspec.export.sql.token_renderer import TokenRenderer
from nbspec.export.sql_options import SqlOptions

# Up to this many terms fit in one method that the JVM JIT-compiles, which is faster than a codegen barrier.
_MAX_FUSED_TERMS = 32


def render_query(model: Model, dialect: Dialect, options: SqlOptions) -> str:
    """Return the query that scores `options.table`.

    Raises:
        NbspecError: `dialect` cannot express a feature or an identifier, or the query exceeds its limits.
    """
    scope, keep = CellScope(dialect, options), list(dict.fromkeys(options.keep))
    validation_step, features = _build_validation_step(model, scope)
    validate_distinct_identifiers(
        dict.fromkeys([*model.columns, *keep]), "columns", dialect, scope.is_unquoted
    )
    kept_columns = [Column(f"k{number}", scope.render_column(name)) for number, name in enumerate(keep, 1)]
    scores = [f"s{number}" for number in range(1, len(model.classes) + 1)]
    decision = build_decision(model, scores, dialect)
    scoring_step = _build_scoring_step(model, features, scores, dialect)
    steps = [*scope.build_steps(kept_columns), validation_step, scoring_step, *decision.steps]

    results = [Column(name, column.name) for name, column in zip(keep, kept_columns, strict=True)]
    inputs = [*(column.name for column in kept_columns), *decision.inputs, "unseen"]
    results.append(Column("prediction", decision.prediction))
    results += map(Column, (f"p_{format_key(label)}" for label in model.classes), decision.probabilities)
    if options.points:
        results.append(Column("points", _render_points(model, scores, dialect, options)))
        inputs += scores
    if options.explain:
        toward_index = None if options.toward is None else find_class_index(model.classes, options.toward)
        reasons = build_reasons(model, features, scores, decision, options.explain, toward_index, dialect)
        steps, results, inputs = steps + reasons.steps, results + reasons.results, inputs + reasons.inputs
    results.append(Column("n_unseen", render_case([("mass > 0", "unseen")])))
    validate_distinct_identifiers(
        (column.name for column in results), "result columns", dialect, scope.is_unquoted
    )
    results = [column._replace(name=scope.render_name(column.name)) for column in results]

    query = unmask_newlines(render_steps([*steps, Step("results", "", results, inputs)], scope))
    if dialect.max_query_length and len(query) > dialect.max_query_length:
        raise NbspecError(
            f"the query has {len(query):,} characters; {dialect.name} allows {dialect.max_query_length:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
            hint="use fewer features, levels or classes or, for text, set the option `weights_table`",
        )
    return query


def render_weights_script(model: Model, dialect: Dialect, options: SqlOptions) -> str:
    """Return the statements that create the tables of token weights which `render_query` reads."""
    scope = CellScope(dialect, options)
    weights_by_table = {
        scope.render_weights_table(renderer.weights.table_suffix): renderer.weights
        for renderer in build_input_renderers(model, dialect)
        if isinstance(renderer, TokenRenderer)
    }
    if not weights_by_table:
        message = "the model has no text feature, so its query needs no table of weights"
        raise NbspecError(message, code=ErrorCode.INVALID_OPTION)
    statements = (
        sql for table, weights in weights_by_table.items() for sql in weights.iter_statements(table)
    )
    return unmask_newlines("".join(f"{statement};\n" for statement in statements))


def _build_validation_step(model: Model, scope: CellScope) -> tuple[Step, list[NamedRenderer]]:
    """Validate and transform the parsed cells into `x1`, `x2`, ..., `is_valid` and `unseen`."""
    columns, inputs, invalid_conditions, unseen_counts, features = [], [], [], [], []
    for number, renderer in enumerate(build_input_renderers(model, scope.dialect), 1):
        value = renderer.render_value(scope)
        inputs += value.inputs
        invalid_conditions += value.invalid_conditions
        if value.unseen_condition:
            unseen_counts.append(render_case([(value.unseen_condition, "1")], "0"))
        values = value.values if renderer.form is not None else []
        names = [f"x{number}" + f"_{index + 1}" * (len(values) > 1) for index in range(len(values))]
        comment = render_comment(renderer.input.feature, renderer.column)
        columns += [Column(name, sql, comment) for name, sql in zip(names, values, strict=True)]
        features.append((renderer, names))
    branches = [(condition, "0") for condition in dict.fromkeys(invalid_conditions)]
    columns.append(Column("is_valid", render_case(branches, "1")))
    columns.append(Column("unseen", render_sum(unseen_counts, "\n") or "0"))
    comment = "The input of each term, or NULL. Level and bin indices start at 1."
    return Step("inputs", comment, columns, inputs, scope.joins), features


def _build_scoring_step(
    model: Model, features: Sequence[NamedRenderer], scores: Sequence[str], dialect: Dialect
) -> Step:
    """Sum each class's joint log-likelihood into the columns `scores`."""
    columns = []
    for class_index, label in enumerate(model.classes):
        terms = [render_score(model.term.constant[class_index], dialect)]
        for renderer, names in features:
            if term := renderer.render_term(names, class_index):
                terms.append(f"COALESCE({term}, 0)")
        columns.append(Column(scores[class_index], render_sum(terms, "\n"), render_comment(label)))
    if dialect.codegen_barrier_template and len(features) * len(model.classes) > _MAX_FUSED_TERMS:
        columns.append(Column("is_valid", render_template(dialect.codegen_barrier_template, "is_valid")))
    comment = "Each class's log prior plus its terms. -1e303 represents log(0)."
    if len(scores) == 2:
        comment += " A table's terms are relative to the first class."
    return Step("scores", comment, columns, [*(name for _, names in features for name in names), "is_valid"])


def _render_points(model: Model, scores: Sequence[str], dialect: Dialect, options: SqlOptions) -> str:
    """Return the unrounded points. They are NULL where a class is impossible, and so infinite in Python."""
    scaling = PointsOptions(options.positive, options.base_points, options.base_odds, options.pdo)
    scale, render_double = build_points_scale(model.term, scaling), dialect.render_double
    log_odds = f"({scores[scale.negative_index]} - {scores[scale.positive_index]})"
    is_finite = f"mass > 0 AND ABS{log_odds} < {render_double(-MIN_POSSIBLE_SCORE)}"
    return render_case(
        [(is_finite, f"{render_double(scale.offset)} + {render_double(scale.factor)} * {log_odds}")]
    )

"""Export a model as one SELECT statement that scores a table in log space."""

from dataclasses import fields

from nbspec.export.options import ExportOptionError
from nbspec.export.scorecard_options import ScorecardOptions
from nbspec.export.sql.dialects import get_dialect
from nbspec.export.sql.query import render_query, render_weights_script
from nbspec.export.sql.syntax import render_comment
from nbspec.export.sql_options import SqlOptions
from nbspec.spec import Spec

# The option without which each of these has no effect.
_REQUIRED_OPTIONS = {"toward": "explain", "weights_script": "weights_table"}
_REQUIRED_OPTIONS |= {option.name: "points" for option in fields(ScorecardOptions)}


def export_sql(spec: Spec, options: SqlOptions) -> str:
    """Return the scoring query, which has no trailing semicolon, or the script of `weights_script`."""
    defaults = SqlOptions(dialect=options.dialect)
    for name, required in _REQUIRED_OPTIONS.items():
        if getattr(options, name) != getattr(defaults, name) and not getattr(options, required):
            raise ExportOptionError(f"the option `{name}` needs the option `{required}`")
    render_sql = render_weights_script if options.weights_script else render_query
    sql = render_sql(spec.compile(), get_dialect(options.dialect), options)
    title = f"{render_comment(spec.declaration.name)}: a" if spec.declaration.name else "-- A"
    return f"{title} naive Bayes model, exported by nbspec for {options.dialect}.\n{sql}"

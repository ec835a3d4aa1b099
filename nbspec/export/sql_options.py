"""The options of the SQL export. This module imports no NumPy, as the command's help loads it."""

from dataclasses import dataclass

from nbspec.export.options import declare_option
from nbspec.export.scorecard_options import ScorecardOptions


def load_dialect_names() -> dict[str, str]:
    """Return the canonical name of each SQL dialect, by name and by alias. This imports NumPy."""
    from nbspec.export.sql.dialects import DIALECT_ALIASES, DIALECTS

    return {name: name for name in DIALECTS} | DIALECT_ALIASES


@dataclass(frozen=True, kw_only=True)
class SqlOptions(ScorecardOptions):
    """The query runs on the database `dialect`, scores `table`, and copies the columns in `keep`."""

    dialect: str = declare_option("the database that will run the query.", load_choices=load_dialect_names)
    table: str = declare_option("the table to score, or SCHEMA.NAME.  [default: data]", "data", "NAME")
    keep: tuple[str, ...] = declare_option("copy this column to the result. Repeatable.", (), "COL")
    typed: bool = declare_option("the columns have the types that the features need; parse no text.", False)
    points: bool = declare_option("add the scorecard's points.", False)
    explain: int = declare_option("add the N strongest reasons for each prediction.", 0, "N")
    toward: str | int | None = declare_option(
        "with --explain, list only reasons that favour CLASS.", None, "CLASS"
    )
    identifiers: str = declare_option(
        "how the table's names were written in CREATE TABLE.  [default: unquoted for snowflake, else quoted]",
        "",
        load_choices=lambda: {"quoted": "quoted", "unquoted": "unquoted"},
    )
    weights_table: str = declare_option("read token weights from tables with this prefix.", "", "NAME")
    weights_script: bool = declare_option("write the script that creates the --weights-table tables.", False)

import click

from nbspec.cli.shared import write_result


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a spec.

    \b
    Example:
      nbspec schema > nbspec.schema.json
    """
    from nbspec.document.schema import read_schema_text

    write_result(read_schema_text(), None)

import os

import click

from nbspec.cli.shared import expand_wildcards, print_stderr


@click.command("validate")
@click.argument("specs", nargs=-1, required=True, metavar="SPEC...")
@click.option("--fitted", is_flag=True, help="Fail on a spec that is not fitted yet.")
def command(specs: tuple[str, ...], fitted: bool) -> None:
    """Check specs, and run their examples.

    A stale spec fails, as does one whose statistics disagree with each other. One that is not fitted yet
    passes, unless --fitted is given.

    \b
    Example:
      nbspec validate models/*.yaml
    """
    from nbspec.draft import SCHEMA_FILE
    from nbspec.review.validation import validate_spec

    all_valid = True
    for path in (match for pattern in specs for match in expand_wildcards(pattern)):
        if os.path.basename(path) == SCHEMA_FILE:  # `init` saves it beside specs, so *.json matches it
            click.echo(f"{path}: skipped, as it is the schema")
            continue
        result = validate_spec(path, fitted=fitted)
        print_stderr(*map(str, (*result.warnings, *result.errors)))
        if result.is_valid:
            click.echo(f"{path}: valid ({result.summary})")
        all_valid &= result.is_valid
    if not all_valid:
        raise click.exceptions.Exit(1)

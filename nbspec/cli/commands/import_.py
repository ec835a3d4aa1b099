import click

from nbspec.cli.output_guard import FileKind, protect_output, protect_output_from
from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import print_stderr, reject_pickle, write_result
from nbspec.common.account import Account
from nbspec.errors import ErrorCode, NbspecError


@click.command("import")
@click.argument("path", metavar="FILE")
@click.option("-o", "--output", metavar="SPEC", help="Write here, and not to standard output.")
@click.option("--columns", metavar="A,B,...", help="VerticaPy: the column of each attribute, in order.")
def command(path: str, output: str | None, columns: str | None) -> None:
    """Convert another tool's model to a spec.

    FILE is a PMML NaiveBayesModel, or VerticaPy's get_attributes() as JSON; - is standard input.

    \b
    Examples:
      nbspec import model.pmml -o imported.yaml
      nbspec import attributes.json --columns age,pclass,sex -o titanic.yaml
    """
    from nbspec.interop.importing import import_model

    reject_pickle(path)
    protect_output(output, FileKind.SPEC, [path])
    account, names = Account(), [name.strip() for name in columns.split(",")] if columns else None
    try:
        spec = import_model(path, columns=names, account=account)
    except NbspecError as error:
        if error.code is ErrorCode.INVALID_OPTION:
            raise click.UsageError(str(error)) from None
        raise
    if output is None or output == "-":
        write_result(spec.dumps(), None)
        print_stderr(*format_run_summary(account))
    else:
        protect_output_from(spec.dumps().encode(), output)
        spec.save(output)
        print_stderr(*format_run_summary(account), f"wrote {output}")
